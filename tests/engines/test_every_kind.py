"""What must hold for every registered model and optimiser, those in `tests/plugins` among them."""

import runpy
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from plain_sgd import same_distribution

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.models.softmax import measure
from sgdcurves.questions.support import engine_names

ROWS = np.random.default_rng(0).standard_normal((300, 10))


def hebb(u, t, noise, out):
    out[:] = np.sign(u) - 0.1 * t


REQUIRED = {"dim": 10, "classes": 3, "students": 2, "teachers": 2, "signal": hebb, "lr": 0.5}
REQUIRED["spectrum"] = np.repeat([0.05, 0.01], 40)

with mock.patch.dict(registry.MODELS), mock.patch.dict(registry.OPTIMIZERS):
    for plugin in (Path(__file__).parents[1] / "plugins").glob("*.py"):
        runpy.run_path(str(plugin))
    MODELS, OPTIMIZERS = dict(registry.MODELS), dict(registry.OPTIMIZERS)

# Each new shape is a compile, so the optimisers all take the perceptron.
PAIRS = [(model, "sgd") for model in MODELS] + [("perceptron", sgd) for sgd in OPTIMIZERS]


def small(kind):
    if not is_dataclass(kind):
        return kind(ROWS, ROWS[:, :3].argmax(axis=1))
    needed = [one.name for one in fields(kind) if one.default is MISSING or one.name == "dim"]
    return kind(**{name: REQUIRED[name] for name in needed})


@pytest.fixture(params=list(dict.fromkeys(PAIRS)), ids="-".join)
def pair(request):
    return small(MODELS[request.param[0]]), small(OPTIMIZERS[request.param[1]])


def engines(model, sgd):
    names = [name for name in engine_names(model) if sgd.ignores_rotations or name == "weights"]
    left_out = "shells" if model.scales.spectrum is None else "overlaps"
    return [name for name in names if name != left_out]


def test_the_plugins_are_enrolled():
    assert {("huber", "sgd"), ("perceptron", "nesterov")} <= set(PAIRS)


def test_a_seed_depends_on_nothing_else_and_can_be_cut_in_two(pair):
    for engine in engines(*pair):
        whole = sg.simulate(*pair, at=[3, 50], seeds=10, engine=engine, threads=2)
        first = sg.simulate(*pair, at=[3], seeds=[7], engine=engine, threads=1, keep_state=True)
        rest = sg.simulate(*pair, at=[50], start=first)
        xr.testing.assert_equal(rest, whole.sel(seed=[7], alpha=[50]))


def test_the_engines_have_one_law(pair, monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)
    names = engines(*pair)
    if len(names) == 1:
        with pytest.raises(sg.UnsupportedError, match="overlaps engine cannot run"):
            sg.simulate(*pair, 1, engine="overlaps")
        return
    one, *others = (
        sg.simulate(*pair, at=[5], seeds=range(1000 * i, 1000 * i + 1000), engine=name, threads=1)
        for i, name in enumerate(names)
    )
    expected = {name: one[name] for name in one if "seed" in one[name].dims}
    assert all(same_distribution(expected, other) for other in others)
