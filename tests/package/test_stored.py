"""What each format version stored must open, whole, in every later version.

Never regenerate a folder under stored/. A new format version gets a new folder.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.models.user_code import load_named
from sgdcurves.version import STREAM_VERSION

STORED = Path(__file__).parents[1] / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))
STATES = STORED.with_name("format-1-states")  # results with a state, which version 0.1 lacks


@pytest.mark.parametrize("name", EXPECTED)
def test_a_result_opens_whole_and_draws(name):
    result, expected = sg.load(STORED / name), EXPECTED[name]
    assert set(expected["attributes"]) <= set(result.attrs)
    for variable, (dims, total) in expected["variables"].items():
        assert list(result[variable].dims) == dims
        assert np.nansum(result[variable]) == pytest.approx(total, rel=1e-12)
    assert sg.plot(result).axes


@pytest.mark.parametrize("streams", [STREAM_VERSION, STREAM_VERSION + 1])
def test_a_sweep_folder_carries_on(tmp_path, monkeypatch, streams):
    monkeypatch.setattr("sgdcurves.version.STREAM_VERSION", streams)
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")

    def runs():
        return {path: path.read_bytes() for path in (folder / "runs").rglob("*") if path.is_file()}

    stored, before = runs(), sg.load(folder / "sweep.nc")
    after = sg.sweep(STORED / "sweep.toml", folder, plot=False)
    assert runs() == stored
    np.testing.assert_array_equal(after.error, before.error)
    assert json.loads(after.stream_versions) == [1]


@pytest.mark.parametrize("engine", ["overlaps", "weights"])
def test_a_stored_state_goes_on(engine):
    start = sg.load(STATES / f"states-{engine}.nc")
    model = sg.Committee(2, 2, 20, second_layer=[1, -0.5], second_layer_lr=1)
    sgd = sg.SGD(0.5, momentum=0.5, average=True)
    later = sg.simulate(model, sgd, at=[1, 2], start=start)
    for name in "risk", "v", "Q", "M":
        np.testing.assert_allclose(later[name].sel(alpha=1), start[name].sel(alpha=1), rtol=1e-9)
    if STREAM_VERSION == 1:  # the whole run, which was stored with the states
        whole = sg.load(STATES / f"states-{engine}-whole.nc")
        np.testing.assert_allclose(later.risk.sel(alpha=2), whole.risk.sel(alpha=2), rtol=1e-4)


def test_an_embedded_feature_file_opens():
    x, y = sg.read_features(STORED / "features.npz")
    assert (x.shape, sorted(set(y.tolist()))) == ((4, 384), ["dark", "light"])


HEADS = STORED.with_name("format-1-heads")
CHECKPOINTS = STORED.with_name("format-1-checkpoints")


@pytest.mark.parametrize("name", ["named", "binary", "from-run"])
def test_a_stored_head_predicts_as_it_did(name):
    head = sg.Head.load(HEADS / f"{name}.safetensors")
    expected = json.loads((HEADS / "expected.json").read_text("utf-8"))[name]
    rows = pd.DataFrame(expected["rows"], columns=expected["columns"] or None)
    assert (head.classes_.tolist(), head.penalty_) == (expected["classes"], expected["penalty"])
    assert list(getattr(head, "feature_names_in_", [])) == expected["columns"]
    np.testing.assert_allclose(head.predict_proba(rows), expected["probabilities"], rtol=1e-9)


def checkpointed(name):
    """The model and the optimiser whose runs were interrupted after their second point."""
    if name == "custom":
        rule = load_named("rule.py:rule", CHECKPOINTS)
        metrics = {"distance": load_named("rule.py:distance", CHECKPOINTS)}
        return sg.Custom(rule, 1, 1, 20, metrics=metrics), sg.SGD(0.5)
    return {
        "softmax": (sg.Softmax(3, 50), sg.SGD(1.0)),
        "committee": (sg.Committee(2, 2, 20, 0.01), sg.SGD(0.5, momentum=0.5, average=True)),
        "spectrum": (sg.Softmax(3, 20, spectrum=1 / np.arange(1, 21)), sg.Adam(0.1)),
    }[name]


@pytest.mark.parametrize("name", ["softmax", "committee", "spectrum", "custom"])
def test_a_stored_checkpoint_goes_on(name, tmp_path, monkeypatch):
    if name == "custom" and sys.version_info[:2] != (3, 11):
        pytest.skip("a rule's fingerprint holds its bytecode, which is Python 3.11's here")
    case = json.loads((CHECKPOINTS / "expected.json").read_text("utf-8"))[name]
    for engine in (listing.load() for listing in registry.ENGINES.values()):
        monkeypatch.setattr(engine, "first_state", lambda *_: pytest.fail("a run began again"))
    path = shutil.copy(CHECKPOINTS / f"{name}.npz", tmp_path)
    options = {"at": case["at"], "seeds": 2, "engine": case["engine"], "checkpoint": path}
    found = sg.simulate(*checkpointed(name), **options)[case["variable"]].values
    whole = np.array(case["values"])  # of the same runs, uninterrupted
    np.testing.assert_array_equal(found[:, :2], whole[:, :2])
    # Rounding differs between processors, and sends a long run on another path of the same law.
    assert np.abs(np.log(found[:, 2] / whole[:, 2])).max() < (0.1 if name == "softmax" else 1.5)
