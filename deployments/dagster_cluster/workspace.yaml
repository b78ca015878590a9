# Where the services of compose.yaml find the code server.
load_from:
  - grpc_server:
      host: code
      port: 4000
      location_name: example
