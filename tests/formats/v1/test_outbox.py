"""A destination function gets the batches that release 0.1.0 committed and did not deliver."""

from pathlib import Path

import pytest

from tests.formats.archives import unpack
from tests.formats.v1 import inputs
from tests.formats.v1.shop import sender


@pytest.mark.parametrize("keep_rows", [True, False])
def test_waiting_batches_are_sent_once_and_before_new_ones(keep_rows, tmp_path, monkeypatch):
    unpack(Path(__file__).parent / "function.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    sent, starts = [], []

    def send(batch):
        sent.append((batch.table, batch.number, batch.rows.column(0).to_pylist()))

    def letters(ctx):
        starts.append(ctx.start)
        return [inputs.LETTERS[-1], {"id": 4}]

    pipeline = sender(send, letters, keep_rows=keep_rows)
    pipeline.run()

    assert starts == [3]
    assert sent == [("letters", 1, [3]), ("letters__lines", 0, ["hi"]), ("letters", 0, [4])]
    assert len(pipeline.query("select * from _al_outbox")) == 0
    assert pipeline.query("select id from letters order by id")["id"].to_pylist() == ([1, 2, 3, 4] if keep_rows else [])
