"""Each public name has an example in its docstring, and every such example is true."""

import doctest
import importlib
from pathlib import Path

import pytest

import sgdcurves as sg

SOURCE = Path(sg.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


def test_each_public_name_has_an_example():
    public = {name: getattr(sg, name) for name in sg.__all__ if name != "__version__"}
    public |= {name: getattr(sg.schedules, name) for name in sg.schedules.__all__}
    assert not [name for name, value in public.items() if ">>> " not in value.__doc__]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_are_true(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(module), verbose=False)
    assert tried
    assert not failed
