"""The shells: exact where they merge equal variances, and within their bound elsewhere."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from plain_models import committee_rule, plain_runs, sgd_step
from plain_sgd import ACTIVATIONS, same_distribution, softmax_runs

import sgdcurves as sg
from sgdcurves.engines import shells
from sgdcurves.kernels.rule import Rule, every_example, signal
from sgdcurves.models.base import ALL_OPTIONS, Learner, Model, Placed, Support
from sgdcurves.models.softmax import measure
from sgdcurves.theory.spectrum import most_shells, shells_of
from sgdcurves.units import Units

RUNS, STEPS = 600, 60
MIX = {"batch": 2, "momentum": 0.5, "weight_decay": 0.2, "average": True}
# Two single modes, two shells and an empty mode, in no order.
LEVELS = np.random.default_rng(0).permutation(np.repeat([3, 2, 1, 0.3, 0], [1, 1, 23, 24, 1]))
DIM, POWER = LEVELS.size, sg.Softmax(3, 5000, spectrum=sg.power_spectrum(5000, 1))


@pytest.fixture(autouse=True)
def _rough_measurements(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here
    monkeypatch.setattr(measure, "_DRAWS_PER_ROUND", 64)


def on_shells(model, sgd, steps=STEPS):
    at = [steps * sgd.batch / model.dim]
    return sg.simulate(model, sgd, at=at, seeds=RUNS, engine="shells", threads=1)


def test_the_softmax_has_the_law_of_explicit_sgd_and_a_wrong_length_is_caught(monkeypatch):
    model, plain = (
        sg.Softmax(3, DIM, spectrum=LEVELS),
        softmax_runs(3, DIM, 300, RUNS, 30, spectrum=LEVELS),
    )
    runs = on_shells(model, sg.SGD(30), 300)
    assert same_distribution(plain, runs)
    assert "merged" not in runs.attrs.get("notes", "")
    right = shells.new_shells
    monkeypatch.setattr(shells, "new_shells", lambda *given: right(*given[:3], given[3] + 3))
    assert not same_distribution(plain, on_shells(model, sg.SGD(30), 300))


def test_a_committee_with_every_option_has_the_law_of_explicit_sgd():
    rule, step = committee_rule(*ACTIVATIONS["erf"], [1, -0.7]), sgd_step(0.5, 0.2)
    options = {"batch": 2, "average": True, "scalars": [0.5, -1], "scalar_rate": 0.5}
    plain = plain_runs(rule, (2, 2, DIM), STEPS, RUNS, 4, step, spectrum=LEVELS, **options)
    layers = {"second_layer": [0.5, -1], "teacher_second_layer": [1, -0.7], "second_layer_lr": 0.5}
    model = sg.Committee(2, 2, DIM, spectrum=LEVELS, **layers)
    assert same_distribution(plain, on_shells(model, sg.SGD(4, **MIX)))


def test_twins_stay_twins():
    twins = sg.Overlaps(np.ones((2, 2)), np.zeros((2, 2)))
    model = sg.Committee(2, 2, DIM, init=twins, spectrum=LEVELS)
    q = sg.simulate(model, sg.SGD(1), at=[2000], seeds=2, engine="shells").Q.values
    np.testing.assert_allclose(q[..., 0, 1], q[..., 0, 0], rtol=1e-12)


@signal
def residual(settings, u, teachers, t, students, g, context):
    g[0] = settings[0] * u[0] - t[0]


class RegressionLearner(Learner):
    """From zero towards a teacher of ones, in PyTorch's units. Odd seeds lack the last modes."""

    teachers = students = 1
    units = Units(1, 1)

    def __init__(self, variances, sgd):
        self.variances, self.dim, self.sgd = variances, variances.size, sgd

    def of_seed(self, seed):
        return RegressionLearner(
            self.variances * (np.arange(self.dim) < (900 if seed % 2 else 1e9)), self.sgd
        )

    def placed(self, seed, state=None):
        return Placed(np.zeros((1, self.dim)), np.full((1, self.dim), self.dim**-0.5))

    def rule(self, seed):
        return Rule(residual, every_example(), np.array([self.variances.sum() ** 0.5]))

    def measure(self, seed, state, scalars):
        along = state.overlaps.item() - self.variances.sum() ** 0.5
        return {"risk": along**2 + np.square(state.factor).sum()}


@dataclass(frozen=True)
class Regression(Model):
    dim: int
    beta: float

    kind = "regression"
    support = Support({"simulate": ALL_OPTIONS})
    units = Units(1, 1)

    def learner(self, sgd, skip):
        return RegressionLearner(sg.power_spectrum(self.dim, self.beta, 1), sgd)


def mean_risks(variances, rates, lr, steps):
    """The exact mean risk of that regression after each step, if mode i learns at rates[i]."""
    parts, risks, size = variances.copy(), [], lr * rates
    for _ in range(steps):
        parts = parts * (1 - 2 * size + 2 * size**2) + size**2 * parts.sum()
        risks.append(parts.sum())
    return np.array(risks)


def merged(variances, ratio):
    rates = variances.copy()
    for modes in shells_of(variances, ratio, 9)[1]:
        rates[modes] = variances[modes].mean()
    return rates


@pytest.mark.parametrize("beta", [0.7, 1.5])
def test_the_error_of_merging_falls_as_the_square_of_the_width(beta):
    variances = sg.power_spectrum(10_000, beta, 1)
    lr = 0.5 / variances.sum()
    exact = mean_risks(variances, variances, lr, 3000)
    wide, middle, ours = (
        np.abs(mean_risks(variances, merged(variances, ratio), lr, 3000) / exact - 1).max()
        for ratio in (shells.RATIO**4, shells.RATIO**2, shells.RATIO)
    )
    assert 0 < ours < min(1e-3, middle / 3)
    assert middle < wide / 3


def test_the_engine_has_the_mean_of_its_merged_spectrum_and_no_other_error(monkeypatch):
    model, variances = Regression(4000, 0.7), sg.power_spectrum(4000, 0.7, 1)
    lr = 0.5 / variances.sum()

    def scores(*all_rates):
        runs = sg.simulate(model, sg.SGD(lr), at=[2000], seeds=range(0, 400, 2), engine="shells")
        error = runs.risk.std() / np.sqrt(runs.risk.size)
        exact = (mean_risks(variances, rates, lr, 2000)[-1] for rates in all_rates)
        return [abs((runs.risk.mean() - risk) / error).item() for risk in exact]

    assert scores(variances)[0] < 4
    monkeypatch.setattr(shells, "RATIO", 8.0)
    of_exact, of_merged = scores(variances, merged(variances, 8.0))
    assert of_merged < 4 < of_exact


def test_seeds_with_spectra_of_their_own_go_on_from_one_result():
    both, keywords = (Regression(4000, 1), sg.SGD(0.05)), {"engine": "shells", "keep_state": True}
    whole = sg.simulate(*both, at=[0, 100, 300], seeds=2, **keywords)
    first = sg.simulate(*both, at=[0, 100], seeds=2, **keywords)
    xr.testing.assert_equal(
        sg.simulate(*both, at=[300], start=first, **keywords), whole.sel(alpha=[300])
    )
    sums = [sg.power_spectrum(modes, 1, 1).sum() for modes in (4000, 900)]
    np.testing.assert_allclose(whole.risk[:, 0], sums)


@pytest.mark.parametrize("seed", range(20))
def test_every_mode_with_a_variance_is_in_one_place(seed):
    rng = np.random.default_rng(seed)
    levels = np.exp(rng.uniform(-rng.choice([1, 10, 200]), 5, rng.choice([1, 5, 70, 3000])))
    spectrum = rng.choice(levels, 5000) * (rng.random(5000) < 0.9)
    single, groups = shells_of(spectrum, 1.1, 9)
    np.testing.assert_array_equal(np.sort(np.concatenate([single, *groups])), spectrum.nonzero()[0])
    assert single.size + 9 * len(groups) <= 9 * most_shells(1.1)
    for own in (spectrum[modes] for modes in groups):
        assert own.size >= 9
        assert own.max() <= max(1.1 * own.min(), 1.1e-20 * spectrum.max())


def test_auto_takes_shells_where_they_are_cheaper_and_allowed():
    def run(model=POWER, **keywords):
        return sg.simulate(model, sg.SGD(1), at=[0, 0.01], seeds=1, **keywords)

    usual, exact, kept = run(), run(skip=False), run(keep_state=True)
    assert [one.attrs["engine"] for one in (usual, exact, kept)] == ["shells", "weights", "weights"]
    assert "within a factor of 1.1" in usual.attrs["notes"]
    for name in "alignment", "residual":  # a seed has the same teachers and start on both
        np.testing.assert_allclose(usual[name][:, 0], exact[name][:, 0], rtol=1e-9)
    steps = sg.Softmax(3, 5000, spectrum=np.repeat([1, 0.99], 2500))
    assert run(steps, skip=False).attrs["engine"] == "shells"
    assert run(sg.Softmax(3, 20, spectrum=sg.power_spectrum(20, 1))).attrs["engine"] == "weights"


def test_a_checkpoint_on_weights_goes_on_under_auto(tmp_path):
    keywords = {"at": [0.01], "seeds": 2, "checkpoint": tmp_path / "kept"}
    first = sg.simulate(POWER, sg.SGD(1), engine="weights", **keywords)
    again = sg.simulate(POWER, sg.SGD(1), **keywords)
    xr.testing.assert_equal(again, first)
    assert again.attrs["engine"] == "weights"
    with pytest.raises(sg.InputError, match="other settings"):
        sg.simulate(POWER, sg.SGD(2), **keywords)


@pytest.mark.parametrize(
    ("model", "sgd", "cause"),
    [
        (sg.Softmax(3, 50), sg.SGD(1), "inputs with a spectrum; use engine auto"),
        (POWER, sg.Adam(0.1), "each coordinate by itself; use engine auto"),
        (POWER, sg.SGD(1, spherical=True), "no one sphere"),
    ],
)
def test_what_shells_cannot_run_is_refused(model, sgd, cause):
    with pytest.raises(sg.UnsupportedError, match=cause):
        sg.simulate(model, sgd, 1, engine="shells")
