"""Reads a lake's URL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from asset_lib.destinations.lake.clouds import CLOUDS, Cloud
from asset_lib.errors import ConfigError, refuse_unknown
from asset_lib.secrets import Secrets


class Address:
    def __init__(self, url: str, kind: str, own_options: Sequence[str]) -> None:
        # An option may hold a password, so no message repeats the URL.
        match = re.fullmatch(rf"{kind}\+(file|{'|'.join(CLOUDS)})://([^?]+)(?:\?(.*))?", url)
        if match is None:
            raise ConfigError(
                f"A {kind} URL names a folder: {kind}+file:///absolute/path, {kind}+file://./relative/path, "
                f"{kind}+s3://bucket/prefix, {kind}+gs://bucket/prefix or {kind}+abfs://container/prefix."
            )
        scheme, place = match[1], unquote(match[2])
        self.options = dict(parse_qsl((match[3] or "").replace("+", "%2B"), keep_blank_values=True))
        self.cloud: Cloud | None = None
        if cloud := CLOUDS.get(scheme):
            if not re.fullmatch(cloud.authority, authority := place.partition("/")[0]):
                raise ConfigError(cloud.usage)
            self.cloud, self.root = cloud(f"{scheme}://{authority}", self.options), f"{scheme}://{place.rstrip('/')}"
        else:  # file://localhost/data is /data
            self.root = str(Path(re.sub("^localhost/", "/", place)).expanduser().resolve())
        if found := re.search(r"[*?#%\[\]\\]", self.root):
            raise ConfigError(f"A lake's path cannot hold {found[0]!r}, which engines read as a pattern or an escape.")
        known = ["memory_limit", "spark", *own_options, *(cloud.options if cloud else ())]
        refuse_unknown(f"A {kind}+{scheme} URL", self.options, known)
        for name, pattern, meaning in (
            ("endpoint", r"https?://[^@]+", "the store's address, such as https://minio.example.org:9000"),
            (
                "spark",
                r"sc://[^/@;]+(/(;[^;=]+=[^;]+)*)?",
                "a Spark Connect address, such as sc://localhost:15002 or sc://host:443/;use_ssl=true",
            ),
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
        for name, value in re.findall(r";([^;=]+)=([^;]+)", self.options.get("spark", "")):
            if not re.fullmatch(r"use_ssl|user_id|user_agent|grpc_\w+", name):  # any other is a token, or a header
                secrets.hide(value)
        for signature in re.findall(r"[?&]sig=([^&\s\"']+)", text):  # of an Azure SAS token, in a request's address
            secrets.hide(signature)
        return secrets.mask(text)
