import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import sgdcurves as sg
from sgdcurves.models.base import Model, Solution, Support
from sgdcurves.planning.by_theory import shortest_horizon
from sgdcurves.planning.result import Candidate, schedule_csv
from sgdcurves.schedule_text import parse_schedule
from sgdcurves.theory import ode

PLAIN, NOISY = sg.Softmax(3, 500), sg.Softmax(3, 500, label_noise=0.05)
planned = cache(sg.plan)


@pytest.mark.long
@pytest.mark.parametrize("horizon", [1e3, 1e5, 1e7, 1e9])
def test_the_simulated_plan_ends_at_about_two_over_the_horizon(horizon):
    runs = sg.simulate(PLAIN, planned(PLAIN, horizon).sgd, at=[horizon], seeds=16)
    assert 1.8 < runs.error.mean() * horizon < 2.15


@pytest.mark.parametrize(("model", "cap"), [(PLAIN, None), (NOISY, None), (PLAIN, 2.0)])
def test_a_plan_beats_tuned_rivals_and_keeps_its_cap(model, cap):
    plan = planned(model, 1e3, max_lr=cap) if cap else planned(model, 1e3)
    assert {"constant", "cosine", "linear", "averaged", "power 1/2"} < set(plan.rivals)
    assert plan.value == pytest.approx(sg.solve(model, plan.sgd, at=[1e3]).error.item(), rel=1e-6)
    for entry in plan, *plan.rivals.values():
        assert plan.value <= entry.value
        assert sg.solve(model, entry.sgd, 1e3).rate.max() <= (cap or np.inf)
    for lr in np.geomspace(1e-3, cap or 1e3, 13):
        for name, rate in {"constant": lr, "cosine": sg.schedules.cosine(lr, 1e3)}.items():
            other = sg.solve(model, sg.SGD(rate), at=[1e3]).error.item()
            assert plan.rivals[name].value < 1.001 * other


@pytest.mark.long
def test_how_many_examples_for_an_error():
    plan = sg.plan(PLAIN, target=1e-4)
    assert 0.97e-4 < plan.value <= 1e-4
    assert plan.until == pytest.approx(1.95e4, rel=0.04)
    floor = sg.asymptote(NOISY, sg.SGD(1e-6), 1).loss[0].item()
    with pytest.raises(sg.UnsupportedError, match="under the floor"):
        sg.plan(NOISY, objective="loss", target=0.97 * floor)


@given(st.floats(0.1, 1), st.sampled_from([0, 0.3]), st.floats(-0.5, 9))
def test_the_search_finds_the_horizon_even_near_a_floor(exponent, floor, log_horizon):
    def value(until):
        return floor + 2 * until**-exponent

    found, _ = shortest_horizon(value, value(10**log_horizon), (1e3, -0.7), 0.03, tries=60)
    assert found / 10**log_horizon >= 1 - 1e-6
    assert found / 10**log_horizon < 1.1 or value(found) == pytest.approx(
        value(10**log_horizon), 1e-5
    )
    assert shortest_horizon(value, 0.99 * value(1e12), (1e3, -0.7), 0.03, tries=5)[0] == 1e12


@pytest.mark.parametrize(
    "lr",
    [
        0.5,
        sg.schedules.power(1e5, 3, 1),
        sg.schedules.cosine(2, 1e4),
        sg.schedules.steps([0, 9], [3, 1]),
    ],
)
def test_an_exported_schedule_reads_back(lr, tmp_path):
    sgd, path = sg.SGD(lr, batch=4), tmp_path / "schedule.csv"
    path.write_text(schedule_csv(sgd, 1e4, sg.Softmax(3, 500).units))
    alpha = np.geomspace(1e-3, 9.9e3, 5000)
    np.testing.assert_allclose(parse_schedule(str(path))(alpha), sgd.schedule(alpha), rtol=2e-3)
    table = pd.read_csv(path)
    np.testing.assert_allclose([table.step, table.torch_lr], [table.alpha * 125, table.lr / 500])


def test_the_command_plans_verifies_and_exports(command):
    answer = json.loads(command("plan", "softmax", "--until", 300, "--verify", "--json").out)
    value = answer["table"][0]["value"]
    assert answer["verified"]["value"] == pytest.approx(value, rel=0.08)
    assert all(row["gain"] >= 1 for row in answer["table"])
    assert command("run", "softmax", "--lr", "results/schedule.csv", "--until", 300).status == 0
    assert sg.load("results/theory.nc").error[-1] == pytest.approx(value, rel=1e-3)


@pytest.mark.long
def test_a_plan_holds_at_the_models_dim():
    plan = sg.plan(model := sg.Softmax(4, 500), until=1e8)
    ends = sg.simulate(model, plan.sgd, at=[1e8], seeds=32).error.mean().item()
    assert ends < 3.3 / 1e8
    assert plan.simulated.value == pytest.approx(ends, rel=0.1)
    assert "Simulated at dim = 500" in plan.notes[-1]


def test_a_plan_for_adam_keeps_its_options():
    plan = sg.plan(sg.Softmax(3, 300), 100, optimizer=sg.Adam(1, betas=(0.5, 0.999)))
    assert plan.sgd.betas == (0.5, 0.999)
    assert plan.value < 0.9 * plan.rivals["constant"].value
    assert plan.simulated.value == pytest.approx(plan.value, rel=0.1)


@dataclass(frozen=True)
class Regression(Model):
    """Noisy least squares, whose best rate and risk are known: 1/risk grows as α does."""

    dim: int
    kind = "regression"
    support = Support({"simulate": (), "solve": ()}, ())

    def solve(self, sgd, course):
        def slope(alpha, lr, risk):
            return lr * lr * (risk + 0.1) - 2 * lr * risk

        path = ode.follow(slope, np.ones(1), sgd.schedule, course.alpha, rtol=1e-6, atol=1e-12)
        return Solution({"excess": path.states[:, 0]})


def test_a_new_model_with_solve_can_be_planned():
    plan = sg.plan(Regression(100), 100, check=False)
    # The optimal rate is risk/(risk + 0.1), which gives log(1/risk) + 0.1/risk = α + 0.1.
    best = optimize.brentq(lambda risk: 0.1 / risk - np.log(risk) - 100.1, 1e-6, 1)
    assert plan.objective == "excess"
    assert best < plan.value < 1.1 * best
    assert "averaged" not in plan.rivals
    assert sg.plan(Regression(100), target=best, check=False).until == pytest.approx(105, rel=0.1)


@pytest.mark.long
def test_a_plan_that_fails_at_a_small_dim_is_retuned():
    model = sg.Committee(1, 1, 3, activation="identity", noise_variance=0.01)
    plan = sg.plan(model, 10)
    assert plan.objective == "risk"
    assert any("chosen by simulation" in note for note in plan.notes)
    unchecked = sg.plan(model, 10, check=False).sgd
    ends = [
        sg.simulate(model, sgd, at=[10], seeds=200).risk.mean() for sgd in (plan.sgd, unchecked)
    ]
    assert ends[0] < ends[1]
    # The theory does not hold here, so none of its values is given.
    assert (plan.value, plan.stderr) == plan.simulated[1:]
    assert all(rival.stderr > 0 or rival.value == np.inf for rival in plan.rivals.values())


@pytest.mark.parametrize(
    ("ending", "keywords", "cause"),
    [(np.inf, {"until": 10}, "diverge"), (0.5, {"target": 0.05}, "ends at 0.5000")],
)
def test_a_plan_that_the_runs_refute_is_refused(monkeypatch, ending, keywords, cause):
    monkeypatch.setattr(
        "sgdcurves.planning.check._simulated", lambda _, sgd, *rest: Candidate(sgd, ending, 0.01)
    )
    with pytest.raises(sg.UnsupportedError, match=cause):
        sg.plan(Regression(100), **keywords)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"objective": "risk"}, "error"),
        ({"optimizer": sg.Adam(1, betas=(0, 0))}, "signSGD"),
        ({"optimizer": sg.Adam(1), "batch": 4}, "batch to the optimizer"),
        ({"optimizer": "adam"}, "such as Adam"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        sg.plan(PLAIN, 10, **keywords)


@pytest.mark.long
def test_the_command_plans_a_model_from_a_file(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sgdcurves as sg\n"
        "model = sg.Committee(1, 1, 100, activation='identity', noise_variance=0.1)\n"
    )
    done = command("plan", "mine.py:model", "--until", 20, "--no-check", "--batch", 2, "--json")
    answer = json.loads(done.out)
    assert (answer["objective"], answer["simulated"]) == ("risk", None)
    assert answer["table"][0]["sgd"]["batch"] == 2
    assert all(row["gain"] >= 1 for row in answer["table"])
    assert "leave --average out" in command("plan", "committee", "--average").err
