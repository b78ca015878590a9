"""Makes DuckDB divide as Postgres does: two integers give an integer, and some functions of integers give none."""

from __future__ import annotations

from sqlglot import exp

from asset_lib.destinations import Session


def prepare_numbers(session: Session) -> None:
    """Only the engine knows the type of what is summed. Postgres sums the smaller integers as a bigint."""
    session.execute("set integer_division = true")
    session.execute("create temp macro _al_numeric(x) as x + cast(0 as decimal(1, 0))")
    cases = [f"(x {each}) as _al_numeric(x)" for each in ("bigint", "hugeint")]
    cases += [f"(x {each}) as x" for each in ("tinyint", "smallint", "integer")]
    session.execute(f"create temp macro _al_summand{', '.join(cases)}, (x) as x")


def with_numerics(tree: exp.Expr) -> exp.Expr:
    """Changes the tree to call those macros."""
    for node in list(tree.find_all(exp.Sum, exp.Extract, exp.Round, exp.Trunc, exp.Sign)):
        value = node if isinstance(node, exp.Extract | exp.Sign) else node.this
        value = value.expressions[0] if isinstance(value, exp.Distinct) else value
        # DuckDB cannot choose by the type of an aggregate. A count or a sum is at least a bigint,
        # and a minimum or maximum has the type of its argument.
        inner = value.this if isinstance(value, exp.Filter | exp.Paren) else value
        if isinstance(node, exp.Sum) and isinstance(inner, exp.Min | exp.Max):
            value = inner.this
        by_type = isinstance(node, exp.Sum) and not value.find(exp.AggFunc)
        call = exp.Anonymous(this="_al_summand" if by_type else "_al_numeric")
        value.replace(call)
        call.set("expressions", [value])
    return tree
