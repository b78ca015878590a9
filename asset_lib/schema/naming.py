"""Source names to table and column names. The rules are part of the stored format."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Collection, Container, Iterable
from functools import lru_cache

from asset_lib.errors import ConfigError

Path = tuple[str, ...]
"""The keys from a table's row down to one value. `()` is the item itself, in a list of scalars."""
TablePath = tuple[Path, ...]
"""The lists from the root table down to a child table. `()` is the root."""

OUR_PREFIX = "_al_"
ID, LOAD_ID, PARTITION = "_al_id", "_al_load_id", "_al_partition"
PARENT_ID, ROOT_ID, INDEX = "_al_parent_id", "_al_root_id", "_al_index"
VALID_FROM, VALID_TO = "_al_valid_from", "_al_valid_to"
# These travel with staged rows and are never stored beside them.
DELETED, SET_FIELDS, RECORD = "_al_deleted", "_al_set_fields", "_al_record"

MAX_NAME_BYTES = 63  # Postgres's limit, applied everywhere so that names do not depend on the destination
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SEPARATOR = re.compile(r"[_\s]|(?<=\w)[-.](?=\w)")


@lru_cache(maxsize=16384)
def snake_case(name: str) -> str:
    text = _WORD_BREAK.sub("_", unicodedata.normalize("NFC", name.strip())).lower()
    text = re.sub(r"^-(?=\d)", "minus ", re.sub(r"^\+(?=\d)", "plus ", text))
    kept = "".join(c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return re.sub(r"_* +_*", "_", kept.strip()) or "_"


@lru_cache(maxsize=16384)
def plain_name(path: Path) -> str:
    """The name that a path gets when nothing else has it."""
    name = "__".join(map(snake_case, path)) or "value"
    if name.startswith(OUR_PREFIX):
        return f"source{name}"
    return shortened(f"_{name}" if name[0].isdigit() else name)


@lru_cache(maxsize=16384)
def spelling_key(path: Path) -> tuple[str, str]:
    """Equal for paths that differ only in letter case and word separators. `C`, `C#` and `C++` differ in more."""
    if not path:  # the item of a list of scalars, which is not the same field as a key named `value`
        return plain_name(path), "[]"
    text = "".join(_SEPARATOR.sub("", key) for key in path)
    return plain_name(path), "".join(c for c in text if unicodedata.category(c)[0] not in "LMN")


def shortened(name: str) -> str:
    """Keeps both ends of a long name, since the end tells sibling fields apart."""
    raw = name.encode()
    if len(raw) <= MAX_NAME_BYTES:
        return name
    return f"{raw[:26].decode(errors='ignore')}_{tag(name)}_{raw[-27:].decode(errors='ignore')}"


def kept_copy(table: str) -> str:
    """The table that holds an adopted one as it was before."""
    return shortened(f"_al_before__{table}")


def distinct(name: str, origin: object, taken: Container[str]) -> str:
    """`name`, or where that is taken, `name` with a suffix that depends only on its origin."""
    name = shortened(name)
    while name in taken:
        name = shortened(f"{name}_{tag(origin)[:4]}")
    return name


def tag(value: object) -> str:
    """A short hash that is the same in every process."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def find_path(name: str, paths: Collection[Path]) -> Path | None:
    """The path that an option means. Options take a source name, a dotted path or a column name."""
    spellings = ((name,), tuple(name.split(".")))
    if exact := next((path for path in spellings if path in paths), None):
        return exact
    wanted = {plain_name(path) for path in spellings}
    return next((path for path in paths if plain_name(path) in wanted), None)


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Like `find_path`, among names that are not nested, such as a database's columns."""
    path = find_path(name, [(each,) for each in names])
    return path[0] if path else None


def table_name(name: str) -> str:
    if not isinstance(name, str) or not snake_case(name).strip("_"):
        raise ConfigError(f"{name!r} cannot name a table: it needs at least one letter or digit.")
    if snake_case(name).startswith(OUR_PREFIX):
        raise ConfigError(f"{name!r} cannot name a table: names that start with {OUR_PREFIX} are ours.")
    return plain_name((name,))


def dataset_name(name: str | None, default: str) -> str:
    chosen = default if name is None else name
    if not isinstance(chosen, str) or not snake_case(chosen).strip("_"):
        raise ConfigError(f"{chosen!r} cannot name a dataset: it needs at least one letter or digit.")
    dataset = plain_name((chosen,))
    if dataset in ("temp", "system", "memory", "information_schema") or dataset.startswith("pg_"):
        raise ConfigError(f"{chosen!r} cannot name a dataset, since databases keep that name. Pass another dataset=.")
    return dataset
