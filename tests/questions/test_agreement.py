"""The engines against each other and `solve` against them. benchmarks/agreement.py runs more."""

import pytest
import random_cases

import sgdcurves as sg


@pytest.mark.parametrize("seed", range(8))
def test_answers_agree_or_there_is_a_warning(seed):
    assert random_cases.verdict(*random_cases.draw(seed, quick=True)) in ("agreed", "warned")


def test_a_wrong_theory_is_caught(monkeypatch):
    solve = sg.solve
    monkeypatch.setattr(sg, "solve", lambda model, sgd, **rest: solve(model, sg.SGD(1.3), **rest))
    model = sg.Committee(2, 2, random_cases.DIM, init=random_cases.STARTS["generic"])
    assert random_cases.verdict(model, sg.SGD(1)).startswith("solve differs")
