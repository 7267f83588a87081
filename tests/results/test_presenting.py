"""Labels, comparisons and files tell the truth about what was run."""

import json

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.questions.experiment import summary_rows
from sgdcurves.results.labels import describe


@pytest.fixture(scope="module")
def runs():
    return sg.simulate(sg.Perceptron(20), sg.SGD(1), at=[1, 2], seeds=3, keep_state=True)


def test_rules_that_differ_only_in_what_they_close_over_are_told_apart(runs):
    def rule(gain, table=(1, 2)):
        def signal(u, t, noise, out):
            out[0] = gain * table[0] * (u[0] - t[0])

        return runs.assign_attrs(model=json.dumps(sg.Custom(signal, 1, 1, 20).settings()))

    rules = rule(0.5), rule(2.0), rule(2.0, (3, 4))
    assert describe(rules[:2])[1] == ["gain = 0.5", "gain = 2"]
    assert describe(rules[1:])[1] == ["rule #1", "rule #2"]
    assert "fingerprint" not in describe(rules[:1])[0]
    lines = sg.plot(*rules, quantities="error").axes[0].lines
    assert len({line.get_color() for line in lines}) == 3


def test_a_legend_names_the_optimiser_and_the_defaults_beside_other_values(runs):
    def labels(*pairs):
        recorded = [[json.dumps(part.settings()) for part in pair] for pair in pairs]
        return describe([runs.assign_attrs(model=m, sgd=s) for m, s in recorded])

    plain, hinge = sg.Softmax(3, 20), sg.Softmax(3, 20, criterion="hinge")
    assert labels((plain, sg.Adam(1)))[0] == "softmax, classes = 3, dim = 20, adam, lr = 1"
    assert labels((plain, sg.SGD(1)), (hinge, sg.Adam(1)))[1] == [
        "criterion = cross-entropy, sgd",
        "criterion = hinge, adam",
    ]
    assert len(set(labels((plain, sg.SGD(1)), (plain, sg.SGD(1.00001)))[1])) == 2


def test_runs_are_set_against_the_theory_of_their_own_starts():
    model, sgd, at = sg.Committee(2, 2, 50), sg.SGD(1), [0, 1]
    runs = sg.simulate(model, sgd, at=at, seeds=[2, 5])
    with pytest.warns(UserWarning, match="give solve the seeds of the runs"):
        sg.compare(runs, sg.solve(model, sgd, at=at))
    theory = sg.solve(model, sgd, at=at, seeds=[0, 2, 5])
    assert abs(sg.compare(runs, theory).deviation.sel(alpha=0).item()) < 1e-9
    assert abs(summary_rows(runs, {"theory": theory})[0]["theory_deviation"]) < 1e-9
    runs.risk[1, 0] = np.nan  # as if that seed had diverged
    assert np.isnan(summary_rows(runs, {"theory": theory})[0]["theory_deviation"])


def test_a_comparison_has_no_mean_of_the_slowest_runs():
    model, sgd = sg.Perceptron(20), sg.SGD(1)
    runs = sg.simulate(model, sgd, 100, stop=("error", 0.2))
    measured = sg.compare(runs, sg.solve(model, sgd, 100)).measured.sel(quantity="error")
    assert measured.notnull().values.tolist() == runs.error.notnull().all("seed").values.tolist()
    assert runs.error.notnull().any("seed").sum() > measured.notnull().sum()


def test_a_stacked_result_is_saved_and_comes_back_stacked(runs, tmp_path):
    stacked = runs[["error", "loss"]].stack(point=["seed", "alpha"])
    sg.save(stacked, tmp_path / "stacked.nc")
    xr.testing.assert_identical(sg.load(tmp_path / "stacked.nc"), stacked)
    sg.save(stacked, tmp_path / "stacked.csv")
    lines = (tmp_path / "stacked.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("seed,alpha,error,loss", 7)


@pytest.mark.parametrize(
    ("limits", "labels"),
    [
        ((0.5, 2e3), ["10⁰", "10¹", "10²", "10³"]),
        ((0.15, 2.1), ["0.2", "0.5", "1", "2"]),
        ((1.5e-7, 2e-6), ["2×10⁻⁷", "5×10⁻⁷", "10⁻⁶", "2×10⁻⁶"]),
        ((0.011, 0.6), ["0.02", "0.05", "0.1", "0.2", "0.5"]),
        ((0.21, 0.29), ["0.22", "0.24", "0.26", "0.28"]),
    ],
)
def test_ticks_follow_the_limits(runs, limits, labels):
    (ax,) = sg.plot(runs, quantities="error").axes
    ax.set_ylim(limits)
    shown = zip(ax.get_yticks(), ax.get_yticklabels(), strict=True)
    assert [text.get_text() for y, text in shown if limits[0] <= y <= 1.001 * limits[1]] == labels


@pytest.mark.parametrize(("lr", "count"), [(sg.schedules.power(1, 10, 0.5), 2), (0.1, 1)])
def test_slopes_are_labelled_past_the_longest_curve(lr, count):
    model = sg.Softmax(3, 100)
    laws = sg.asymptote(model, sg.SGD(1), 1e3), sg.asymptote(model, sg.SGD(lr), 1e5)
    labels = sg.plot(*laws, quantities=["error"]).axes[0].texts
    assert [label.xy[0] for label in labels if "slope" in label.get_text()] == [1e5] * count
