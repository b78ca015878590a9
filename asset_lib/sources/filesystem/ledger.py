"""Which files have been loaded, and with what content. It lives in `ctx.state`, so it commits with their rows."""

from __future__ import annotations

from typing import Any

from asset_lib.sources.filesystem.store import File, Store, digest, reaching


class Ledger:
    def __init__(self, state: dict[str, Any], store: Store, files: list[File]) -> None:
        self._store, self._files = store, files
        self._entries: dict[str, dict[str, Any]] = state.setdefault("files", {})
        earlier_folder, state["folder"] = state.get("folder", store.folder), store.folder
        if earlier_folder != store.folder:
            self._follow_move(earlier_folder)

    def _follow_move(self, earlier_folder: str) -> None:
        """The same bytes under the same name in the glob's new folder, as after a deployment, are the same file."""
        listed = {file.name for file in self._files}
        for file in self._files:
            before = earlier_folder + file.name.removeprefix(self._store.folder)
            if file.name in self._entries or before in listed or before not in self._entries:
                continue
            if self._has_content(file, self._entries[before]):
                self._entries[file.name] = {"loaded_as": before, **self._entries.pop(before), "stamp": file.stamp}

    def unread(self) -> list[File]:
        """The new and the changed files. One that was only touched or copied over is neither."""
        return [file for file in self._files if not self._is_loaded(file)]

    def _is_loaded(self, file: File) -> bool:
        entry = self._entries.get(file.name)
        if entry is None or not ((file.stamp and entry["stamp"] == file.stamp) or self._has_content(file, entry)):
            return False
        entry["stamp"] = file.stamp
        return True

    def _has_content(self, file: File, entry: dict[str, Any]) -> bool:
        return bool(entry["size"] == file.size and entry["digest"] and entry["digest"] == self._digest(file))

    def _digest(self, file: File) -> str:
        with reaching(file.name), self._store.open(file) as stream:
            return digest(stream)

    def fingerprint(self, file: File) -> str:
        return f"{file.name}@{file.stamp or self._digest(file)}"

    def names_in_rows(self, file: File) -> set[str]:
        return {file.name, self._entries.get(file.name, {}).get("loaded_as", file.name)}

    def forget_missing(self) -> list[str]:
        """Returns the names of the loaded files that are gone."""
        missing = sorted(self._entries.keys() - {file.name for file in self._files})
        for name in missing:
            del self._entries[name]
        return missing

    def note(self, file: File, content: str) -> None:
        self._entries[file.name] = {"size": file.size, "stamp": file.stamp, "digest": content}
