"""Reads a lake's URL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from asset_lib.errors import ConfigError, refuse_unknown
from asset_lib.secrets import Secrets


class Address:
    def __init__(self, url: str, kind: str, own_options: Sequence[str]) -> None:
        # An option may hold a password, so no message repeats the URL.
        match = re.fullmatch(rf"{kind}\+(file|s3)://([^?]+)(?:\?(.*))?", url)
        if match is None:
            raise ConfigError(
                f"A {kind} URL names a folder: {kind}+file:///absolute/path, {kind}+file://./relative/path "
                f"or {kind}+s3://bucket/prefix."
            )
        self.on_s3, place = match[1] == "s3", unquote(match[2])
        if not self.on_s3:
            place = re.sub("^localhost/", "/", place)  # file://localhost/data is /data
        if self.on_s3 and not re.match(r"[\w.-]+(/|$)", place):
            raise ConfigError(
                "An S3 URL starts with the bucket's name. Credentials come from where AWS's tools find them, "
                "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.root = f"s3://{place.rstrip('/')}" if self.on_s3 else str(Path(place).expanduser().resolve())
        if found := re.search(r"[*?#%\[\]\\]", self.root):
            raise ConfigError(f"A lake's path cannot hold {found[0]!r}, which engines read as a pattern or an escape.")
        self.options = dict(parse_qsl((match[3] or "").replace("+", "%2B"), keep_blank_values=True))
        known = ["memory_limit", "spark", *own_options, *(("endpoint", "region") if self.on_s3 else ())]
        refuse_unknown(f"A {kind}+{match[1]} URL", self.options, known)
        for name, pattern, meaning in (
            ("endpoint", r"https?://[^@]+", "the store's address, such as https://minio.example.org:9000"),
            ("spark", r"sc://[^/@]+(/(;[^;=]+=[^;]+)*)?", "a Spark Connect address, such as sc://localhost:15002"),
            ("region", r"[\w-]+", "a name, such as eu-west-1"),
            ("catalog", r"[\w.-]+|[\w+]+://.+", "the name of a catalog that pyiceberg knows, or a catalog's URI"),
        ):
            if name in self.options and not re.fullmatch(pattern, self.options[name], re.IGNORECASE):
                raise ConfigError(f"{name} is {meaning}.")

    def masked(self, text: str) -> str:
        secrets = Secrets()
        catalog = self.options.get("catalog", "")
        for password in re.findall(r"://[^/:]*:(.+)@", catalog) + re.findall(r"[?&]password=([^&]+)", catalog):
            secrets.hide(password)
        for token in re.findall(r";token=([^;]+)", self.options.get("spark", "")):
            secrets.hide(token)
        return secrets.mask(text)
