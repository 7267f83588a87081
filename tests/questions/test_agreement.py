"""The engines against each other and `solve` against them. benchmarks/agreement.py runs more."""

import random_cases

import sgdcurves as sg


def test_every_number_that_solve_gives_agrees_with_the_runs():
    verdicts = [random_cases.verdict(*random_cases.draw(seed, quick=True)) for seed in range(10)]
    assert set(verdicts) <= {"agreed", "withheld"}
    assert verdicts.count("agreed") >= 6


def test_a_wrong_theory_is_caught(monkeypatch):
    solve = sg.solve
    monkeypatch.setattr(sg, "solve", lambda model, sgd, **rest: solve(model, sg.SGD(1.3), **rest))
    model = sg.Committee(2, 2, random_cases.DIM, init=random_cases.STARTS["generic"])
    assert random_cases.verdict(model, sg.SGD(1)).startswith("solve differs")
