"""A model's contract: exactly these columns, of these types, with these constraints. A breach writes nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator

from asset_lib.destinations import Session
from asset_lib.destinations.base import quote
from asset_lib.errors import ContractViolation, Violation
from asset_lib.models.files import Entry, listed
from asset_lib.models.job import Job
from asset_lib.models.settings import constraints, is_enforced

_TEXT = {"character varying": "text", "character": "text", "varchar": "text"}


def contracted(job: Job) -> str:
    """The model's rows, in its contract's order of columns if it has one."""
    if not is_enforced(job.model):
        return job.select
    session, promised = job.session, job.model.columns
    spelled = {name: "text" if e["data_type"] == "string" else e["data_type"] for name, e in promised.items()}
    types = session.columns_of("select " + ", ".join(f"cast(null as {t}) as {quote(n)}" for n, t in spelled.items()))
    found = {name.lower(): (name, type_) for name, type_ in session.columns_of(job.select).items()}
    violations, values = [], []
    for name, type_ in types.items():
        column, actual = found.pop(name.lower(), (name, "no such column"))
        if _family(actual) != _family(type_):
            violations.append(Violation(job.name, name, type_.lower(), actual.lower()))
        elif actual != type_ and (rows := changed_by_cast(session, f"({job.select}) s", column, actual, type_)):
            violations.append(Violation(job.name, name, type_.lower(), "values that it would cut or round", rows))
        values.append(f"cast({quote(column)} as {type_}) as {quote(column)}")
    violations += [Violation(job.name, name, "no such column", type_.lower()) for name, type_ in found.values()]
    _refuse(job, violations)
    return f"select {', '.join(values)} from ({job.select}) s"


def _family(type_: str) -> str:
    """As in dbt, lengths and digits need not match."""
    name = re.sub(r"\([\d, ]+\)", "", type_.lower())
    return _TEXT.get(name, name)


def changed_by_cast(session: Session, rows: str, column: str, own: str, other: str) -> int:
    """How many values would not come back from the `other` type as they are."""
    there_and_back = f"cast(cast({quote(column)} as {other}) as {own})"
    return int(session.value(f"select count(*) from {rows} where {there_and_back} is distinct from {quote(column)}"))


def check_constraints(job: Job) -> None:
    found = list(constraints(job.model)) if is_enforced(job.model) else []
    found += [
        ("unique", list(map(quote, listed(index["columns"]))), Entry(job.model.place))
        for index in listed(job.config.get("indexes"))
        if index.get("unique")
    ]
    _refuse(job, [each for constraint in found for each in _broken(job, *constraint)])


def _broken(job: Job, kind: str, columns: list[str], entry: Entry) -> Iterator[Violation]:
    stored, listed_ = job.session.table(job.name), ", ".join(columns)
    has_null = " or ".join(f"{column} is null" for column in columns)
    tests = []
    if kind in ("not_null", "primary_key"):
        tests.append(("a value", "null", f"select count(*) from {stored} where {has_null}"))
    if kind in ("unique", "primary_key"):
        repeats = f"select count(*) as n from {stored} where not ({has_null}) group by {listed_} having count(*) > 1"
        tests.append(("unique values", "repeats", f"select cast(sum(n) as bigint) from ({repeats}) r"))
    if kind == "check":
        condition = entry["expression"]
        tests.append((condition, "otherwise", f"select count(*) from {stored} where not ({condition})"))
    for expected, found, sql in tests:
        if rows := job.session.value(sql):
            yield Violation(job.name, listed_.replace('"', "") or None, expected, found, rows)


def _refuse(job: Job, violations: list[Violation]) -> None:
    if violations:
        lines = "".join(f"\n  {each if each.rows else each.reason}" for each in violations)
        raise ContractViolation(
            f"{job.model.place.path}: {job.model.ref} broke its contract, and nothing was written:{lines}", violations
        )
