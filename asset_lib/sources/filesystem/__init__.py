"""Files as a source. The package is not called `files`, since that function would hide it."""

from asset_lib.sources.filesystem.resource import files

__all__ = ["files"]
