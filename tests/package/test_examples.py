"""Each script in examples/ runs, ends in a picture, and shows what its text says."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sgdcurves as sg

ROOT = Path(__file__).parents[2]


def one_third_law(slope, **_):
    assert slope == pytest.approx(-1 / 3, abs=0.03)


def plateau_and_escape(escapes, **_):
    low, middle, high = escapes.values()
    assert 0.4 < (high - middle) / (middle - low) < 2.5
    assert low < high


def your_own_rule(gap, margins, **_):
    last = margins.error.isel(alpha=-1)
    stderr = last.std("seed", ddof=1).max() / last.seed.size**0.5
    assert gap < 0.1
    assert (last.mean("seed").diff("margin") < -3 * stderr).all()


def adam_against_sgd(results, **_):
    sgd, adam, decaying = (runs.isel(alpha=-1).mean("seed") for runs in results[::2])
    assert adam.alignment > sgd.alignment
    assert adam.residual > sgd.residual
    assert decaying.error < adam.error


def compute_frontier(slope, runs, models, sgd, **_):
    assert slope == pytest.approx(-0.706, abs=0.02)
    table = sg.compare(runs, sg.solve(models[1], sgd, at=runs.alpha))
    assert (abs(table.measured - table.predicted) < 4 * table.stderr).all()


def early_stopping(mean, best, **_):
    assert mean.risk[-1] > 2 * best.risk
    assert mean.train_risk[-1] < best.train_risk / 2


def embeddings_to_head(found, **_):
    assert found.error < 0.06


def log_to_forecast(fit, planned, reached, **_):
    low, high = planned.forecast_interval
    assert low < reached < high < fit.forecast


@pytest.mark.parametrize("name", sorted(script.stem for script in ROOT.glob("examples/*.py")))
def test_an_example_shows_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    found = runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    found["figure"].savefig(f"{name}.png", dpi=110)
    plt.close("all")
    globals()[name](**found)
    assert (ROOT / "docs" / "figures" / f"{name}.png").exists()
