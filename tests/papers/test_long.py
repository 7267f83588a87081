"""The long reproduction and the shared queue, on tiny figures."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.papers import recipe, reproduce, veiga
from sgdcurves.papers.recipe import Lab, Page, data_of, horizon, law_claims

MODEL, LONG = sg.Perceptron(200), ["reproduce", "--long", "--threads", "1", "--overwrite"]


def figure_of(*rates):
    def figure(lab):
        settings = {f"lr {lr}": (MODEL, sg.SGD(lr)) for lr in rates}
        found = lab.curves(settings, 10, 4, ["error"])
        claims = [one for name in found for one in law_claims(name, "", *found[name], ["error"])]
        return Page("", None, data_of(found), claims)

    return figure


def verdicts():
    return [one["holds"] for one in json.loads(Path("results/claims.json").read_text("utf-8"))]


@pytest.fixture
def simulated(monkeypatch):
    """The rate and the horizon of each job that is run."""
    calls, simulate = [], sg.simulate

    def spy(**job):
        calls.append((job["sgd"].lr, job["until"]))
        return simulate(**job)

    monkeypatch.setattr(sg, "simulate", spy)
    monkeypatch.setattr(sg, "asymptote", cache(sg.asymptote))
    monkeypatch.setattr(sg, "solve", cache(sg.solve))
    monkeypatch.setattr(recipe, "LONGEST", 1e5)
    monkeypatch.setattr(reproduce, "RECIPES", {"one": figure_of(0.1, 1), "two": figure_of(0.3, 1)})
    return calls


def test_the_horizon_is_the_first_that_tests_every_claim_that_can_be():
    def tested(sgd, until):
        law, theory = far[0], sg.solve(MODEL, sgd, until)
        return sum(one.holds is not None for one in law_claims("", "", theory, law, theory))

    # Under the second, some claims are out of reach.
    for sgd in sg.SGD(0.5), sg.SGD(sg.schedules.power(2, 200, 0.9)):
        far = sg.asymptote(MODEL, sgd, 1e6), sg.solve(MODEL, sgd, 1e6)
        end = horizon(*far, 10, recipe.QUANTITIES)
        assert tested(sgd, end / 10**0.1) < tested(sgd, end) == tested(sgd, 1e6)
        assert horizon(*far, 1e6, recipe.QUANTITIES) == 1e6
    assert tested(sgd, 1e6) < 8


def test_longer_runs_go_cheapest_first_and_each_report_is_true(command, simulated):
    assert command("reproduce", "--threads", "1").status == 0
    assert verdicts() == [None] * 8
    assert sorted(simulated) == [(0.1, 10), (0.3, 10), (1, 10)]  # the two figures share a run
    simulated.clear()
    for section in reproduce.reproduce(["one", "two"], "long", None, Path("results"), threads=1):
        assert all(one.holds is not False for one in section.claims)
        waiting = section.caption.count("(unfinished)")
        assert [one.holds for one in section.claims].count(None) == 2 * waiting
        report = Path("results/report.html").read_text("utf-8")
        assert ("Unfinished longer runs" in report) == (None in verdicts())
        assert ("still to come" in report) == (len(verdicts()) < 8)
    assert [lr for lr, _ in simulated] == [1, 0.3, 0.1]
    assert sg.load("results/data/one/lr-0.1-runs.nc").alpha[-1] == simulated[-1][1]
    assert "8 hold, 0 fail, 0 not tested. Open" in command(*LONG).out
    assert len(simulated) == 3
    assert not list(Path("results").rglob("*.npz"))


KILLED = """
import os, runpy, sys
from sgdcurves.cli.main import main
from sgdcurves.papers import reproduce
reproduce.RECIPES = {"slow": runpy.run_path(sys.argv.pop(1))["slow"]}
from sgdcurves.questions import checkpoint
write, checkpoint._LEAST_SECONDS = checkpoint.write_atomically, 0
checkpoint.write_atomically = lambda *given: (write(*given), os._exit(9))  # as a kill would
main()
"""
SLOW = {"model": MODEL, "sgd": sg.SGD(1), "at": [10, 1e5], "seeds": 2}


def slow(lab):
    done = lab.longer({"slow": SLOW})
    return Page("", None, done, [recipe.claim("", "", 1, [1], 0, bool(done))])


def test_a_killed_long_run_goes_on_from_its_checkpoint(command, monkeypatch):
    assert subprocess.call([sys.executable, "-c", KILLED, __file__, *LONG]) == 9
    assert verdicts() == [None]
    assert "(unfinished)" in Path("results/report.html").read_text("utf-8")
    whole = sg.simulate(**SLOW, threads=1)
    monkeypatch.setattr(reproduce, "RECIPES", {"slow": slow})
    monkeypatch.setattr(OverlapEngine, "first_state", lambda *_: 1 / 0)  # no run begins again
    assert command(*LONG).status == 0
    assert verdicts() == [True]
    xr.testing.assert_equal(sg.load("results/data/slow/slow.nc"), whole)


def test_a_slope_takes_longer_runs_only_when_it_has_them_all():
    def longer(jobs):
        return {name: job for name, job in jobs.items() if name != "delta 0.5 noise 0.0001 dim 30"}

    def ends(lab):
        """The jobs stand in for their runs."""
        return {
            key: {dim: round(job["at"][-1] / dim ** key[0]) for dim, job in jobs.items()}
            for key, jobs in veiga._series(lab).items()
        }

    plain, long = ends(Lab(False, None, dict)), ends(Lab(False, None, dict, longer=longer))
    assert plain[0.5, 1e-3] == dict.fromkeys([30, 100, 300], 1e4)
    assert long.pop((0.5, 1e-3)) == dict.fromkeys([30, 100, 300, 1000], 2e4)
    assert long.pop((0.25, 1e-4)) == dict.fromkeys([30, 100, 300], 2e4)
    assert long.items() <= plain.items()


def test_a_failed_run_is_raised(command, simulated, monkeypatch):
    job = {"model": MODEL, "sgd": sg.SGD(1), "until": 1, "seeds": 1, "stop": ("nothing", 1)}
    monkeypatch.setitem(reproduce.RECIPES, "one", lambda lab: lab.simulate({"": job}))
    done = command("reproduce", "one")
    assert (done.status, "nothing" in done.err) == (2, True)


def test_quick_and_long_exclude_each_other(command):
    assert "give one of them" in command("reproduce", "--quick", "--long").err
