"""Replace: swaps the rows of a scope for the arriving ones."""

from __future__ import annotations

from asset_lib.write.merge import merge
from asset_lib.write.target import Write


def replace(write: Write, scope: str) -> None:
    count = 0 if write.empty else write.session.value(f"select count(*) from {write.stored} where {scope}")
    maybe_same = count and (count == write.root.count or (write.key and count < write.root.count))
    before = write.checksum(scope) if maybe_same else None
    if count:
        write.remove(scope)
    write.empty |= scope == "true"
    if write.key:
        merge(write)  # a key may also be stored outside the scope, in an older or a newer version
    else:
        write.insert()
    write.tally.deletions.append(lambda: max(0, count - write.tally.inserted[write.root.name]))
    if before:
        after = write.checksum(scope)
        write.tally.same_content = lambda: before() == after()
