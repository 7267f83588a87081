import json
import re
from pathlib import Path

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.papers.recipe import claim, law_claims
from sgdcurves.papers.reproduce import RECIPES

# The claims that lie beyond a quick run's horizons, in the report's order.
UNDECIDED = (Path(__file__).parent / "undecided_claims.txt").read_text("utf-8")


@pytest.mark.long
def test_the_quick_reproduction(command, fashion_mnist):
    assert command("reproduce", "--quick", "--out", "out").status == 0
    claims = json.loads(Path("out/claims.json").read_text("utf-8"))
    keys = {"name", "source", "predicted", "measured", "error", "tolerance", "holds"}
    assert all(set(one) == keys for one in claims)
    named = [(f"{one['source']}: {one['name']}", one["holds"]) for one in claims]
    assert [name for name, holds in named if holds is False] == []
    assert [name for name, holds in named if holds is None] == UNDECIDED.splitlines()
    # These two are held to their tolerance, however large their standard error.
    measured = {one["name"]: one["measured"] for one in claims}
    assert measured["optimal rule: prefactor of the error"] == pytest.approx(0.88, rel=0.05)
    assert measured["k = 3: exponent of the exit time in dim"] == pytest.approx(1, abs=0.1)
    report = Path("out/report.html").read_text("utf-8")
    assert len(re.findall('src="data:image/png', report)) == report.count("src=") == len(RECIPES)
    for name in RECIPES:
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert "error" in sg.load("out/data/kuehn-fixed-rates/lr-3-runs.nc")
    assert "--overwrite" in command("reproduce", "--quick", "--out", "out").err


@pytest.mark.parametrize("name", ["kuehn-fixed-rates", "classic-compute-optimal"])
def test_one_quick_figure(command, name):
    assert command("reproduce", name, "--quick", "--out", "out").status == 0
    verdicts = [one["holds"] for one in json.loads(Path("out/claims.json").read_text("utf-8"))]
    assert True in verdicts
    assert False not in verdicts
    assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_wrong_law_fails_and_an_early_one_is_not_tested():
    model, sgd = sg.Softmax(3, 500), sg.SGD(1)

    def verdicts(until, simulated):
        runs = sg.simulate(model, simulated, until)
        found = sg.asymptote(model, sgd, until), sg.solve(model, sgd, until)
        return [one.holds for one in law_claims("", "", runs, *found, ["error"])]

    assert verdicts(1e4, sgd) == [True, True]
    assert verdicts(1e4, sg.SGD(1, average=True)) == [False, False]
    assert verdicts(10, sgd) == [None, None]


def test_a_claim_is_allowed_three_standard_errors():
    assert claim("", "", 1.0, [1.1, 1.3], 0.05).tolerance == 3 * np.std([1.1, 1.3], ddof=1) / 2**0.5
    assert claim("", "", 1.0, [1.1, 1.1], 0.05).holds is False


def test_an_unknown_figure_names_the_nearest(command):
    assert "did you mean veiga-plateau" in command("reproduce", "veiga-plato").err
