import inspect

import pytest

import asset_lib
import asset_lib.sources

PUBLIC = {name: getattr(module, name) for module in (asset_lib, asset_lib.sources) for name in module.__all__}


def documented(value):
    """Python makes up a docstring of the form `Name(fields)` for a dataclass or a named tuple that has none."""
    return bool(value.__doc__) and not value.__doc__.startswith(f"{getattr(value, '__name__', '')}(")


def public_members(cls):
    for base in cls.__mro__:
        if base.__module__.startswith("asset_lib."):
            for name, member in vars(base).items():
                if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property)):
                    yield name, member


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_and_its_methods_have_docstrings(name):
    value = PUBLIC[name]
    parts = [(name, value), *(public_members(value) if inspect.isclass(value) else ())]
    assert [label for label, part in parts if not documented(part)] == []
