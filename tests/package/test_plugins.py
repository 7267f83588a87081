"""A model or an optimiser that is registered in one file reaches every part of the product."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.questions.support import support_table

PLUGINS = Path(__file__).parents[1] / "plugins"


@pytest.fixture
def plugin():
    """Registers a file's class for one test, so that no other sees it."""
    before = [(kinds, set(kinds)) for kinds in (registry.MODELS, registry.OPTIMIZERS)]

    def load(name, kinds):
        return kinds.register(getattr(importlib.import_module(name.lower()), name))

    yield load
    for kinds, known in before:
        for kind in set(kinds) - known:
            del kinds[kind]


def test_a_new_model_has_a_command_sweeps_plots_and_a_row(plugin, command):
    assert command("run", "huber").status == 2
    huber = plugin("Huber", registry.MODELS)
    assert "| `Huber` | yes | no | no | overlaps, weights |" in support_table()
    assert "huber" in command("run", "--help").out
    assert "Beyond this residual" in command("run", "huber", "--help").out
    assert "must be positive" in command("run", "huber", "--threshold", "-1").err

    done = command("run", "huber", "--threshold", 50, "--dim", 2000, "--at", "1,3", "--json")
    # So wide a threshold leaves plain regression, whose distance falls as exp(−(2η − η²)α).
    found = {row["alpha"]: row["measured"] for row in json.loads(done.out)["table"]}
    assert found == pytest.approx({1: 2 * np.exp(-1), 3: 2 * np.exp(-3)}, rel=0.1)
    assert Path("results/curves.pdf").exists()

    spec = {"model": {"kind": "huber"}, "sgd": {"lr": 1}, "run": {"at": [1, 3], "seeds": 2}}
    swept = sg.sweep(spec | {"grid": {"model.threshold": [0.1, 1.0]}}, "swept", plot=False)
    alone = sg.simulate(huber(threshold=0.1), sg.SGD(1), at=[1, 3], seeds=2)
    np.testing.assert_array_equal(swept.distance.sel(threshold=0.1), alone.distance)
    figure = sg.plot(swept)
    assert [ax.get_ylabel() for ax in figure.axes] == ["distance"]
    assert {"threshold = 0.1", "threshold = 1"} < {t.get_text() for t in figure.legends[0].texts}


def test_a_new_optimiser_has_flags_theory_sweeps_and_plots(plugin, command):
    flags = "run", "perceptron", "--optimizer", "nesterov", "--lr", 0.5, "--at", "3,10"
    assert command(*flags).status == 2
    nesterov = plugin("Nesterov", registry.OPTIMIZERS)
    assert "keeps of the velocity" in command(*flags, "--help").out
    assert "nesterov has no --momentum" in command(*flags, "--momentum", 0.5).err

    answer = json.loads(command(*flags, "--inertia", 0.5, "--json").out)
    assert answer["sgd"] == {"kind": "nesterov", "lr": 0.5, "inertia": 0.5}
    assert all(abs(row["theory_deviation"]) < 0.1 for row in answer["table"])

    grid = {"sgd": [{"kind": "sgd"}, {"kind": "nesterov", "inertia": 0.5}]}
    spec = {"model": sg.Perceptron(500), "sgd": {"lr": 0.5}, "run": {"at": [3, 10]}, "grid": grid}
    swept = sg.sweep(spec, "swept", plot=False)
    alone = sg.simulate(sg.Perceptron(500), nesterov(0.5, 0.5), at=[3, 10])
    np.testing.assert_array_equal(swept.error[1], alone.error)
    assert "nesterov, inertia = 0.5" in {t.get_text() for t in sg.plot(swept).legends[0].texts}

    # At one effective rate, the two optimisers get one verdict.
    own, plain = (sg.solve(sg.Softmax(3, 500), one, 1e4) for one in (nesterov(0.5, 0.5), sg.SGD(1)))
    assert sg.diagnose(own).regime == sg.diagnose(plain).regime
    del registry.OPTIMIZERS["nesterov"]
    with pytest.raises(sg.InputError, match="import the file"):
        sg.diagnose(own)


def test_a_command_names_both_by_their_files(plugin, command):
    own = f"{PLUGINS}/huber.py:Huber", "--optimizer", f"{PLUGINS}/nesterov.py:Nesterov"
    done = command("run", *own, "--noise", 0.1, "--inertia", 0.2, "--at", 1)
    assert done.out.startswith("huber, noise = 0.1, nesterov, lr = 1, inertia = 0.2;"), done.err
