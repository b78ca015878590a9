"""Chooses the columns of one field: a single one wherever a type holds all its values exactly, else variants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from asset_lib.schema.capabilities import Capabilities
from asset_lib.schema.contract import Mode
from asset_lib.schema.model import Column, Field, Table
from asset_lib.schema.naming import distinct
from asset_lib.schema.plan import Breach, Move, Plan, Probe, Route
from asset_lib.schema.types import ISO, TIMESTAMPS, base, decimal_for, is_textual, natural, widened


@dataclass(frozen=True)
class FieldUse:
    """What the resource and its source say about a field."""

    mode: Mode
    """The contract's, for values of another type."""
    new: bool = False
    declared: bool = False
    key: bool = False
    ordered: bool = False
    """It is a cursor, a version or a window's column, where digits are a number and a time with no zone is UTC."""
    tested: bool = False
    """An expectation names it, and could not be evaluated if numbers became text."""
    source_type: str | None = None
    reviewed: bool = False
    """The schema file gives its type."""
    replaced: bool = False
    """The load is a whole new copy, so no stored value has to survive."""


def storable(type_: str, capabilities: Capabilities) -> str:
    return "text" if type_.endswith("_ns") and not capabilities.nanoseconds else type_


class Placement:
    def __init__(
        self, plan: Plan, probe: Probe, capabilities: Capabilities, table: Table, field: Field, use: FieldUse
    ) -> None:
        self._plan, self._probe, self._capabilities = plan, probe, capabilities
        self._table, self._field, self._main, self._use = table, field, field.main, use
        self._may_evolve = use.mode == "evolve"
        self._kinds: list[str] = []

    def place(self, kinds: list[str], names: set[str]) -> None:
        """Adds a route for each kind of arriving value to the plan. `names` are the table's columns."""
        field, use = self._field, self._use
        self._kinds = kinds
        if use.new:
            self._main.type = self._first_type()
        if use.replaced and self._may_evolve:
            field.emptied, field.variants = [*field.emptied, *field.variants], []
        if (self._may_evolve or use.new) and not use.declared:
            self._outgrow_placeholders(names)
            self._choose_type()
        self._trim_stored_decimals()
        self._move_stored_variants()
        for kind in kinds:
            self._plan.routes[self._table.path][field.path, kind] = self._route(kind, names)

    def _type_of(self, kind: str) -> str:
        return storable(natural(kind), self._capabilities)

    def _first_type(self) -> str:
        first, *others = self._kinds
        if others and not self._use.source_type and self._only_placeholders(first):
            first = others[0]
        texts = {self._type_of(kind).removesuffix("_ns") for kind in self._kinds if is_textual(kind)}
        return "text" if first.startswith(ISO) and len(texts) > 1 else self._type_of(first)

    def _only_placeholders(self, kind: str) -> bool:
        return kind == "text" and self._probe.only_placeholders(self._table.path, (self._field.path, kind))

    def _may_convert(self, kind: str) -> bool:
        """A strict contract still catches a value of another type, unless that type has been approved."""
        approved = any(base(c.type) == base(self._type_of(kind)) for c in (*self._field.variants, *self._field.emptied))
        return self._may_evolve or self._use.declared or approved

    def _main_route(self, kind: str, type_: str) -> Route:
        if type_ == "text" and self._type_of(kind) != "text" and not (is_textual(kind) or self._may_convert(kind)):
            return Route([])
        ordered = self._use.ordered and self._may_convert(kind)
        return Route([Column(self._main.name, type_)], self._use.declared, ordered)

    def _takes_all(self, kind: str, route: Route) -> bool:
        return self._probe.arriving_fit(self._table.path, (self._field.path, kind), route)

    def _fits(self, kind: str, type_: str | None = None) -> bool:
        return self._takes_all(kind, self._main_route(kind, type_ or self._main.type))

    def _all_fit(self, type_: str | None = None) -> bool:
        return all(self._fits(kind, type_) for kind in self._kinds)

    def _outgrow_placeholders(self, names: set[str]) -> None:
        """A column that has held only "" and the like gets the type that one load of all its values would give."""
        use, stored = self._use, Column(self._main.name, self._main.type)
        typed = [kind for kind in self._kinds if not is_textual(kind) and self._type_of(kind) != "text"]
        if stored.type != "text" or not typed or use.new or use.key or use.source_type or use.reviewed:
            return
        blank = all(self._only_placeholders(kind) for kind in self._kinds if is_textual(kind))
        if blank and self._probe.stored_placeholders(self._table.name, stored):
            self._main.type = self._type_of(typed[0])
            if not use.replaced:
                self._plan.set_aside.append(Move(self._table.name, stored, Route([self._new_variant("text", names)])))
            self._use = replace(use, replaced=True)  # no stored value is left to limit the choice

    def _choose_type(self) -> None:
        use, main = self._use, self._main
        self._widen()
        if use.replaced and not use.new:
            self._retype_for_replace()
        if base(main.type) == "decimal" and self._variants_unchecked() and (rescaled := self._rescaled()):
            self._retype(rescaled, self._kinds)
        if use.key and not self._has_time_variant() and (self._field.variants or not self._all_fit()):
            self._retype("text", self._kinds)

    def _widen(self) -> None:
        guessed = self._use.new and not self._use.source_type
        for kind in self._kinds:
            wider = widened(self._main.type, self._type_of(kind))
            if (wider and guessed and self._retype(wider, [kind])) or self._fits(kind):
                continue
            for type_ in self._candidates(kind):
                if self._retype(type_, [kind]):
                    break

    def _candidates(self, kind: str) -> Iterator[str]:
        """Types that may hold both the column's values and those of this kind, the nearest first."""
        use, current, arriving = self._use, self._main.type, self._type_of(kind)
        if wider := widened(current, arriving):
            yield wider
        pair = base(current), base(arriving)
        exact_numbers = "decimal" in pair and pair[0] != "double" and set(pair) <= {"bigint", "decimal", "double"}
        if exact_numbers and (rescaled := self._rescaled()):
            yield rescaled
        if use.ordered and "ntz" in current and natural(kind) in ("timestamp", "timestamp_ns", "text"):
            yield storable("timestamp_ns" if "_ns" in current + kind else "timestamp", self._capabilities)
        if current == "date" and arriving == use.source_type == "timestamp_ntz" and not use.ordered:
            yield arriving
        if is_textual(kind) and (use.source_type == "text" or self._is_code(kind)):
            yield "text"

    def _is_code(self, kind: str) -> bool:
        """Whether this text shows that the column's integers or booleans were only guessed to be such."""
        guessed = self._main.type in ("bigint", "bool") and not (self._use.source_type or self._use.tested)
        return guessed and not self._has_time_variant() and not self._only_placeholders(kind)

    def _has_time_variant(self) -> bool:
        # As text, its values would not be spelt as the source spells them, and an append would store them again.
        return any(column.type in TIMESTAMPS for column in self._field.variants)

    def _rescaled(self) -> str | None:
        """A decimal type for the digits that the field's numbers really have, if the column's own is not one."""
        table, field, probe = self._table, self._field, self._probe
        digits = [probe.arriving_digits(table.path, (field.path, kind)) for kind in self._kinds]
        if not self._use.replaced:
            digits += [probe.stored_digits(table.name, column) for column in field.columns]
        whole, places = (max(side) for side in zip((0, 0), *digits, strict=True))
        return decimal_for(whole, places, self._main.type)

    def _retype(self, type_: str, needed: list[str]) -> bool:
        """Gives the column this type, if it holds the `needed` kinds and all that the column holds already."""
        if type_ == self._main.type:
            return False
        fitting = [kind for kind in self._kinds if kind in needed or self._fits(kind)]
        if not all(self._fits(kind, type_) for kind in fitting):
            return False
        if exact := self._use.replaced or self._probe.stored_fit(self._table.name, self._main, type_):
            self._main.type = type_
        return exact

    def _retype_for_replace(self) -> None:
        """Takes the new rows' type, but only if the old one cannot hold them, so that it does not keep changing."""
        before, source_type = self._main.type, self._use.source_type
        if source_type and base(self._type_of(source_type)) != base(before):
            needed = True
        else:
            needed = any(not (self._fits(kind) or self._only_placeholders(kind)) for kind in self._kinds)
        if needed:
            self._main.type = self._first_type()
            self._widen()
            if not self._all_fit() or (self._use.tested and self._main.type == "text" and not source_type):
                self._main.type = before

    def _conversion_rules(self) -> str:
        """The stored name of the rules by which values enter the main column. A longer name accepts more."""
        if self._use.declared:
            return f"{self._main.type} ordered declared"
        return f"{self._main.type} ordered" if self._use.ordered else self._main.type

    def _variants_unchecked(self) -> bool:
        checked = f"{self._field.variants_checked_for} "
        return bool(self._field.variants) and not checked.startswith(f"{self._conversion_rules()} ")

    def _trim_stored_decimals(self) -> None:
        """Format 1 kept 250000000.000... as text. It now arrives as a decimal, which must find its stored equal."""
        field, main = self._field, self._main
        if field.trimmed or not any(base(kind) == "decimal" for kind in self._kinds):
            return
        for column in (column for column in field.columns if column.type == "text"):
            field.trimmed = True
            move = Move(self._table.name, column, Route([Column(main.name, main.type)]), padded_decimals=True)
            if not self._use.replaced and self._probe.stored_moves(move)[0]:
                self._plan.moves.append(move)

    def _move_stored_variants(self) -> None:
        """Moves stored values to where equal arriving ones go, so that an append recognizes repeats."""
        field, use = self._field, self._use
        if not self._variants_unchecked():
            return
        # A source's decimal that was written with too many zeros to be one may be stored as text.
        reads_text = use.declared or base(use.source_type or "") == base(self._main.type) == "decimal"
        for variant in list(field.variants):
            move = Move(
                self._table.name, variant, Route([Column(self._main.name, self._main.type)], reads_text, use.ordered)
            )
            fitting, others = self._probe.stored_moves(move)
            if fitting:
                self._plan.moves.append(move)
            if not others and (fitting or use.key or self._main.type == "text" != variant.type):
                field.variants.remove(variant)
                field.emptied.append(variant)
        # Earlier releases sent ISO text to either kind of variant, according to the rest of its batch.
        for text, times in product(field.variants, repeat=2):
            move = Move(self._table.name, text, Route([times]))
            if text.type == "text" and times.type in TIMESTAMPS and self._probe.stored_moves(move)[0]:
                self._plan.moves.append(move)
        field.variants_checked_for = self._conversion_rules() if field.variants else None

    def _route(self, kind: str, names: set[str]) -> Route:
        field, use, type_ = self._field, self._use, self._type_of(kind)
        route = self._main_route(kind, self._main.type)
        if self._takes_all(kind, route):
            return route
        variants = [column for column in field.variants if base(column.type) == base(type_)]
        if is_textual(kind):
            # Text has an ISO kind only in a batch that is all times, and its column must not depend on the batch.
            type_ = "text"
            variants = [c for types in (TIMESTAMPS, ("text",)) for c in field.variants if c.type in types]
        route.columns += variants
        if not (variants and self._takes_all(kind, route)):
            if use.key or not self._may_evolve:
                self._refuse(kind)
                return route
            route.columns.append(self._new_variant(type_, names))
        field.variants_checked_for = self._conversion_rules()
        return route

    def _new_variant(self, type_: str, names: set[str]) -> Column:
        field = self._field
        if variant := next((column for column in field.emptied if column.type == type_), None):
            field.emptied.remove(variant)
        else:
            variant = Column(distinct(f"{self._main.name}__v_{base(type_)}", (field.path, type_), names), type_)
            names.add(variant.name)
        field.variants.append(variant)
        return variant

    def _refuse(self, kind: str) -> None:
        table, main = self._table, self._main
        mode: Mode = "freeze" if self._may_evolve else self._use.mode
        expected = f"{main.type} (a key has no variant column)" if self._may_evolve else main.type
        slot = self._field.path, kind
        self._plan.breaches.append(Breach(mode, table.path, table.name, main.name, expected, natural(kind), slot))
