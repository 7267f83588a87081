import numba
import numpy as np
import pandas as pd
import plain_sgd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.models.base import Course
from sgdcurves.models.committee.model import moments
from sgdcurves.models.committee.risk import risks
from sgdcurves.models.overlap_solution import placement
from sgdcurves.theory.gaussian_averages import ACTIVATIONS, i4, pair_averages
from sgdcurves.theory.overlap_flow import Point


def published_model(noise, dim=1000):
    return sg.Committee(8, 4, dim, noise, init="teacher-span")


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


@numba.njit
def averages(kind, c):
    i2, j2, _ = pair_averages(kind, c, 0, 1)
    _, slopes, curvature = pair_averages(kind, c, 0, 2)
    return (
        i2,
        c[0, 1] * curvature + c[1, 2] * slopes,
        j2,
        i4(kind, c, (0, 1, 2, 3), np.empty((4, 4))),
    )


@pytest.mark.parametrize("activation", list(plain_sgd.ACTIVATIONS))
@pytest.mark.parametrize("rank", [2, 4])
def test_averages_match_monte_carlo(activation, rank):
    rng = np.random.default_rng(rank)
    root = rng.standard_normal((4, rank)) / 2
    a, b, c, d = root @ rng.standard_normal((rank, 500_000))
    f, df = plain_sgd.ACTIVATIONS[activation]
    samples = f(a) * f(b), df(a) * b * f(c), df(a) * df(b), df(a) * df(b) * f(c) * f(d)
    exact = averages(ACTIVATIONS.index(activation), root @ root.T)
    for sample, value in zip(samples, exact, strict=True):
        assert abs(sample.mean() - value) <= 4 * sample.std() / np.sqrt(sample.size) + 1e-8


@pytest.mark.parametrize("activation", list(plain_sgd.ACTIVATIONS))
def test_averages_and_slopes_match_their_reference(reference, activation):
    table = reference("committee")
    expected = [one["value"] for one in table["averages"]["values"][activation].values()]
    found = averages(ACTIVATIONS.index(activation), np.array(table["averages"]["C"]))
    assert found == pytest.approx(expected, rel=1e-9)
    for point in table["points"]["values"]:
        q, m, wanted = np.array(point["Q"]), np.array(point["M"]), point["values"][activation]
        model = sg.Committee(
            *m.shape, 50, point["Delta"], activation, point["P"], sg.Overlaps(q, m)
        )
        overlaps, factor = model.frame.start(0)
        placed = placement(model, sg.SGD(1), Course(np.ones(1)), np.zeros(0))
        state = Point(overlaps, factor @ factor.T, np.zeros(0))
        pull, response, noise, *_ = moments(model, placed, 0.0, state, True)
        half = point["gamma"] * (pull @ overlaps.T + response @ factor @ factor.T)
        close = {"rtol": 1e-6, "atol": 2e-9}
        np.testing.assert_allclose(
            risks(model, q[None], m[None], model.frame.teacher_overlap, model.first_v[None])[0],
            wanted["risk"],
            **close,
        )
        np.testing.assert_allclose(
            half + half.T + point["gamma"] ** 2 * noise, wanted["dQ"], **close
        )
        np.testing.assert_allclose(
            point["gamma"] * pull @ model.frame.mixing, wanted["dM"], **close
        )


def test_solve_matches_the_reference_trajectories(reference):
    table = reference("committee")["trajectories"]
    start = sg.Overlaps(table["initial_state"]["Q"], table["initial_state"]["M"])
    for row in table["values"]:
        model = sg.Committee(3, 2, 500, row["Delta"], row["activation"], init=start)
        found = sg.solve(model, sg.SGD(row["gamma"]), at=row["alpha"])
        for name in "risk", "Q", "M":
            np.testing.assert_allclose(found[name], row[name], rtol=1e-6)


@pytest.fixture(scope="module")
def published(shared):
    start = np.loadtxt(shared / "published" / "veiga_start.csv", delimiter=",")
    np.testing.assert_allclose(sg.solve(published_model(0), sg.SGD(0), at=[0]).M[0], start)
    return pd.read_csv(shared / "published" / "veiga_curves.csv")


def test_the_published_odes(published):
    for (noise, terms), curve in published.query("kind == 'ode'").groupby(["noise", "terms"]):
        found = sg.solve(published_model(noise), sg.SGD(8), at=curve.t, terms=terms)
        np.testing.assert_allclose(found.risk, curve.risk, rtol=2e-3)


@pytest.mark.long
def test_the_published_runs_lie_within_the_scatter(published):
    groups = published.query("kind == 'sgd'").groupby(["delta", "noise", "dim"])
    for (delta, noise, dim), curve in groups:
        curve = curve[curve.t * dim ** (1 + delta) <= 3e6]
        model, sgd = published_model(noise, dim), sg.SGD(8 * dim**-delta)
        logs = np.log(sg.simulate(model, sgd, at=curve.t * dim**delta, seeds=8).risk.values)
        distance = (np.log(curve.risk) - logs.mean(axis=0)) / logs.std(axis=0, ddof=1)
        assert np.median(np.abs(distance)) < 2


def test_runs_near_the_ode_as_the_root_of_dim():
    dims, at, distances = [100, 1000, 10**4, 10**5], np.linspace(0, 10, 41), []
    for dim in dims:
        model, sgd = published_model(1e-3, dim), sg.SGD(8)
        gap = abs(sg.simulate(model, sgd, at=at, seeds=16) - sg.solve(model, sgd, at=at))
        largest = [gap[name].values.reshape(16, -1).max(axis=1) for name in ("Q", "M")]
        distances.append(np.maximum(*largest).mean())
    assert slope(dims, distances) == pytest.approx(-0.5, abs=0.06)


def test_in_the_perfect_region_the_late_risk_falls_with_dim():
    region, dims, risks = sg.phase(0, 0.5), [32, 64, 128], []
    for dim in dims:
        at = [region.alpha(dim, time) for time in np.linspace(1500, 2000, 51)]
        runs = sg.simulate(published_model(1e-2, dim), sg.SGD(region.lr(dim, 8)), at=at, seeds=8)
        risks.append(runs.risk.mean().item())
    assert slope(dims, risks) == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize(
    ("terms", "power", "rates"), [("learning", 1, [1e-3, 1e-2]), ("noise", 2, [1e2, 1e3])]
)
def test_the_full_ode_nears_each_of_its_parts(terms, power, rates):
    def distance(rate):
        question = published_model(1e-3), sg.SGD(8 * rate), 5 / rate**power
        gap = (sg.solve(*question, check=False) - sg.solve(*question, terms=terms)).isel(alpha=-1)
        return max(abs(gap.Q).max(), abs(gap.M).max()).item()

    expected = 1 if terms == "learning" else -1
    assert slope(rates, list(map(distance, rates))) == pytest.approx(expected, abs=0.05)


def test_solve_follows_each_seed_from_its_own_start():
    question = {"model": sg.Committee(2, 2, 10**5, 0.01), "sgd": sg.SGD(2), "at": [0, 3]}
    theory, runs = (ask(**question, seeds=[4, 0]) for ask in (sg.solve, sg.simulate))
    np.testing.assert_allclose(theory.M[:, 0], runs.M[:, 0], rtol=1e-12)
    np.testing.assert_allclose(theory.risk, runs.risk, rtol=0.03)
    np.testing.assert_array_equal(sg.solve(**question).Q, theory.Q.sel(seed=0))


def test_the_plateau():
    model = sg.Committee(4, 2, 500, 1e-3)
    law = sg.asymptote(model, sg.SGD(0.4), at=[1e6])
    assert law.valid_from < 1e6
    assert law.risk.item() == pytest.approx(
        sg.solve(model, sg.SGD(0.4), at=[1e6]).risk.item(), 0.025
    )
    with pytest.raises(sg.UnsupportedError, match="lr/students of"):
        sg.asymptote(model, sg.SGD(4), 10)


def test_a_run_that_diverges_stops_and_spares_the_others():
    model, sgd = sg.Committee(3, 2, 20, activation="square"), sg.SGD(0.55)
    with pytest.warns(UserWarning, match=r"seed \d+ by alpha = "):
        runs = sg.simulate(model, sgd, 100, seeds=16)
    survived = runs.risk[:, -1].notnull().values
    assert 0 < survived.sum() < 16
    assert runs.risk[:, 0].notnull().all()
    alone = sg.simulate(model, sgd, 100, seeds=runs.seed[survived].values)
    np.testing.assert_array_equal(alone.risk, runs.risk[survived])
    with pytest.warns(UserWarning, match="The ODE diverged by alpha"):
        theory = sg.solve(model, sg.SGD(3), at=[0.01, 100], check=False)
    assert theory.risk.notnull().values[[0, -1]].tolist() == [True, False]


@given(st.integers(1, 5), st.integers(1, 3), st.integers(3, 9), st.integers(0, 1000))
def test_any_real_overlaps_are_a_start(students, teachers, dim, seed):
    weights = np.random.default_rng(seed).integers(-2, 3, (students + teachers, dim))
    whole = weights @ weights.T / dim
    q, m, p = whole[:students, :students], whole[:students, students:], whole[students:, students:]
    if np.linalg.matrix_rank(p) == teachers:
        model = sg.Committee(students, teachers, dim, teacher_overlap=p, init=sg.Overlaps(q, m))
        start = sg.simulate(model, sg.SGD(1), at=[0], seeds=1, engine="weights").isel(
            seed=0, alpha=0
        )
        np.testing.assert_allclose(np.hstack([start.Q, start.M]), whole[:students], atol=1e-9)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sg.Overlaps([[1, 0.5], [0, 1]], [[0], [0]]), "symmetric"),
        (lambda: sg.Overlaps([[1, 2], [2, 1]], [[0], [0]]), "positive semidefinite"),
        (
            lambda: sg.Committee(1, 1, 9, init=sg.Overlaps([[1]], [[2]])),
            "not positive semidefinite",
        ),
        (lambda: sg.Committee(2, 1, 9, init=sg.Overlaps([[1]], [[0]])), "the model has 2 and 1"),
        (
            lambda: sg.Committee(3, 1, 3, init=sg.Overlaps(np.eye(3), [[0]] * 3)),
            "dim of at least 4",
        ),
        (lambda: sg.Committee(2, 2, 9, teacher_overlap=[[1]]), "2 × 2"),
        (lambda: sg.Committee(2, 2, 9, activation="gelu"), "erf, relu, square, identity"),
        (lambda: sg.solve(sg.Committee(64, 4, 99), sg.SGD(1), 1), 'limit of 48.*terms "learning"'),
    ],
)
def test_bad_input(build, cause):
    with pytest.raises(sg.InputError, match=cause):
        build()


@pytest.mark.parametrize(
    ("kappa", "delta", "name", "time", "terms"),
    [
        (0, 0.5, "perfect", 1.5, "learning"),
        (0.1 + 0.2, -0.3, "plateau", 1, "all"),
        (0, -3 / 8, "bad", 0.25, "noise"),
        (1.1, -1.6, "no-ode", None, None),
    ],
)
def test_phases(kappa, delta, name, time, terms):
    point = sg.phase(kappa, delta)
    assert (point.name, point.time_exponent, point.terms) == (name, time, terms)


@pytest.mark.parametrize("engine", ["overlaps", "weights"])
@pytest.mark.parametrize(("students", "teachers", "pace"), [(2, 2, 0), (3, 1, 0.5)])
def test_single_precision_needs_noise_and_gives_the_same_run(engine, students, teachers, pace):
    def miss(noise):
        layers = {"second_layer": np.linspace(-1, 2, students), "second_layer_lr": pace}
        model = sg.Committee(students, teachers, 20, noise, teacher_second_layer=0.7, **layers)
        single, double = (
            sg.simulate(model, sg.SGD(0.5), at=[20], seeds=2, engine=engine, skip=skip).Q
            for skip in (True, False)
        )
        return abs(single - double).max()

    assert 0 < miss(0.01) < 1e-5
    assert miss(1e-8) == 0
