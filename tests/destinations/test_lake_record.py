"""The stored form of a record in a lake's log."""

from asset_lib.destinations.lake.record import Record, decode_record, encode_record
from asset_lib.destinations.lake.tables import Change, DataFile, Definition
from asset_lib.destinations.statements import Split

FORMAT_1 = {
    "locks": ["t"],
    "changes": {
        "t": {
            "base": 4,
            "added": [["at__day=2024-03-01/new.parquet", 20, None, "2024-03-01"]],
            "removed": [["old.parquet", 10]],
            "replaces": True,
            "same_rows": False,
        }
    },
    "tables": {
        "t": {
            "columns": {"k": "text", "at": "timestamp"},
            "splits": [["k", None], ["at", "day"]],
            "descriptions": {"k": "A key"},
            "field_ids": {"k": 1, "at": 2},
            "dropped": False,
            "shared": True,
        }
    },
    "private_files": {"_al_loads": [["loads.parquet", 30]]},
}


def test_a_record_of_the_first_format_is_read_and_written_alike():
    record = decode_record(7, FORMAT_1)
    splits, ids = (Split("k"), Split("at", "day")), {"k": 1, "at": 2}
    assert record == Record(
        7,
        {"t": Definition({"k": "text", "at": "timestamp"}, splits, {"k": "A key"}, ids, shared=True)},
        {"_al_loads": [DataFile("loads.parquet", 30)]},
        {"t": Change(4, [DataFile("at__day=2024-03-01/new.parquet", 20)], [DataFile("old.parquet", 10)], True)},
        ["t"],
    )
    assert encode_record(record) == FORMAT_1
