"""Passes over a finite training set, against a plain loop."""

import json

import numpy as np
import plain_linear
import pytest
import xarray as xr
from plain_sgd import (
    committee_signal,
    orthonormal_teachers,
    overlaps,
    perceptron_signal,
    same_distribution,
    softmax_labels,
)
from scipy import special

import sgdcurves as sg
from sgdcurves.models.softmax import measure

DIM, ROWS, STEPS, RUNS = 6, 7, 45, 1200


def plain_passes(signal, teachers, students, lr, shuffled=True):
    """The teacher, the student, and the fields on the rows. A row's label noise is its own."""
    rng, each = np.random.default_rng(0), np.arange(RUNS)
    teacher = orthonormal_teachers(RUNS, teachers, DIM, rng)
    student, x = (rng.standard_normal((RUNS, count, DIM)) for count in (students, ROWS))
    u = x @ teacher.swapaxes(1, 2) / np.sqrt(DIM)
    order = rng.permuted(np.tile(np.arange(ROWS), (RUNS, STEPS, 1)), axis=2).reshape(RUNS, -1)
    for row in (order if shuffled else rng.integers(ROWS, size=order.shape)).T[:STEPS]:
        t = x @ student.swapaxes(1, 2) / np.sqrt(DIM)
        g = np.array([signal(u[:, n], t[:, n], np.random.default_rng(n + 1)) for n in range(ROWS)])
        student += lr / np.sqrt(DIM) * g[row, each][:, :, None] * x[each, row][:, None]
    return teacher, student, u, x @ student.swapaxes(1, 2) / np.sqrt(DIM)


def last(model, lr):
    runs = sg.simulate(model, sg.SGD(lr), at=[STEPS / DIM], seeds=RUNS, rows=ROWS, threads=1)
    return runs.isel(alpha=0)


def test_the_softmax_keeps_each_row_s_noisy_label(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)

    def signal(u, t, rng):
        return np.eye(3)[softmax_labels(u, rng, 0.3)] - special.softmax(t, axis=1)

    def expected(shuffled):
        teacher, student, u, t = plain_passes(signal, 3, 3, 2.0, shuffled)
        labels = np.transpose(
            [softmax_labels(u[:, n], np.random.default_rng(n + 1), 0.3) for n in range(ROWS)]
        )
        logs = np.take_along_axis(special.log_softmax(t, axis=2), labels[..., None], axis=2)
        m = overlaps(student, teacher)
        return {
            "alignment": (np.trace(m, axis1=1, axis2=2) - m.sum(axis=(1, 2)) / 3) / 2,
            "train_loss": -logs.mean(axis=(1, 2)),
            "train_error": (t.argmax(axis=2) != labels).mean(axis=1).round(9),
        }

    runs = last(sg.Softmax(3, DIM, label_noise=0.3), 2.0)
    runs["train_error"] = runs.train_error.round(9)
    assert same_distribution(expected(True), runs)
    assert not same_distribution(expected(False), runs)  # rows drawn with replacement


def test_the_committee_has_the_law_of_a_plain_loop():
    teacher, student, _, _ = plain_passes(committee_signal("erf", 0.2), 1, 2, 3.0)
    expected = {"Q": overlaps(student, student), "M": overlaps(student, teacher)}
    assert same_distribution(expected, last(sg.Committee(2, 1, DIM, 0.2), 3.0))


def test_the_perceptron_has_the_law_of_a_plain_loop():
    teacher, student, u, t = plain_passes(perceptron_signal, 1, 1, 2.0)
    losses = (np.sign(u) - special.erf(t / np.sqrt(2))) ** 2 / 2
    expected = {"alignment": overlaps(student, teacher), "train_loss": losses.mean(axis=(1, 2))}
    assert same_distribution(expected, last(sg.Perceptron(DIM), 2.0))


@pytest.mark.parametrize("features", [None, 4])
def test_linear_has_the_law_of_a_plain_loop_with_batches_across_epochs(features):
    settings, at = (np.arange(1.0, 7) ** -1, np.linspace(1, -1, 6), 0.3), [4, 60]
    sgd = sg.SGD(0.1, batch=2, momentum=0.5, weight_decay=0.01, average=True)
    plain = plain_linear.runs(*settings, sgd, at, RUNS, features, ROWS)
    runs = sg.simulate(sg.Linear(*settings, features), sgd, at=at, seeds=RUNS, rows=ROWS, threads=1)
    assert same_distribution(dict(zip(("risk", "train_risk"), plain, strict=True)), runs)


def test_a_run_goes_on_with_its_rows_and_can_stop_on_them():
    model, sgd = sg.Perceptron(20), sg.SGD(1.0)
    whole = sg.simulate(model, sgd, at=[3.1, 50], seeds=3, rows=30)
    first = sg.simulate(model, sgd, at=[3.1], seeds=[2], rows=30, keep_state=True)
    xr.testing.assert_equal(
        sg.simulate(model, sgd, at=[50], start=first), whole.isel(seed=[2], alpha=[1])
    )
    with pytest.raises(sg.InputError, match="30 rows"):
        sg.simulate(model, sgd, at=[50], start=first, rows=31)
    fitted = sg.simulate(model, sgd, until=1e4, seeds=3, rows=30, stop=("train_loss", 0.05))
    assert fitted.stopped_at.notnull().all()


def test_a_checkpoint_and_a_sweep_tell_sizes_apart(tmp_path):
    model, sgd, path = sg.Perceptron(20), sg.SGD(1.0), tmp_path / "kept.npz"
    runs = sg.simulate(model, sgd, at=[5], seeds=2, rows=30, checkpoint=path)
    with pytest.raises(sg.InputError):
        sg.simulate(model, sgd, at=[5], seeds=2, rows=10, checkpoint=path)
    spec = {"model": {"kind": "perceptron", "dim": 20}, "sgd": {"lr": 1.0}}
    spec |= {"run": {"at": [5], "seeds": 2}, "grid": {"run.rows": [10, 30]}}
    swept = sg.sweep(spec, tmp_path / "grid").train_loss
    np.testing.assert_array_equal(swept.sel(rows=30), runs.train_loss)
    assert (swept.sel(rows=10) != swept.sel(rows=30)).all()


def test_the_command_shows_both_curves_and_says_why_there_is_no_theory(command):
    done = command("run", "linear", "--rows", 50, "--until", 1000, "--out", "out", "--json")
    report = json.loads(done.out)
    assert {row["quantity"] for row in report["table"]} == {"risk", "train_risk"}
    assert any("finite training set" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"rows": 0}, "rows"),
        ({"rows": 2.5}, "rows"),
        ({"rows": 10**9}, "1,000,000,000 rows"),
        ({"rows": 9, "engine": "overlaps"}, "weights"),
        ({"rows": 9, "device": "cuda"}, "cpu"),
    ],
)
def test_bad_rows_are_refused_by_name(keywords, words):
    with pytest.raises(sg.InputError, match=words):
        sg.simulate(sg.Perceptron(100), sg.SGD(1.0), 1, **keywords)
