"""Generated columns, whose values replication may leave out. The server computes them again from a row's others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asset_lib.destinations.postgres.dialect import quote
from asset_lib.sources.sql.postgres_catalog import Connection
from asset_lib.sources.sql.postgres_types import printed


@dataclass(frozen=True)
class Generated:
    expression: str
    """Cast to the column's type."""
    inputs: Mapping[str, str]
    """For each column that it reads, SQL that gives `{}`, a printed value, that column's type and collation."""
    is_virtual: bool

    def compute(self, connection: Connection, table: int, rows: Sequence[Mapping[str, str | None]]) -> list[str | None]:
        """Each row's value as Postgres prints it. The expression is immutable, so that is what the row had."""
        typed = [
            f"{cast.replace('{}', f'v{n}', 1)} as {quote(name)}" for n, (name, cast) in enumerate(self.inputs.items())
        ]
        inputs = ", ".join([*typed, f"cast({table} as oid) as tableoid"])
        value = f"(select {self.expression} from (select {inputs}) inputs)".replace("%", "%%")
        arrays = [list(range(len(rows))), *([row[name] for row in rows] for name in self.inputs)]
        unnested = ", ".join(["cast(%s as int[])", *("cast(%s as text[])" for _ in self.inputs)])
        names = ", ".join(["place", *(f"v{n}" for n in range(len(self.inputs)))])
        found = connection.execute(
            f"select {printed('value')} "
            f"from (select place, {value} as value from unnest({unnested}) t({names}) offset 0) t order by place",
            arrays,
        )
        return [text for (text,) in found]


def generated_columns(connection: Connection, table: int) -> dict[str, Generated]:
    rows = connection.execute(
        "select a.attname, a.attgenerated = 'v', "
        "format('cast(%%s as %%s)', pg_get_expr(adbin, adrelid), format_type(a.atttypid, a.atttypmod)), "
        "(select json_object_agg(i.attname, format('cast({} as %%s)', format_type(i.atttypid, i.atttypmod)) || "
        "coalesce(' collate ' || cast(cast(nullif(i.attcollation, 0) as regcollation) as text), '') order by i.attnum) "
        "from pg_attribute i where i.attrelid = adrelid and i.attnum > 0 and i.attnum <> adnum and i.attnum in ("
        # Before version 15, the column depends on its inputs. Since then, its expression does.
        "select refobjsubid from pg_depend where refclassid = 'pg_class'::regclass and refobjid = adrelid "
        "and (classid, objid, objsubid) in (('pg_attrdef'::regclass, d.oid, 0), ('pg_class'::regclass, adrelid, adnum))"
        ")) from pg_attribute a join pg_attrdef d on (adrelid, adnum) = (a.attrelid, a.attnum) "
        "where a.attrelid = %s and a.attgenerated <> ''",
        [table],
    )
    return {name: Generated(expression, inputs or {}, virtual) for name, virtual, expression, inputs in rows}
