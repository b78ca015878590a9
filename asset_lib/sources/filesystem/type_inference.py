"""Infers one type for each column of a run's CSV files and sheets, from all of its values, and converts them."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.definitions.resources import Resource
from asset_lib.errors import DataError
from asset_lib.extract.spool import Spool
from asset_lib.normalize.chunks import Columns
from asset_lib.normalize.fit import fit
from asset_lib.normalize.printing import without_exponents
from asset_lib.schema.arrow_types import arrow_type
from asset_lib.schema.naming import find_name, plain_name
from asset_lib.schema.types import MAX_DIGITS, TIMESTAMPS, base, decimal, is_number
from asset_lib.sources.filesystem.blocks import in_threads
from asset_lib.sources.filesystem.cells import Cells
from asset_lib.sources.filesystem.codes import IDENTIFIER_NAME, QUANTITY_NAME, CodeEvidence
from asset_lib.sources.filesystem.json_records import DECODER
from asset_lib.sources.filesystem.notations import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    ISO_TIME,
    TYPE_PREFERENCE,
    booleans,
    standardized,
    trimmed,
)
from asset_lib.sources.filesystem.options import FileSettings
from asset_lib.sources.filesystem.profile import BlockProfile, Profile, profile
from asset_lib.sources.filesystem.type_guess import TypeGuess


@dataclass
class _File:
    delimiter: str | None
    profiles: dict[str, Profile] = field(default_factory=dict)
    notations: dict[str, str] = field(default_factory=dict)


@dataclass
class _Block:
    columns: dict[str, pa.Array]
    size: int
    plain: set[str]
    numbers: dict[str, pa.Array]
    converted: dict[str, pa.Array] = field(default_factory=dict)
    """What profiling has converted already. It is not worth spooling."""


class TypeInference:
    def __init__(
        self,
        resource: Resource,
        settings: FileSettings,
        stored: dict[str, str],
        log: logging.Logger,
        *,
        guess: bool = False,
    ) -> None:
        """`stored` has the types that columns have already, by name. The inferred types are added to it."""
        self._resource, self._settings, self._stored, self._log = resource, settings, stored, log
        self._declared = {plain_name(each.path): each.type for each in resource.declared if not each.table}
        # As text, a personal value has the same hash in every file, and stays out of messages.
        self._declared |= {plain_name((name,)): "text" for name in resource.pii}
        marks = (settings.decimal,) if settings.decimal else DECIMAL_MARKS
        orders = (settings.date_order,) if settings.date_order else DATE_ORDERS
        self._notations = (*marks, *orders, "bool")
        self._first_names = {plain_name((name,)): name for name in stored}
        self._tables: dict[str, _File] = {}
        self._texts: set[tuple[str, str]] = set()
        """Each file's columns that need no more profiling."""
        self._codes: set[str] = set()
        """The columns that could be read as numbers, but hold codes."""
        self.problems: dict[str, DataError] = {}
        """By file, why its values cannot be read. With any, `typed` yields nothing."""
        self._spool = Spool()
        self._guess = TypeGuess(self._guessable) if guess else None

    def _known_type(self, name: str) -> str | None:
        column = plain_name((name,))
        return self._declared.get(column) or self._stored.get(name) or self._stored.get(column)

    def _notations_for(self, name: str) -> list[str]:
        known = self._known_type(name)
        if known is None:
            return list(self._notations)
        family = DECIMAL_MARKS if is_number(known) else DATE_ORDERS if known in ("date", *TIMESTAMPS) else ()
        return [notation for notation in self._notations if notation in family]

    def _candidates(self, name: str) -> set[str]:
        # A double could not widen a decimal column.
        return {"bigint"} if base(self._known_type(name) or "") == "decimal" else set(TYPE_PREFERENCE)

    def _is_ordered(self, name: str) -> bool:
        resource = self._resource
        options = (resource.cursor, resource.version_field, resource.partition_by)
        return any(find_name(each, [name]) for each in options if each)

    def _is_key(self, name: str) -> bool:
        return any(find_name(each, [name]) for each in self._resource.primary_key)

    def _is_identifier(self, name: str) -> bool:
        """In an identifier, values that are written differently, such as 1.1 and 1.10, must stay different."""
        return bool(IDENTIFIER_NAME.fullmatch(plain_name((name,))) or self._is_key(name)) and not self._is_ordered(name)

    def is_label(self, name: str) -> bool:
        """Whether nobody would add up its numbers."""
        return self._is_identifier(name) or self._is_ordered(name) or self._declared.get(plain_name((name,))) == "text"

    def _guessable(self, name: str) -> set[str]:
        """A cursor is never guessed to be boolean: the load would refuse it before the guess is checked."""
        return self._candidates(name) - ({"bool"} if self._is_ordered(name) else set())

    def profiled(self, cells: Cells) -> Cells:
        """Does the costly part of `add`, and may run in any thread."""
        for name in cells.columns.keys() - cells.profiles.keys():
            if (cells.file, name) not in self._texts and (notations := self._notations_for(name)):
                typed = bool(self._known_type(name))
                cells.profiles[name] = profile(
                    cells, name, notations, typed=typed, identifier=self._is_identifier(name)
                )
        return cells

    def add(self, cells: Cells) -> Columns | None:
        """Returns the block with its types where they are guessed, and else keeps it for `typed`."""
        table = self._tables.setdefault(cells.file, _File(cells.delimiter))
        profiles, block = self.profiled(cells).profiles, _Block({}, cells.size, set(), {})
        inferred = {}
        for written, name in self._names(cells).items():
            text = cells.columns[written]
            if written in cells.unnamed and text.null_count == len(text):
                continue
            block.columns[name], block.numbers[name] = text, cells.numbers.get(written)
            found = profiles.get(written) or BlockProfile({})
            table.profiles.setdefault(name, Profile()).add(found)
            if table.profiles[name].is_text and not self._known_type(name):
                self._texts.add((cells.file, written))
            if found.plain:
                block.plain.add(name)
            if self._notations_for(name):
                inferred[name] = found
        if self._guess and self._guess.holds(inferred):
            guessed = self._guess.types
            types = {name: guessed.get(name) if name in inferred else self._known_type(name) for name in block.columns}
            block.converted = {name: found.values for name, found in inferred.items() if found.values is not None}
            return self._converted(_File(None, notations=dict.fromkeys(guessed, "")), block, types)
        self._guess = None
        self._spool.put(cells.file, block, sum(text.nbytes for text in block.columns.values()))
        return None

    def _names(self, cells: Cells) -> dict[str, str]:
        """`Order ID` in one file and `order_id` in the next are one column, unless a file has both."""
        plain = {name: plain_name((name,)) for name in cells.columns}
        counts = Counter(plain.values())
        return {n: self._first_names.setdefault(p, n) if counts[p] == 1 else n for n, p in plain.items()}

    def typed(self) -> Iterator[tuple[str, Columns]]:
        """Converts the blocks that `add` kept, and yields each with its file's name."""
        names = dict.fromkeys(name for table in self._tables.values() for name in table.profiles)
        self._codes = set(filter(self._holds_codes, names))
        self._codes |= set(self._codes_beside_commas())
        types = {name: self._type(name) for name in names}
        if self.problems:
            return
        if self._guess:
            self._guess.confirm(types)

        def converted(file: str, block: _Block) -> tuple[str, Columns]:
            return file, self._converted(self._tables[file], block, types)

        blocks = ((file, block) for file in self._tables for block in self._spool.read(file))
        yield from in_threads(partial(converted, *each) for each in blocks)
        settled = {name: "timestamp" if type_ == ISO_TIME else type_ for name, type_ in types.items() if type_}
        self._stored.update(settled | self._stored)

    def close(self) -> None:
        self._spool.close()

    def _holds_codes(self, name: str) -> bool:
        known, column = self._known_type(name), plain_name((name,))
        if self._declared.get(column) or QUANTITY_NAME.fullmatch(column) or not (known is None or is_number(known)):
            return False
        profiles = [table.profiles[name] for table in self._tables.values() if name in table.profiles]
        if any(each.is_text for each in profiles):
            return False
        evidence = CodeEvidence()
        for each in profiles:
            evidence.add(each.evidence)
        if known in (None, "bigint"):
            unless = {"list", "address"} if known else {"list"} if self._settings.decimal else set()
            return evidence.are_codes(unless=unless)
        if value := evidence.changed_code():
            raise DataError(
                f"The column {name!r} has the value {value}, which as a number is the same as {float(value):g}. If it "
                f"holds codes or versions, pass columns={{{name!r}: 'text'}} and run a full refresh, since it is "
                f"stored as {known}. If it holds numbers, pass columns={{{name!r}: {known!r}}}."
            )
        return False

    def _codes_beside_commas(self) -> Iterator[str]:
        """`1.10` is no number in a file that writes its numbers as `0,5`."""
        for table in self._tables.values():
            if table.delimiter == ";" and "," in self._certain_notations(table):
                for name, found in table.profiles.items():
                    pointed = found.notations and found.certain == {"."}
                    if pointed and found.evidence.is_padded and not self._known_type(name):
                        yield name

    def _certain_notations(self, table: _File) -> set[str]:
        """The notations that the file's columns of numbers and dates prove."""
        typed = (each for name, each in table.profiles.items() if each.notations and name not in self._codes)
        return {notation for each in typed for notation in each.certain}

    def _type(self, name: str) -> str | None:
        """The column's type, or `None` if it has no value. It also chooses each file's notation for the column."""
        known = self._known_type(name)
        if not self._notations_for(name):
            return known
        tables = {
            f: t for f, t in self._tables.items() if name in t.profiles and t.profiles[name].notations is not None
        }
        profiles = [table.profiles[name] for table in tables.values()]
        if not profiles:
            return known
        if name in self._codes:
            self._log.warning(
                "%s: the column %r is loaded as text, since its values look like codes, which a number would not keep "
                "as they are written. If they are numbers, declare its type in columns.",
                next(iter(tables)),
                name,
            )
            return "text"
        families = [set(family) for family in (DECIMAL_MARKS, DATE_ORDERS, ["bool"])]
        if not known and not any(all(family & set(each.notations or ()) for each in profiles) for family in families):
            if misfit := next((each.misfit for each in profiles if each.misfit), None):
                self._log.warning(
                    "%s: the column %r is loaded as text, since %r is not a plain number or a full date. "
                    "Declare its type in columns, list that value in null_values, or convert it with add_map.",
                    misfit[0],
                    name,
                    misfit[1],
                )
            return "text"
        fitting = self._candidates(name)
        for file, table in tables.items():
            try:
                notation = table.notations[name] = self._choose_notation(file, table, name)
                fitting &= (table.profiles[name].notations or {})[notation]
            except DataError as error:
                self.problems.setdefault(file, error)
        if self.problems:
            return None
        if found := next((type_ for type_ in TYPE_PREFERENCE if type_ in fitting), None):
            return found
        return self._decimal_type(name) if notation in DECIMAL_MARKS else ISO_TIME

    def _choose_notation(self, file: str, table: _File, name: str) -> str:
        found = table.profiles[name]
        possible = list(found.notations or ())
        if not possible:
            raise DataError(
                f"{file}: the column {name!r} mixes two spellings. {self._advice(self._notations_for(name))}"
            )
        given = self._settings.decimal if possible[0] in DECIMAL_MARKS else self._settings.date_order
        if given or not found.ambiguous:
            return possible[0]
        certain = found.certain or self._certain_notations(table)
        agreed = [notation for notation in possible if notation in certain]
        place, value = found.ambiguous
        commas = table.delimiter == ","
        if len(agreed) == 1 and not (commas and agreed == [","] and self._may_be_lists(table, name)):
            return agreed[0]
        if "dmy" in possible and found.dotted and "mdy" not in certain:
            return "dmy"  # where dates are written with dots, the day comes first
        # 987 beside 1.234 is how thousands are written, unlike 2, and in a single column no comma separates anything.
        usual = commas and len(table.profiles) > 1 and found.digits <= value.find(".")
        if usual and "." in possible and "," not in value and "," not in certain:
            self._log.warning(
                "%s: %r in the column %r is read with a decimal point, as is usual where commas separate fields. %s",
                place,
                value,
                name,
                self._advice(possible),
            )
            return "."
        raise DataError(
            f"{place}: {value!r} in the column {name!r} can be read in two ways. {self._advice(possible)} "
            f"To keep it as it is written, pass columns={{{name!r}: 'text'}}."
        )

    def _may_be_lists(self, table: _File, name: str) -> bool:
        """Between commas, "1,5" is as often a list as a number. "-4,75" is not, and nor is "12,50" beside it."""
        evidence = table.profiles[name].evidence
        if (
            evidence.quantity
            or self._declared.get(plain_name((name,)))
            or self._known_type(name) not in (None, "bigint")
        ):
            return False
        amounts = any(
            each.notations and each.certain == {","} and each.evidence.quantity for each in table.profiles.values()
        )
        return not (amounts and evidence.only_cents)

    def _advice(self, notations: list[str]) -> str:
        if notations[0] in DECIMAL_MARKS:
            return "Pass decimal='.' if numbers are written as 1,234.5, or decimal=',' if as 1.234,5."
        return "Pass date_order='dmy' if the day comes first, or date_order='mdy' if the month does."

    def _decimal_type(self, name: str) -> str:
        """For numbers that are too long for an integer or a double."""
        whole = scale = 0
        for file, table in self._tables.items():
            if name not in table.notations:
                continue
            for block in self._spool.read(file):
                text: Any = self._standardized(table, block, name).drop_null() if name in block.columns else []
                if not len(text):
                    continue
                text = pc.ascii_ltrim(without_exponents(text), "-0")
                length, point = pc.binary_length(text), pc.find_substring(text, ".")
                before = pc.if_else(pc.less(point, 0), length, point)
                whole = max(whole, pc.max(before).as_py())
                scale = max(scale, pc.max(pc.subtract(length, before)).as_py() - 1)
        return decimal(scale) if whole + scale <= MAX_DIGITS else "text"

    def _standardized(self, table: _File, block: _Block, name: str) -> pa.Array:
        text = block.columns[name]
        if name in block.plain:
            return text
        notation = table.notations.get(name) or self._notations_for(name)[0]
        return standardized(trimmed(text), notation, block.numbers.get(name))

    def _converted(self, table: _File, block: _Block, types: dict[str, str | None]) -> Columns:
        return Columns({name: self._column(table, block, name, types[name]) for name in block.columns}, block.size)

    def _column(self, table: _File, block: _Block, name: str, type_: str | None) -> Any:
        text = block.columns[name]
        if type_ in TYPE_PREFERENCE and name in block.converted and block.converted[name].type == arrow_type(type_):
            return block.converted[name]
        if self._notations_for(name) and type_ not in (None, "text"):
            values = self._standardized(table, block, name)
            if type_ != ISO_TIME and name in table.notations:
                exact = type_ in TYPE_PREFERENCE
                values = values.cast(arrow_type(type_)) if exact else fit(values, "text", type_, declared=True)
        elif type_ == "bool":
            values = booleans(trimmed(text))
        elif type_ == "json":
            return list(map(_parsed_json, text.to_pylist()))
        else:
            return text
        if values.null_count == text.null_count:
            return values
        # A value that does not fit the column's type goes on as text, for the contract to decide on.
        misfit = pc.and_(values.is_null(), trimmed(text).is_valid())
        return pa.UnionArray.from_sparse(misfit.cast(pa.int8()), [values, text]) if misfit.true_count else values


def _parsed_json(text: str | None) -> Any:
    try:
        return text and DECODER.decode(text)
    except (ValueError, RecursionError):
        return text
