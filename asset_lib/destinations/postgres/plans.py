"""Spots the query plans whose time could grow with the square of a load."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

Node = Mapping[str, Any]
_BY_ANOTHER_ROW = re.compile(r'= \(*[a-z_"][^ .]*\.')
_COST_OF_FEW_ROWS = 10  # a few hundred. The cost of a whole scan goes by the table's true size


def compares_all_pairs(node: Node) -> bool:
    """Whether a nested loop tests an equality between two sides that may both be large.

    Postgres chooses that when it expects a row or two, as it does of rows that are newer than its statistics.
    """
    children = node.get("Plans", ())
    if node["Node Type"] == "Nested Loop" and " = " in node.get("Join Filter", ""):
        outer, inner = (_sources(each) for each in children if each["Parent Relationship"] in ("Outer", "Inner"))
        one_is_small = "stored" not in outer | inner and "scratch" not in outer & inner
        if inner != {"lookup"} and not one_is_small:
            return True
    return any(map(compares_all_pairs, children))


def _sources(node: Node) -> set[str]:
    """What it reads: a `lookup` in an index, `few` rows, or a larger `scratch` or `stored` table."""
    if children := node.get("Plans"):
        return set().union(*map(_sources, children))
    if _BY_ANOTHER_ROW.search(node.get("Index Cond", "")):
        return {"lookup"}
    if node["Node Type"] in ("Seq Scan", "Result") and node["Total Cost"] < _COST_OF_FEW_ROWS:
        return {"few"}
    return {"scratch" if node.get("Relation Name", "").startswith("_al_scratch_") else "stored"}
