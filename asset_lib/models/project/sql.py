"""What a piece of SQL reads. The user's text is never regenerated: only its table names are swapped, in place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache

from sqlglot import Dialect, ParseError, TokenError, exp
from sqlglot.tokenizer_core import Token, TokenType

from asset_lib.destinations.snowflake.names import library_name, stored_name
from asset_lib.models.project.files import Code, Place
from asset_lib.models.project.statement_ends import split_statements, tokenized, verb
from asset_lib.schema.description import TableName

# Functions and literals whose value depends on the clock, on chance or on the session.
_VOLATILE = re.compile(
    r"(get_)?current_\w+|local(time|timestamp)|\w+_timestamp|timeofday|random\w*|\w*uuid(v\d)?|(next|curr|set)val|"
    r"getvariable|txid_\w+|pg_\w+|read_\w+|\w+_to_xml\w*|session_user"
)
_VOLATILE_CALLS = {"now", "today", "ago", "rand"}
_NOT_THE_CLOCK = {"pg_typeof", "to_timestamp", "make_timestamp", "uuid_extract_timestamp"}
_CLOCK_WORDS = {"now", "today", "tomorrow", "yesterday"}
_QUERY_STARTS = {"SELECT", "WITH", "FROM", "VALUES", "(", "TABLE", "PIVOT", "UNPIVOT"}
_BEFORE_TARGET = re.compile(r"\b(INTO|UPDATE|DELETE FROM|TRUNCATE|TABLE|TABLE IF EXISTS|COPY|ONLY)$")
_BEFORE_DOTTED_TARGET = re.compile(r"\b(INSERT|DELETE|MERGE|(TABLE|VIEW)( IF( NOT)? EXISTS)?)$")
_PATH = re.compile(r"(\.(`[^`]*`|[\w-]+))*")
_NAME = re.compile(r"[^\W\d]\w*")


@cache
def _quote_marks(dialect: str) -> tuple[str, str]:
    found = Dialect.get_or_raise(dialect)
    return found.IDENTIFIER_START, found.IDENTIFIER_END


def quote(name: str, dialect: str) -> str:
    """As `Session.quote`, where there is no session."""
    start, end = _quote_marks(dialect)
    name = stored_name(name) if dialect == "snowflake" else name
    return f"{start}{name.replace(end, end * 2)}{end}"


def _named(text: str, quoted: bool, dialect: str) -> str:
    """The name for which `quote` gives this identifier."""
    if not quoted and dialect != "bigquery":
        return text.lower()
    return library_name(text) if dialect == "snowflake" else text


def relation(table: TableName, dialect: str) -> str:
    """The table's quoted name, with its schema."""
    return f"{quote(table.dataset, dialect)}.{quote(table.name, dialect)}"


@dataclass(frozen=True)
class Mention:
    """A table's name in the text, from `start` up to `end`."""

    parts: tuple[str, ...]
    start: int
    end: int
    aliased: bool = False
    certain: bool = True
    """False where the text could not be parsed, so that this may be no table at all."""
    written: bool = False


class Query:
    """One select, or the statements of a hook or operation."""

    def __init__(self, text: str, dialect: str) -> None:
        self.text, self.dialect = text, dialect
        self.tree: exp.Expr | None = None
        self.problem: tuple[str, int] | None = None
        """Why a select has no tree, and where."""
        self.mentions: list[Mention] = []
        self.functions: set[str] = set()
        """Those that sqlglot does not know, which may be the user's own."""
        self.has_star = False
        self._qualifiers: list[tuple[tuple[str, str], int, int]] = []
        reader = Dialect.get_or_raise(dialect)
        try:
            tokens = tokenized(text, dialect)
        except TokenError:
            tokens, self.problem = [], ("a quote or a comment is never closed", 0)
        split = list(split_statements(text, tokens, dialect))
        groups = [words for words, _ in split]
        self.statements = [span for _, span in split]
        """Where each starts and ends."""
        self.verbs = list(map(verb, groups))
        self.is_select = len(groups) == 1 and self.verbs[0] in _QUERY_STARTS
        self.reads_clock = any(_is_volatile(tokens, place) for place in range(len(tokens)))
        self.volatile = self.reads_clock
        if self.is_select:
            self._parse(reader, groups[0])
        if self.tree is None:
            self.mentions, self.volatile = list(_guess_mentions(tokens, dialect)), True

    def _parse(self, reader: Dialect, tokens: list[Token]) -> None:
        try:
            (tree,) = reader.parser().parse(tokens, self.text)
        except ParseError as error:
            found = error.errors[0] if error.errors else {}
            lines = self.text.split("\n")[: (found.get("line") or 1) - 1]
            near = found.get("highlight") or ""
            self.problem = (f"this SQL cannot be parsed, near {near!r}", sum(len(line) + 1 for line in lines))
            return
        except RecursionError:
            self.problem = ("this SQL is nested too deeply to be parsed", 0)
            return
        ctes = [each.this for each in tree.ctes] if isinstance(tree, exp.Query) else []
        if tree is None or any(isinstance(each, exp.DML) for each in (tree, *ctes)):
            self.is_select = False
            return
        self.tree = tree
        for node in tree.walk():
            if isinstance(node, exp.Column):
                if node.args.get("db") and all("start" in part.meta for part in node.parts[:-1]):
                    span = node.parts[0].meta["start"], node.args["table"].meta["start"]
                    self._qualifiers.append(((node.db.lower(), node.table.lower()), *span))
            elif isinstance(node, exp.Table):
                if mention := self.mention(node):
                    self.mentions.append(mention)
                elif isinstance(node.this, exp.Identifier):
                    self.volatile |= not is_cte(node)  # a file, named as a table
                else:
                    self.volatile |= not isinstance(node.this, exp.GenerateSeries | exp.Anonymous | exp.Unnest)
                    # In a from clause, this function takes the name of a table.
                    self.volatile |= isinstance(node.this, exp.Anonymous) and node.this.name.lower() == "histogram"
            elif isinstance(node, exp.Anonymous):
                self.functions.add(node.name.lower())
                self.volatile |= node.name.lower() == "age" and len(node.expressions) == 1
            elif isinstance(node, exp.Star | exp.Columns):
                self.has_star |= not isinstance(node.parent, exp.Count)
            elif isinstance(node, exp.TableSample):
                self.volatile = True
        self.mentions.sort(key=lambda mention: mention.start)

    def mention(self, table: exp.Table) -> Mention | None:
        """Where a table is named in the text. `None` for a CTE, a file or a function."""
        parts = table.parts
        if not parts or not all(isinstance(part, exp.Identifier) and "start" in part.meta for part in parts):
            return None
        if is_cte(table) or self.text[parts[0].meta["start"]] == "'":
            return None
        names = tuple(_named(part.name, bool(part.args.get("quoted")), self.dialect) for part in parts)
        start = parts[0].meta["start"]
        if table.meta.get("quoted_table"):  # as in `project`.`dataset.table`, where each part has the last one's place
            start -= len(_PATH.match(self.text[max(0, start - 200) : start][::-1])[0])  # type: ignore[index]
        return Mention(names, start, parts[-1].meta["end"] + 1, bool(table.alias))

    def rewritten(self, swap: Callable[[Mention], str | None]) -> list[str]:
        """Its statements, with each table for which `swap` gives another name."""
        edits = [(each.start, each.end, new) for each in self.mentions if (new := swap(each))]
        named = {tuple(part.lower() for part in each.parts[-2:]) for each in self.mentions}
        edits += [(start, end, "") for name, start, end in self._qualifiers if name in named]
        statements = []
        for first, last in self.statements:
            pieces, position = [], first
            for start, end, new in sorted(edit for edit in edits if first <= edit[0] < last):
                pieces += [self.text[position:start], new]
                position = end
            statements.append("".join([*pieces, self.text[position:last]]))
        return statements

    def place(self, offset: int, word: str, code: Code) -> Place:
        """Where in its template the rendered text at `offset` came from."""
        number = self.text.count("\n", 0, offset)
        if self.text == code.text:
            return code.place.below(number)
        rendered, lines = self.text.split("\n"), code.text.split("\n")
        named = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)
        candidates = [n for n, line in enumerate(lines) if word and named.search(line)] or list(range(len(lines)))
        scores = {n: SequenceMatcher(None, rendered[number].strip(), lines[n].strip()).ratio() for n in candidates}
        best = [n for n in candidates if scores[n] == max(scores.values())]
        return code.place.below(best[min(rendered[:number].count(rendered[number]), len(best) - 1)])


def is_cte(table: exp.Table) -> bool:
    """A CTE cannot see itself or later ones, so `with orders as (select * from orders)` reads a real table."""
    name = table.name.lower()
    node: exp.Expr = table
    while not table.db and (parent := node.parent):
        visible = []
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index]
        elif (ctes := parent.args.get("with_")) and ctes is not node:
            visible = ctes.expressions
        if any(cte.alias.lower() == name for cte in visible):
            return True
        node = parent
    return False


def _is_volatile(tokens: list[Token], place: int) -> bool:
    token = tokens[place]
    word = token.text.lower()
    if token.token_type == TokenType.STRING:
        return word.strip() in _CLOCK_WORDS
    if word in _VOLATILE_CALLS or _VOLATILE.fullmatch(word):
        if place + 1 < len(tokens) and tokens[place + 1].token_type == TokenType.L_PAREN:
            return word not in _NOT_THE_CLOCK
        return bool(re.fullmatch(r"(current_|local)(date|time|timestamp|user|role)|session_user", word))
    return False


def _guess_mentions(tokens: list[Token], dialect: str) -> Iterator[Mention]:
    """Without a tree: each dotted name, and each plain one that follows a word such as `from`."""
    words = [token.text.upper() for token in tokens]
    ctes = {words[n] for n in range(len(words)) if words[n + 1 : n + 3] == ["AS", "("] and words[n - 1] != "TABLE"}

    def is_name(token: Token) -> bool:
        return token.token_type == TokenType.IDENTIFIER or (
            token.token_type != TokenType.STRING and bool(_NAME.fullmatch(token.text))
        )

    for first, token in enumerate(tokens):
        if not first or not is_name(token) or words[first - 1] == ".":
            continue
        last = first
        while words[last + 1 : last + 2] == ["."] and last + 2 < len(tokens) and is_name(tokens[last + 2]):
            last += 2
        before = " ".join(words[max(0, first - 4) : first])
        is_dotted = last > first or (dialect == "bigquery" and "." in token.text)  # in one pair of backticks
        written = bool(_BEFORE_TARGET.search(before) or (is_dotted and _BEFORE_DOTTED_TARGET.search(before)))
        if is_dotted or ((written or words[first - 1] in ("FROM", "JOIN", "USING")) and words[first] not in ctes):
            named = tokens[first : last + 1 : 2]
            parts = tuple(_named(each.text, each.token_type == TokenType.IDENTIFIER, dialect) for each in named)
            parts = tuple(".".join(parts).split(".")) if dialect == "bigquery" else parts
            yield Mention(parts, token.start, tokens[last].end + 1, aliased=True, certain=False, written=written)
