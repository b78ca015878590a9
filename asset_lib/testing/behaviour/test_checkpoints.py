import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day, days


class Pages:
    """Four pages, of which the third fails once."""

    def __init__(self, page):
        self.page, self.fetched = page, []

    def fetch(self, number):
        self.fetched.append(number)
        if self.fetched == [0, 1, 2]:
            raise ConnectionError
        return self.page(number)


def fail_then_retry(db, read, **options):
    with pytest.raises(ConnectionError):
        db.load(read, **options)
    committed = len(db.records()) if "t" in db.tables() else 0
    return committed, db.load(read, **options)


@pytest.mark.parametrize(
    "options", [{}, {"run_id": "r"}, {"cursor": "u"}, {"partition_by": "u", "window": days(1)}], ids=str
)
def test_a_retry_resumes_from_the_position(db, options):
    pages = Pages(lambda number: [{"u": day(1)}] * 2)

    def read(ctx):
        for number in range(ctx.checkpoint or 0, 4):
            yield pages.fetch(number)
            yield al.Checkpoint(number + 1)

    committed, report = fail_then_retry(db, read, **options)
    assert (committed, report.rows_loaded, pages.fetched) == (4, 4, [0, 1, 2, 2, 3])
    db.load(read, **options)
    assert pages.fetched[5:] == [0, 1, 2, 3]
    assert len(db.records()) == (8 if options else 16)


def test_a_retry_resumes_from_the_cursor_of_a_source_in_order(db):
    pages = Pages(lambda number: [{"u": number}])

    def read(ctx):
        for number in range(ctx.start or 0, 4):
            yield pages.fetch(number)
            yield al.Checkpoint()

    fail_then_retry(db, read, cursor="u")
    assert (pages.fetched, db.column("select u from t order by u")) == ([0, 1, 2, 1, 2, 3], [0, 1, 2, 3])


def test_the_cursor_waits_for_a_source_that_is_out_of_order(db):
    pages = Pages(lambda number: [{"u": 9 - 2 * number}, {"u": 10 - 2 * number}])

    def read(ctx):
        for number in range(4):
            yield [row for row in pages.fetch(number) if row["u"] >= (ctx.start or 0)]
            yield al.Checkpoint()

    _, report = fail_then_retry(db, read, cursor="u")
    assert (db.column("select u from t order by u"), report.cursor) == (list(range(3, 11)), 10)


def test_a_retry_resumes_from_state(db):
    pages = Pages(lambda number: [{"same": 1}])

    def read(ctx):
        for number in range(ctx.state.get("page", 0), 4):
            yield pages.fetch(number)
            ctx.state["page"] = number + 1
            yield al.Checkpoint()

    fail_then_retry(db, read, run_id="r")
    assert (pages.fetched, len(db.records())) == ([0, 1, 2, 2, 3], 4)


def test_replace_commits_only_at_the_end(db):
    pages = Pages(lambda number: [{"n": number}])

    def read(ctx):
        for number in range(ctx.checkpoint or 0, 4):
            yield pages.fetch(number)
            yield al.Checkpoint(number + 1)

    committed, report = fail_then_retry(db, read, write_disposition="replace")
    assert (committed, report.rows_loaded) == (0, 4)


def test_after_commit_is_called_once_the_rows_are_stored(db):
    seen = []

    def read(ctx):
        for number in range(2):
            ctx.after_commit(lambda: seen.append(len(db.records())))
            yield {"n": number}
            yield al.Checkpoint()
        ctx.after_commit(lambda: seen.append("never"))
        raise ConnectionError

    with pytest.raises(ConnectionError):
        db.load(read)
    assert seen == [1, 2]
