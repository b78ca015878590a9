"""Cuts a grouped select into its clauses, to find and recompute single groups. The user's text is kept as it is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.tokenizer_core import Token, TokenType

from asset_lib.models.compile.row_wise import own_nodes
from asset_lib.models.project.sql import Query

_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
_NOT_IN_A_CONDITION = (exp.Anonymous, exp.UDTF, exp.Explode, exp.GenerateSeries, exp.JSONKeys, exp.Query)
# `group by all` leaves it to the engine to say what is an aggregate. These surely are none.
_SCALAR = (
    *(exp.Cast, exp.Case, exp.If, exp.Coalesce, exp.Lower, exp.Upper, exp.Floor, exp.Round, exp.Substring),
    *(exp.DateTrunc, exp.TimestampTrunc, exp.Extract, exp.Date, exp.Year, exp.Month, exp.Day),
)


class NotByGroup(Exception):
    """The select cannot be refreshed group by group. The message completes the sentence "it has ..."."""


@dataclass
class Grouping:
    """The clauses of a grouped select, as text."""

    before: str
    """Its CTEs."""
    items: str
    source: str
    condition: str
    rest: str
    """From `group by` on."""
    keys: dict[int, str]
    """The SQL of group keys, by position in the result. A subset is enough: it only recomputes more groups."""

    def rows(self, items: str) -> str:
        """A select of `items` from the rows before they are grouped."""
        return f"{self.before}\nselect {items}\nfrom {self.source}\nwhere ({self.condition}\n)"

    def key_rows(self) -> str:
        """A select of each input row's group keys."""
        return self.rows(", ".join(f"({key}\n) as _al_key_{place}" for place, key in self.keys.items()))

    def narrowed(self, test: Callable[[dict[int, str]], str]) -> str:
        """The whole select, limited to the groups for which `test`, given the keys' SQL, holds."""
        # The engine may test in any order, and a key such as a cast may fail on rows that the condition leaves out.
        guarded = {place: f"case when ({self.condition}\n) then ({key}\n) end" for place, key in self.keys.items()}
        return f"{self.rows(self.items)} and {test(guarded)}\n{self.rest}"


def is_grouped(query: Query) -> bool:
    """Whether the outermost select has a `group by`."""
    return isinstance(query.tree, exp.Select) and bool(query.tree.args.get("group"))


def grouping(query: Query, columns_of: Callable[[str], Collection[str]]) -> Grouping:
    """Cuts a grouped select into clauses, or raises `NotByGroup`."""
    select, text = query.tree, query.text
    assert isinstance(select, exp.Select)
    _check_groups_are_independent(select)
    ((_, end),) = query.statements
    tokens = [token for token in Dialect.get_or_raise(query.dialect).tokenize(text) if token.start < end]
    outer, starts = list(_outermost(tokens)), dict[TokenType, Token]()
    for previous, token in pairwise([None, *outer]):
        if token and not (previous and previous.token_type in (TokenType.DISTINCT, TokenType.DOT, TokenType.ALIAS)):
            starts.setdefault(token.token_type, token)
    first, source, group = (starts.get(each) for each in (TokenType.SELECT, TokenType.FROM, TokenType.GROUP_BY))
    if not (first and source and group and first.start < source.start < group.start):
        raise NotByGroup("its clauses in an unusual order")
    where = starts.get(TokenType.WHERE)
    found = Grouping(
        before=text[: first.start],
        items=text[first.end + 1 : source.start],
        source=text[source.end + 1 : (where or group).start],
        condition=text[where.end + 1 : group.start] if where else "true",
        rest=text[group.start : end],
        keys={},
    )
    inputs = {name.lower() for name in columns_of(f"{found.before}\nselect * from {found.source}")}
    aliases = {item.alias.lower() for item in select.expressions} - inputs

    def needs_alias(node: exp.Expr) -> bool:
        return any(column.parts[0].name.lower() in aliases for column in node.find_all(exp.Column))

    if where and needs_alias(select.args["where"]):
        raise NotByGroup("a condition on one of its own columns")
    commas = [each for each in outer if each.token_type == TokenType.COMMA and first.start < each.start < source.start]
    for place, (item, (left, right)) in enumerate(
        zip(select.expressions, pairwise([first, *commas, source]), strict=False)
    ):
        words = [token for token in tokens if left.start < token.start < right.start]
        if isinstance(item, exp.Alias):
            words = words[: -2 if words[-2].token_type == TokenType.ALIAS else -1]
        key, value = text[left.end + 1 : words[-1].end + 1], item.unalias()
        if _is_key(select, place, aliases) and not needs_alias(value) and not value.find(*_NOT_IN_A_CONDITION):
            cut = Query(f"select ({key}\n)", query.dialect).tree
            if cut and cut.expressions[0].unnest() == value.unnest():
                found.keys[place] = key
    if not found.keys:
        raise NotByGroup("no plain group key among its columns")
    return found


def _check_groups_are_independent(select: exp.Select) -> None:
    for key in ("distinct", "qualify", "limit", "offset"):
        if select.args.get(key):
            raise NotByGroup(f"{key} after group by")
    own = own_nodes(select)
    if any(isinstance(node, exp.Window) for node in own):
        raise NotByGroup("a window function")
    if any(isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets) for node in own):
        raise NotByGroup("subtotals")
    if any(item.is_star or item.find(exp.Columns, exp.Explode, exp.UDTF) for item in select.expressions):
        raise NotByGroup("a star or unnest beside group by")
    for clause in (*select.expressions, *(select.args.get(key) for key in ("group", "having", "order"))):
        if clause and clause.find(exp.Query):
            raise NotByGroup("a subquery beside group by")


def _outermost(tokens: list[Token]) -> Iterator[Token]:
    depth = 0
    for token in tokens:
        if not depth:
            yield token
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)


def _is_key(select: exp.Select, place: int, aliases: Collection[str]) -> bool:
    """`aliases` are the names that no input column has too, which would win."""
    group, item = select.args["group"], select.expressions[place]
    if not item.find(exp.Column):
        return False
    if group.args.get("all"):
        return all(isinstance(each, _SCALAR) for each in item.find_all(exp.Func, exp.List))
    return any(
        each == item.unalias()
        or (each.is_int and int(each.name) == place + 1)
        or (isinstance(each, exp.Column) and not each.table and each.name.lower() in {item.alias.lower()} & {*aliases})
        for each in group.expressions
    )
