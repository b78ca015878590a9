"""Spots the query plans whose time would grow with the square of a load."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def compares_all_pairs(node: Mapping[str, Any]) -> bool:
    """Whether a nested loop tests an equality itself, with no index to look it up in.

    Postgres chooses that when it expects a row or two, as it does of rows that are newer than its statistics.
    """
    looping = node["Node Type"] == "Nested Loop" and " = " in node.get("Join Filter", "")
    return looping or any(map(compares_all_pairs, node.get("Plans", ())))
