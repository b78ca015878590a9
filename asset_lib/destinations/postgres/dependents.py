"""Postgres will not drop or retype a table that views use. This takes them away, and puts them back."""

from __future__ import annotations

from asset_lib.destinations.base import Session

_VIEWS = """
with recursive used(oid, depth) as (
    select cast(to_regclass({table}) as oid), 0
    union all
    select distinct r.ev_class, depth + 1 from used
    join pg_depend d on d.refobjid = used.oid and d.classid = cast('pg_rewrite' as regclass)
    join pg_rewrite r on r.oid = d.objid and r.ev_class <> used.oid
)
select format('%I.%I', n.nspname, c.relname), pg_get_viewdef(c.oid), array_to_string(c.reloptions, ', '),
    quote_ident(pg_get_userbyid(c.relowner)), obj_description(c.oid, 'pg_class')
from (select oid, max(depth) as depth from used where depth > 0 group by oid) v
join pg_class c on c.oid = v.oid and c.relkind = 'v' join pg_namespace n on n.oid = c.relnamespace
order by v.depth desc
"""
_GRANTS = """
select format('grant %s on %s to %s%s', privilege_type, {name},
    case when grantee = 0 then 'public' else quote_ident(pg_get_userbyid(grantee)) end,
    case when is_grantable then ' with grant option' end)
from pg_class, aclexplode(relacl) where oid = to_regclass({name}) and grantee <> relowner
"""


class Dependents:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._views: list[tuple[str, list[str]]] = []
        self._table_grants: dict[str, list[str]] = {}

    def set_aside(self, table: str, *, dropping: bool) -> None:
        session, qualified = self._session, self._session.table(table)
        if dropping:
            self._table_grants[qualified] = self._grants(qualified)
        for view, select, options, owner, comment in session.fetch(_VIEWS.format(table=session.literal(qualified))):
            statements = [
                f"create view {view}{f' with ({options})' if options else ''} as {select.rstrip().rstrip(';')}",
                f"comment on view {view} is {session.literal(comment)}",
                *self._grants(view),
                f"alter view {view} owner to {owner}",
            ]
            session.execute(f"drop view {view}")
            self._views.append((view, statements))

    def restore(self) -> None:
        """Restores the grants on tables that were made again, then the views, the last dropped first."""
        for table, grants in self._table_grants.items():
            for statement in grants if self._exists(table) else ():
                self._session.execute(statement)
        for view, statements in reversed(self._views):
            for statement in () if self._exists(view) else statements:
                self._session.execute(statement)

    def _exists(self, relation: str) -> bool:
        return bool(self._session.value(f"select to_regclass({self._session.literal(relation)}) is not null"))

    def _grants(self, relation: str) -> list[str]:
        return [grant for (grant,) in self._session.fetch(_GRANTS.format(name=self._session.literal(relation)))]
