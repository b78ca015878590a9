"""Jinja as dbt writes it: macros that return values, and the blocks `test`, `snapshot` and `docs`."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, Undefined, UndefinedError, nodes, runtime
from jinja2.sandbox import SandboxedEnvironment

from asset_lib.errors import ConfigError, Error
from asset_lib.models.project.files import Code, Place

_ONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}\s*", re.DOTALL)
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)


class _Returned(Exception):
    """Carries a macro's value to its caller."""


class _Placed(ConfigError):
    """Its message has the file and line already."""


class _Missing(Undefined):
    """False in a condition, as in dbt. Written into SQL it would silently be nothing, so that fails."""

    __str__ = __iter__ = Undefined._fail_with_undefined_error


def return_(value: object) -> NoReturn:
    """dbt's `return()`."""
    raise _Returned(value)


def is_template(text: str) -> bool:
    """Whether the text has any Jinja in it."""
    return "{{" in text or "{%" in text or "{#" in text


def _block(tag: str) -> re.Pattern[str]:
    return re.compile(rf"(?s)\{{%-?\s*{tag}\s+(\w+)[^%]*%\}}(.*?)\{{%-?\s*end{tag}\s*-?%\}}")


def _blank(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def blocks(tag: str, code: Code) -> list[tuple[str, Code]]:
    """The name and body of each `{% tag name %}` block."""
    text = _COMMENT.sub(_blank, code.text)
    found = _block(tag).finditer(text)
    return [(each[1], Code(each[2], code.place.below(text.count("\n", 0, each.start(2))))) for each in found]


@dataclass(eq=False)
class Macro:
    """A macro's definition."""

    name: str
    package: str
    place: Place
    node: nodes.Macro
    template: Template | None = None
    """Compiled on first use, since a package may hold hundreds that nobody calls."""


class Templates(SandboxedEnvironment):
    """Renders Jinja in a sandbox. Errors name the user's file and line."""

    def __init__(self) -> None:
        super().__init__(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], undefined=_Missing, optimized=False)
        self.filters |= {
            "as_text": str,
            "as_native": lambda value: value,
            "as_bool": lambda value: {"true": True, "false": False}.get(str(value).lower(), value),
            "as_number": lambda value: float(value) if "." in str(value) else int(value),
        }
        self._compiled: dict[Code, Template] = {}
        self._starts: dict[Template, Place] = {}

    def call(self, context: runtime.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().call(context, function, *args, **kwargs)
        except _Returned as returned:
            if not isinstance(function, runtime.Macro):
                raise
            return returned.args[0]

    def macros(self, code: Code, package: str) -> list[Macro]:
        """The macros and generic tests that a file defines."""
        text = _block("materialization").sub(_blank, code.text)
        text = re.sub(r"(\{%-?\s*end)test\b", r"\1macro", re.sub(r"(\{%-?\s*)test\s+(?=\w)", r"\1macro test_", text))
        with self._placing(code.place):
            found = [node for node in self.parse(text).body if isinstance(node, nodes.Macro)]
        return [Macro(node.name, package, code.place.below(node.lineno - 1), node) for node in found]

    def bind(self, macro: Macro, names: Mapping[str, Any]) -> Any:
        """The macro as a function that sees `names`."""
        if macro.template is None:
            exported = macro.name if macro.name[0] != "_" else f"private{macro.name}"
            node = nodes.Macro(exported, macro.node.args, macro.node.defaults, macro.node.body)
            with self._placing(Place(macro.place.path)):
                macro.template = self.from_string(nodes.Template([node.set_lineno(macro.node.lineno)]))
            self._starts[macro.template] = Place(macro.place.path)
        module = macro.template.make_module(names, shared=True)  # type: ignore[arg-type]
        return next(value for value in vars(module).values() if isinstance(value, runtime.Macro))

    def invoke(self, function: Any, place: Place, *args: Any, **kwargs: Any) -> Any:
        """Calls a macro or a function from Python, and reports its errors at `place`."""
        with self._placing(place):
            try:
                return function(*args, **kwargs)
            except _Returned as returned:
                return returned.args[0]

    def text(self, code: Code, names: Mapping[str, Any]) -> str:
        """Renders a template that sees `names`."""
        return str(self._module(code, names)) if is_template(code.text) else code.text

    def value(self, code: Code, names: Mapping[str, Any]) -> Any:
        """As `text`, but a lone `{{ expression }}` keeps its type."""
        if not (match := _ONE_EXPRESSION.fullmatch(code.text)):
            return self.text(code, names)
        value = self._module(Code(f"{{% set value = {match[1]} %}}", code.place), names).value
        return self.invoke(str, code.place, value) if isinstance(value, Undefined) else value

    def _module(self, code: Code, names: Mapping[str, Any]) -> Any:
        with self._placing(code.place):
            if code not in self._compiled:
                template = self._compiled[code] = self.from_string(code.text)
                self._starts[template] = code.place
            return self._compiled[code].make_module(names, shared=True)  # type: ignore[arg-type]

    @contextmanager
    def _placing(self, start: Place) -> Iterator[None]:
        try:
            yield
        except TemplateSyntaxError as error:
            raise _Placed(f"{start.below(error.lineno - 1)}: {error.message}") from None
        except Exception as error:
            if isinstance(error, Error) and type(error) is not ConfigError:
                raise
            places = [
                self._starts[template].below(template.get_corresponding_lineno(line) - 1)
                for frame, line in traceback.walk_tb(error.__traceback__)
                if (template := frame.f_globals.get("__jinja_template__")) in self._starts
            ] or [start]
            problem = "return() is only for macros." if isinstance(error, _Returned) else str(error)
            if isinstance(error, UndefinedError):
                problem += ": no macro, variable or supported dbt function has that name."
            inside = f" (in the macro at {places[-1]})" if places[-1] != places[0] else ""
            raise _Placed(f"{places[0]}: {problem}{inside}") from None
