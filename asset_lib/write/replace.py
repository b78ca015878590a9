"""Replace: swaps the rows of a scope for the arriving ones."""

from __future__ import annotations

from asset_lib.write.merge import merge
from asset_lib.write.target import Write


def replace(write: Write, scope: str) -> None:
    session, tally, arriving = write.session, write.tally, write.root.count
    before, removed = None, None
    if not write.empty and session.may_find(f"select 1 from {write.stored} where {scope}"):
        # Only as many stored rows can say the same, or fewer where a key arrives twice.
        fewest = 1 if write.key else max(arriving, 1)
        as_many = f"(select count(*) from {write.stored} where {scope}) between {fewest} and {arriving}"
        before = write.checksum(f"{scope} and {as_many}") if session.may_find(f"select 1 where {as_many}") else None
        removed = write.remove(scope)
    write.empty |= scope == "true"
    if write.key:
        merge(write)  # a key may also be stored outside the scope, in an older or a newer version
    else:
        write.insert()
    if removed:
        tally.deletions.append(lambda: max(0, removed() - tally.inserted[write.root.name]))
    if removed and before:
        after = write.checksum(scope)
        tally.same_content = lambda: fewest <= removed() <= arriving and before() == after()
