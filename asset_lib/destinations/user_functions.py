"""Functions, macros and types that users have defined in a database. They are inputs of the models that use them."""

from __future__ import annotations

from typing import NamedTuple


class UserFunction(NamedTuple):
    name: str
    definition: str | None
    """`None` where the engine does not show all of it, or says that equal arguments may give another result."""
    implicit: bool = False
    """A select can use it without a call in brackets, as it does an operator, a cast or a type."""
