"""A TCP relay on loopback that counts round trips, and can make its server seem far away."""

import selectors
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port, delay):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.target, self.delay = ("127.0.0.1", port), delay
        self.connections = self.round_trips = 0

    @property
    def port(self):
        return self.server_address[1]

    def wait_a_round_trip(self):
        self.round_trips += 1
        time.sleep(self.delay)


class _Passing(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, asked = self.server, self.request, False
        relay.connections += 1
        relay.wait_a_round_trip()  # the handshake of TCP
        with socket.create_connection(relay.target) as server, selectors.DefaultSelector() as ends, suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(end, selectors.EVENT_READ)
            while True:
                for key, _ in ends.select():
                    if not (data := key.fileobj.recv(1 << 20)):
                        return
                    if key.fileobj is server and asked:
                        relay.wait_a_round_trip()
                    asked = key.fileobj is client
                    (server if asked else client).sendall(data)


@contextmanager
def relaying(port, delay=0):
    with Relay(port, delay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
