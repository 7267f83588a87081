"""The flags of the later options, a user's own files, and runs that go on."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.cli.main import new_app
from sgdcurves.questions import experiment
from sgdcurves.questions.flags import flag_of
from sgdcurves.questions.specs import keywords_of
from sgdcurves.schedule_text import parse_schedule

RULES = """
import sgdcurves as sg

def signal(u, t, noise, out, context):
    label = 1.0 - 2.0 * context.cluster
    out[0] = context.params.gain * (label - t[0] - context.scalars[0])
    context.scalar_out[0] = out[0]

def overlap(Q, M, P):
    return M[0, 0]

def both(Q, M, P):
    return [Q[0, 0], M[0, 0]]

clusters = sg.Mixture([[1.0], [-1.0]], [0.3, 0.7])
model = sg.Custom(
    signal, 1, 1, 50, params={"gain": 1}, scalars=[0], inputs=clusters,
    metrics={"overlap": overlap, "both": both},
)
"""


@pytest.fixture
def run(command, monkeypatch):
    """`sgdcurves run` without its figure, as JSON."""
    monkeypatch.setattr(experiment.RunFolder, "draw", lambda *results: None)

    def run(line):
        done = command("run", *line.split(), "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run


@pytest.mark.parametrize("kind", ["softmax", "perceptron", "committee", "custom", "features"])
def test_every_keyword_is_a_flag(kind):
    known = {
        name for one in new_app()["run"][kind].assemble_argument_collection() for name in one.names
    }
    keywords = {*keywords_of(registry.MODELS[kind]), *keywords_of(sg.simulate)}
    keywords |= {one.name for kind in (sg.SGD, sg.Adam) for one in fields(kind)}
    assert not set(map(flag_of, keywords - {"model", "sgd", "progress", "checkpoint"})) - known


def test_the_flags_give_the_library_s_runs(run):
    run(
        "softmax --dim 20 --criterion squared --label-smoothing 0.1 --init zero --at 1,2 "
        "--optimizer adam --betas 0,0 --eps 1e-6 --lr 0.5*warmup:cosine:2,5,1"
    )
    model = sg.Softmax(3, 20, criterion="squared", label_smoothing=0.1, init="zero")
    adam = sg.Adam(sg.schedules.warmup(sg.schedules.cosine(1, 5), 1), (0, 0), 1e-6)
    expected = sg.simulate(model, adam, at=[1, 2])
    xr.testing.assert_identical(sg.load("results/simulation.nc"), expected)
    assert not Path("results/theory.nc").exists()  # signSGD has none


def test_a_second_layer_is_saved_and_drawn(run):
    flags = "--students 2 --teachers 2 --dim 20 --second-layer -1,0.5 --second-layer-lr 1"
    run(f"committee {flags} --teacher-second-layer 1 --spherical --at 0,1 --seeds 2")
    runs = sg.load("results/simulation.nc")
    assert (
        pd.read_csv("results/simulation.csv").v_0.tolist() == runs.v[..., 0].values.ravel().tolist()
    )
    drawn = next(ax for ax in sg.plot(runs).axes if ax.get_ylabel() == "second layer v")
    assert [line.get_ydata()[0] for line in drawn.lines] == runs.v[0, 1].values.tolist()


@given(st.floats(0, 10), st.floats(0, 10), st.floats(1e-3, 1e3))
def test_a_typed_multiple_of_a_warm_up(factor, lr, until):
    expected = factor * sg.schedules.warmup(sg.schedules.steps([0, 5], [lr, 1]), until)
    assert parse_schedule(f"{factor!r} * warmup:steps:0={lr!r},5=1,{until!r}") == expected


def test_a_drop_in_the_rate_is_measured_where_it_happens(run):
    run("perceptron --dim 20 --lr steps:0=1,7=0.1 --until 20 --seeds 1")
    times = [
        sg.load(f"results/{name}.nc").alpha.values.tolist() for name in ("simulation", "theory")
    ]
    assert {7, 7.007} < set(times[0])
    assert times[0] == times[1]
    assert len(run("perceptron --dim 20 --lr steps:0=1,7=0.1 --at 20 --out own")["table"]) == 4


def test_a_run_goes_on_from_another_s_folder(run):
    flags = "perceptron --dim 20 --momentum 0.5 --engine weights"
    run(f"{flags} --at 1 --seeds 4,9 --keep-state --out first")
    run(f"{flags} --at 2 --start first --out second")
    whole = sg.simulate(
        sg.Perceptron(20), sg.SGD(1, momentum=0.5), at=[1, 2], seeds=[4, 9], engine="weights"
    )
    np.testing.assert_array_equal(sg.load("second/simulation.nc").error[:, 0], whole.error[:, 1])
    table = pd.read_csv("first/simulation.csv")
    assert len(table) == 2
    assert not [name for name in table if name.startswith(("state", "weights", "coordinate"))]


def test_a_table_has_the_stops_and_no_mean_of_the_slowest_runs(run):
    table = run("perceptron --dim 20 --until 100 --stop error=0.2")["table"]
    stops = sg.load("results/simulation.nc").stopped_at.values
    assert (table[-1]["quantity"], table[-1]["measured"]) == ("stopped_at", stops.mean())
    assert max(row["alpha"] for row in table[:-1]) <= stops.min() < 0.9 * stops.max()


def test_a_user_s_model_by_its_name_or_from_its_parts(run):
    Path("rules.py").write_text(RULES)
    answer = run("rules.py:model --params gain=0.5 --dim 30 --at 1,2")
    assert (answer["model"]["params"], answer["model"]["dim"]) == ({"gain": 0.5}, 30)
    assert {row["quantity"] for row in answer["table"]} == {"overlap"}
    run(
        "custom rules.py:signal --students 1 --teachers 1 --dim 30 --params gain=0.5 --scalars 0 "
        "--inputs mixture,means=1;-1,shares=0.3,0.7 --at 1,2 --out parts "
        "--metrics overlap=rules.py:overlap both=rules.py:both"
    )
    runs = sg.load("results/simulation.nc")
    xr.testing.assert_identical(runs, sg.load("parts/simulation.nc"))
    assert {"theta_0", "both_0", "both_1"} < set(pd.read_csv("parts/simulation.csv"))
    assert {"overlap", "both", "scalars θ"} < {ax.get_ylabel() for ax in sg.plot(runs).axes}


@pytest.mark.parametrize(
    ("old", "new", "flags", "cause"),
    [
        ("def both(Q, M, P):", "def both(Q, M, P)", "", "rules.py, line 12 (`def both(Q, M, P)`)"),
        ("import sg", "import nowhere, sg", "", "line 2 (`import nowhere, sgdcurves as sg`): Mod"),
        ("= out[0]\n", "= open('x')\n", "", "line 7 of rules.py (`context.scalar_out[0] = open("),
        ("[0.3, 0.7]", "[-0.3, 0.7]", "", "rules.py, line 15 (`clusters = "),
        (
            "model =",
            "mine =",
            "",
            "has no 'model'; it defines signal, overlap, both, clusters, mine",
        ),
        ("model =", "model = 3\nmine =", "", "rules.py:model is 3; name a model"),
        ("", "", "--params gian=1", "did you mean 'gain'"),
        ("", "", "--params gain", "NAME=VALUE"),
        ("", "", "--stop risk=1", "not a variable here"),
    ],
)
def test_a_fault_in_a_user_s_file_shows_their_line(command, old, new, flags, cause):
    Path("rules.py").write_text(RULES.replace(old, new, 1))
    done = command("run", "rules.py:model", *flags.split())
    assert (done.status, done.err.count("error:")) == (2, 1)
    assert cause in done.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("softmax --betas 0,0", "sgd has no --betas; leave it out, or add --optimizer adam"),
        ("softmax --optimizer adam --spherical", "adam has no --spherical"),
        ("softmax --optimizer adma", "did you mean 'adam'"),
        ("softmax --optimizer adam --engine overlaps", "use engine auto"),
        ("softmax --lr warmup:1", "warmup:LR,UNTIL"),
        ("softmax --lr x*cosine:1,2", "takes a number"),
        ("softmax --stop error", "VARIABLE=VALUE"),
        ("softmax --start nowhere.nc", "cannot read nowhere.nc"),
        ("nowhere.py:model", "cannot read nowhere.py"),
        ("custom rules", "file.py:name"),
    ],
)
def test_bad_options(command, line, cause):
    done = command("run", *line.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert cause in done.err
    assert not list(Path().iterdir())
