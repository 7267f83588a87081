"""The engines against a plain NumPy loop, at a dimension so small that a missing term shows."""

from functools import cache

import pytest
from plain_sgd import same_distribution, softmax_runs

import sgdcurves as sg
from sgdcurves.engines import overlaps
from sgdcurves.models.softmax import measure, sampler

ENGINES = ["overlaps", "weights"]
RUNS = 3000
plain_runs = cache(softmax_runs)


@pytest.fixture(autouse=True)
def _rough_measurements(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)  # only the overlaps are compared here


def agrees(classes, dim, steps, lr, engine):
    runs = sg.simulate(
        sg.Softmax(classes, dim), sg.SGD(lr), at=[steps / dim], seeds=RUNS, engine=engine, threads=1
    )
    return same_distribution(plain_runs(classes, dim, steps, RUNS, lr), runs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("classes", "dim", "steps", "lr"),
    [
        (3, 8, 0, 1.0),
        (3, 8, 400, 2.0),
        (2, 8, 400, 2.0),
        (4, 7, 60, sg.schedules.power(30, 1, 1)),  # no direction is left outside the overlaps
    ],
)
def test_engines_have_the_law_of_explicit_sgd(engine, classes, dim, steps, lr):
    assert agrees(classes, dim, steps, lr, engine)


def test_dim_equal_to_classes():
    assert agrees(4, 4, 100, 1.0, "auto")


def test_a_chain_with_one_degree_of_freedom_too_many_is_caught(monkeypatch):
    right = overlaps.new_chains
    monkeypatch.setattr(overlaps, "new_chains", lambda dim, *rest: right(dim + 1, *rest))
    assert not agrees(3, 8, 400, 2.0, "overlaps")


@cache
def unskipped(classes, dim, until):
    runs = sg.simulate(sg.Softmax(classes, dim), sg.SGD(1), at=[until], seeds=96, skip=False)
    return {name: runs[name].values.ravel() for name in ("alignment", "residual")}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("classes", "dim", "until"), [(3, 8, 4e4), (8, 16, 1.5e4)])
def test_skipping_changes_nothing_unless_it_is_too_tight(engine, classes, dim, until, monkeypatch):
    def skipped():
        model, seeds = sg.Softmax(classes, dim), range(1000, 1096)
        return sg.simulate(model, sg.SGD(1), at=[until], seeds=seeds, engine=engine)

    assert same_distribution(unskipped(classes, dim, until), skipped())
    monkeypatch.setattr(sampler, "MARGIN", 4.0)
    assert not same_distribution(unskipped(classes, dim, until), skipped())


def test_leaving_out_far_classes_of_many_changes_nothing(monkeypatch):
    def run(skip):
        found = sg.simulate(sg.Softmax(70, 75), sg.SGD(2), at=[1500], seeds=16, skip=skip)
        return {name: found[name].values for name in ("alignment", "residual")}

    every_class = run(False)
    assert same_distribution(every_class, run(True))
    monkeypatch.setattr(sampler, "MARGIN", 4.0)
    assert not same_distribution(every_class, run(True))
