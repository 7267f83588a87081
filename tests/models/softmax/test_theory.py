import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves import schedules

MODEL = sg.Softmax(3, 500)
PULSE = schedules.steps([0, 5000, 5100], [0.1, 1.1, 0.1])


def worst_deviation(measured, predicted, names=("error", "loss", "alignment")):
    return float(abs(sg.compare(measured, predicted).deviation.sel(quantity=list(names))).max())


def test_solve_matches_the_reference_trajectories(reference):
    names = {"alignment": "D", "residual": "Delta", "error": "error", "loss": "loss"}
    for row in reference("trajectory")["values"]:
        lr = schedules.power(row["eta0"], row["alpha0"], row["gamma"])
        found = sg.solve(sg.Softmax(row["K"], 500), sg.SGD(lr), at=row["alpha"])
        for ours, theirs in names.items():
            np.testing.assert_allclose(found[ours], row[theirs], rtol=1e-5)


@pytest.mark.parametrize("lr", [1.0, *(schedules.power(2, 200, gamma) for gamma in (0, 0.5, 1))])
def test_runs_lie_on_the_theory(lr):
    runs = sg.simulate(MODEL, sg.SGD(lr), 1e5, seeds=8).sel(alpha=slice(10, None))
    assert worst_deviation(runs, sg.solve(MODEL, sg.SGD(lr), 1e5)) < 0.05
    assert (runs.error_stderr < 0.01 * runs.error).all()
    assert (runs.loss_stderr < 0.01 * runs.loss).all()


def test_runs_in_a_million_dimensions_lie_on_the_theory():
    model, sgd = sg.Softmax(3, 10**6), sg.SGD(1.0)
    runs = sg.simulate(model, sgd, 10, seeds=8)
    assert (
        worst_deviation(runs, sg.solve(model, sgd, 10), ["error", "loss", "alignment", "residual"])
        < 0.05
    )


@pytest.mark.parametrize("classes", [2, 20, 100])
def test_other_class_counts_lie_on_the_theory(classes):
    model, sgd, at = sg.Softmax(classes, 200), sg.SGD(1.0), [10, 100, 500]
    runs = sg.simulate(model, sgd, at=at, seeds=16 if classes == 2 else 2)
    assert worst_deviation(runs, sg.solve(model, sgd, at=at)) < 0.05


@pytest.mark.long
@pytest.mark.parametrize("engine", ["overlaps", "weights"])
def test_theory_and_simulation_feel_a_short_pulse(engine):
    sgd, at = sg.SGD(PULSE), [4999, 5100, 1e4]
    theory = sg.solve(MODEL, sgd, at=at)
    assert theory.residual[1] > 10 * theory.residual[0]
    assert worst_deviation(sg.simulate(MODEL, sgd, at=at, seeds=4, engine=engine), theory) < 0.05
    unwatched = sg.solve(MODEL, sgd, at=[1e4]).alignment.item()
    assert unwatched == pytest.approx(theory.alignment[-1].item(), rel=1e-6)
    assert unwatched > 1.02 * sg.solve(MODEL, sg.SGD(0.1), at=[1e4]).alignment.item()


@pytest.mark.parametrize(
    "lr",
    [schedules.linear(2, 200), schedules.cosine(2, 200), schedules.table([0, 30, 99], [0, 3, 0.2])],
)
def test_runs_follow_every_shape_of_schedule(lr):
    at = [10, 100, 180, 300]
    runs = sg.simulate(MODEL, sg.SGD(lr), at=at, seeds=8)
    assert worst_deviation(runs, sg.solve(MODEL, sg.SGD(lr), at=at)) < 0.05


@pytest.mark.parametrize(
    ("lr", "ratios"),
    [
        (1.0, {"alignment": 1.0012, "error": 0.9988, "loss": 1.0001}),
        (schedules.power(2, 200, 0), {"error": 0.9988}),
        (schedules.power(2, 200, 0.5), {"alignment": 1.008, "residual": 1.012, "error": 0.997}),
    ],
)
def test_the_laws_have_the_right_prefactors(lr, ratios):
    exact, law = (ask(MODEL, sg.SGD(lr), at=[1e6]) for ask in (sg.solve, sg.asymptote))
    for name, ratio in ratios.items():
        assert (exact[name] / law[name]).item() == pytest.approx(ratio, abs=6e-4)


@pytest.mark.parametrize(
    ("lr", "earlier"), [(1.0, 0.85), (schedules.power(2, 200, 0.5), 0.85), (PULSE, 0.95)]
)
def test_a_law_says_when_it_begins_to_hold(lr, earlier):
    sgd = sg.SGD(lr)
    start = sg.asymptote(MODEL, sgd, 1).valid_from
    at = start * np.array([earlier, 1, 3, 100])
    gaps = abs(sg.compare(sg.asymptote(MODEL, sgd, at=at), sg.solve(MODEL, sgd, at=at)).deviation)
    assert (gaps.max("quantity") < 0.05).values.tolist() == [False, True, True, True]


def test_a_long_table_has_the_law_of_the_line_that_it_samples():
    alpha = np.linspace(0, 1e4, 300)
    short, long = schedules.table([0, 1e4], [3, 0.5]), schedules.table(alpha, 3 - 2.5e-4 * alpha)
    laws = [sg.asymptote(MODEL, sg.SGD(lr), 1e5) for lr in (short, long)]
    assert abs(sg.compare(*laws).deviation).max() < 1e-4


def test_exponents_and_the_borderline():
    law = sg.asymptote(MODEL, sg.SGD(schedules.power(2, 200, 0.5)), at=[1e11, 1e12])
    for name, exponent in {"error": -5 / 12, "loss": -1 / 6, "residual": -0.5}.items():
        assert law[name].exponent == pytest.approx(exponent)
        assert np.log10(law[name][1] / law[name][0]) == pytest.approx(exponent, abs=1e-4)
    borderline = sg.asymptote(MODEL, sg.SGD(schedules.power(2, 200, 1)), 1e6)
    assert "borderline" in borderline.notes
    assert "exponent" not in borderline.error.attrs


@pytest.mark.parametrize(
    "lr", [0, schedules.power(1, 10, 1.5), schedules.linear(1, 10), schedules.cosine(1, 1e9)]
)
def test_no_law_applies_where_learning_stops(lr):
    with pytest.raises(sg.UnsupportedError, match="no late-time law applies"):
        sg.asymptote(MODEL, sg.SGD(lr), 100)


@pytest.mark.parametrize("lr", [1e-6, 1e6])
@pytest.mark.parametrize("classes", [2, 1000])
def test_extreme_settings_end_on_the_law(classes, lr):
    model, sgd = sg.Softmax(classes, 1000), sg.SGD(lr)
    exact = sg.solve(model, sgd, at=[0, 1e12])
    assert exact.error[0] == pytest.approx(1 - 1 / classes)
    law = sg.asymptote(model, sgd, at=[1e12])
    assert exact.error[1].item() == pytest.approx(law.error.item(), rel=0.05)


def test_the_theory_goes_on_from_a_random_start_whose_alignment_is_negative():
    model, sgd = sg.Softmax(3, 500), sg.SGD(1)
    start = sg.simulate(model, sgd, at=[0], seeds=6)
    assert start.alignment.min() < 0
    assert (sg.solve(model, sgd, at=[1], start=start).alignment > 0).all()
