import json

import numpy as np
import pytest
from row_reference import blobs

import sgdcurves as sg


@pytest.fixture
def run(command, tmp_path):
    x, y = blobs()
    np.savez(tmp_path / "blobs.npz", x=x, y=y)
    x[5, 2] = np.nan
    np.savez(tmp_path / "nan.npz", x=x, y=y)
    np.savez(tmp_path / "single.npz", x=x[6:], y=0 * y[6:])
    np.savez(tmp_path / "short.npz", x=x[6:], y=y)
    return lambda *flags: command("run", "features", *flags, "--seeds", 2, "--threads", 1)


def test_torch_lr_and_epochs_mean_what_they_do_in_the_library(run):
    done = run("blobs.npz", "--components", 8, "--torch-lr", 0.05, "--epochs", 3, "--json")
    assert done.status == 0
    report, runs = json.loads(done.out), sg.load("results/simulation.nc")
    assert report["sgd"]["lr"] == pytest.approx(0.4)
    assert runs.examples[-1] == 3 * 270
    assert any("no longer online" in note for note in report["notes"])
    model = sg.Features(*blobs(), components=8)
    expected = sg.simulate(model, sg.SGD(0.4), until=3 * 270 / 8, seeds=2)
    np.testing.assert_array_equal(runs.loss, expected.loss)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("nan.npz", "row 5"),
        ("single.npz", "single class"),
        ("short.npz", "(294, 11) but 'y' has (300,)"),
        ("blobs.npz --lr -1", "positive"),
        ("blobs.npz --lr nan", "finite"),
        ("blobs.npz --torch-lr inf", "finite"),
        ("blobs.npz --torch-lr 0.1 --lr 1", "not both"),
        ("blobs.npz --epochs 2 --until 5", "only one of"),
        ("blobs.npz --epochs 0", "positive"),
        ("blobs.npz --components 2.7", "whole number"),
        ("blobs.npz --keep-classes 0,9", "names '9'"),
    ],
)
def test_bad_input_gets_one_line_and_no_results(run, tmp_path, flags, message):
    done = run(*flags.split())
    assert done.status != 0
    assert message in done.err
    assert len(done.err.splitlines()) == 1
    assert not list(tmp_path.glob("results/*"))
