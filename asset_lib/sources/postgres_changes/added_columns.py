"""The columns that change capture adds to each row."""

VERSION, CHANGED_AT, DELETED = "_cdc_version", "_cdc_changed_at", "_cdc_deleted"
OUR_TYPES = {VERSION: "decimal(30,0)", CHANGED_AT: "timestamp", DELETED: "bool"}


def version(commit_lsn: int, place: int) -> int:
    """Orders changes by their commit, then by their place in its transaction. A snapshot's rows have place 0."""
    return commit_lsn * 10**10 + place
