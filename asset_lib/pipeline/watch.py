"""Lets a process that has neither a pipeline's code nor its destination notice that files have changed."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.secrets import Resolver, Secrets


@dataclass(frozen=True)
class FileWatch:
    """A `files` resource's listing at one moment. Its fields are plain JSON, and hold no secret."""

    glob: str
    storage_options: dict[str, Any]
    listing: str

    @classmethod
    def of(cls, resource: object, secrets: Resolver | None = None) -> FileWatch | None:
        """`None` for another kind of resource, and for one whose glob or options hold a credential or an object."""
        from asset_lib.sources.filesystem.resource import FileResource

        if not isinstance(resource, FileResource):
            return None
        options, known = dict(resource.settings.storage_options), Secrets(secrets)
        listing = _listing(resource.glob, options, known)
        try:
            text = json.dumps([resource.glob, options])
        except TypeError:
            return None
        return cls(resource.glob, options, listing) if known.mask(text) == text else None

    def changed(self, secrets: Resolver | None = None) -> bool:
        """Whether a file has come, gone or been written since. `pipeline.pending` says if that leaves work to do."""
        return _listing(self.glob, self.storage_options, Secrets(secrets)) != self.listing


def _listing(glob: str, options: dict[str, Any], secrets: Secrets) -> str:
    from asset_lib.sources.filesystem.storage import FileStorage

    with secrets.masking():
        files = FileStorage(glob, options, Context(secrets=secrets)).files()
    return hashlib.sha256(ascii([(file.name, file.size, file.stamp) for file in files]).encode()).hexdigest()
