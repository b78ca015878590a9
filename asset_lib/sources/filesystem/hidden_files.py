"""Tells data from what programs leave beside it: hidden files, markers, working folders and unfinished copies."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

_FILE = re.compile(
    r"\.|~\$|_(SUCCESS|(common_)?metadata|(started|committed)_\w+)$|(?i:thumbs\.db|desktop\.ini)$"
    r"|.*(\.(tmp|part|filepart|crdownload|_COPYING_|inprogress)|_\$folder\$)$"
)
# As Hadoop, Spark and Arrow have it. `_day=1` is a partition.
_FOLDER = re.compile(r"\.|_[^=]*$|(@eaDir|\$RECYCLE\.BIN|#recycle|lost\+found)$")
_KNOWN_FOLDER = re.compile(r"[^_]|_(temporary|delta_log|change_data|spark_metadata|_MACOSX|_pycache__)$")


def is_hidden_file(path: str, pattern: str) -> bool:
    """False where the pattern asks for such files."""
    return bool(_FILE.match(path.rpartition("/")[2])) and not _FILE.match(pattern.rpartition("/")[2])


def hidden_folder(path: str, pattern: str) -> str | None:
    """The name of the first hidden or working folder above a file, other than those that the pattern asks for."""
    for folder in filter(_FOLDER.match, path.split("/")[:-1]):
        asked_for = filter(_FOLDER.match, pattern.split("/")[:-1])
        if not any(folder == part or fnmatchcase(folder, part) for part in asked_for):
            return folder
    return None


def may_hold_data(folder: str) -> bool:
    """Whether a person, rather than a program, may have named this hidden folder."""
    return not _KNOWN_FOLDER.match(folder)
