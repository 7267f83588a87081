import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plain_schedule_law import LAW, PEAK, plain_law

import sgdcurves as sg

WARMUP, BATCH = 200, 500_000
LADDER = [(1e8, 4000, BATCH / 2), (1e8, 16_000, BATCH / 2), (2e8, 8000, BATCH), (4e8, 8000, BATCH)]


def trained(size, until, batch, points=40):
    """A run with a linear decay, from the law across sizes in plain units."""
    n, root = size / 4e8, (batch / BATCH) ** 0.5
    # A batch multiplies the summed rate by its root, and divides the rate in the noise by it.
    law = LAW | {"L0": 1.8 + 0.7 * n**-0.3, "B": LAW["B"] * root ** (-2 * LAW["m"])}
    knots, rates = [0, WARMUP, until], np.array([0, PEAK, PEAK / 10])
    step = np.linspace(0, until, points + 1)[1:]
    loss = plain_law(law, knots, root * rates, step, every=until / 1000)
    return pd.DataFrame({"step": step, "lr": np.interp(step, knots, rates), "loss": loss})


@pytest.fixture(scope="module")
def ladder():
    size, _, batch = zip(*LADDER, strict=True)
    return sg.fit(
        [trained(*run) for run in LADDER], 8000, size=size, batch=batch, warmup=[WARMUP] * 4
    )


@pytest.fixture
def logs(command):
    Path("runs").mkdir()
    lines = ["Log;Params;Batch;Warmup"]
    for place, (size, until, batch) in enumerate(LADDER):
        trained(size, until, batch).to_csv(f"runs/{place}.csv", index=False)
        lines.append(f"{place}.csv;{size / 1e6:g}M;{batch:g};{WARMUP}")
    Path("runs/ladder.csv").write_text("\n".join(lines) + "\n")
    Path("runs/short.csv").write_text("\n".join(lines[:-1]) + "\n")
    Path("runs/sizes.csv").write_text("log,size\n0.csv,100M\n2.csv,200M\n3.csv,0.4B\n")
    Path("runs/words.csv").write_text("log,size\n0.csv,small\n")
    Path("runs/empty.csv").write_text("")
    return lambda table, *flags: command("scale", f"runs/{table}.csv", "--metric", "loss", *flags)


def test_a_ladder_predicts_the_whole_curve_of_a_larger_model_with_a_larger_batch(ladder):
    run = trained(1.6e9, 20_000, 2 * BATCH)[3:]
    found = ladder.predict(run.step, run.lr, size=1.6e9, batch=2 * BATCH)
    assert ((found.low.values < run.loss) & (run.loss < found.high.values)).all()
    assert found.values == pytest.approx(run.loss, rel=0.01)
    assert ladder.predict(run.step, run.lr)[-1] > 1.08 * found[-1]


def test_the_forecast_and_the_defaults_are_the_last_runs(ladder):
    run = trained(*LADDER[-1])
    assert (ladder.until, ladder.forecast) == (8000, pytest.approx(run.loss.iloc[-1], rel=1e-3))
    named = ladder.predict(run.step, run.lr, size=4e8, batch=BATCH, warmup=WARMUP)
    assert named.equals(ladder.predict(run.step, run.lr))


def test_the_interval_widens_with_the_reach(ladder):
    ends = [ladder.predict([8000], PEAK, size=size)[-1] for size in (4e8, 1.6e9, 2e10)]
    assert np.all(np.diff([end.high / end.low for end in ends]) > 0.005)


def test_the_olmo_ladder_predicts_its_largest_model(shared):
    table = pd.read_csv(shared / "curves" / "olmo-ladder" / "curves.csv")
    seen = [run for _, run in table[table.params < 1e9].groupby("run")]
    columns = {"size": "params", "batch": "batch_tokens", "warmup": "warmup"}
    settings = {key: [run[name].iloc[0] for run in seen] for key, name in columns.items()}
    fit = sg.fit([run[["step", "lr", "loss"]] for run in seen], **settings)
    largest = table[table.params > 3e9].groupby("run")
    assert len(largest) == 5
    for _, run in largest:
        own = {key: run[name].iloc[0] for key, name in columns.items()}
        end = fit.predict(run.step, run.lr, **own)[-1]
        assert end == pytest.approx(run.loss.iloc[-1], rel=0.004)
        assert end.low < run.loss.iloc[-1] < end.high


def test_the_command_forecasts_a_size_under_a_schedule(logs, unseen):
    flags = "--size", "1.6B", "--batch", "1M", "--schedule", "linear:3e-4,20000,final=3e-5"
    printed = json.loads(logs("ladder", *flags, "--json").out)
    truth = trained(1.6e9, 20_000, 1e6, 200)
    assert (printed["size"], printed["tokens"], printed["warmup"]) == (1.6e9, 2e10, WARMUP)
    assert printed["forecast"] == pytest.approx(truth.loss.iloc[-1], rel=0.01)
    curve = pd.read_csv("results/scale.csv")
    assert curve.forecast[20:].values == pytest.approx(truth.loss[20:], rel=0.01)


def test_the_best_size_for_a_budget_is_the_laws_own(logs):
    flops = 3e19
    printed = json.loads(logs("ladder", "--budget", flops, "--batch", BATCH, "--json").out)
    sizes = np.geomspace(1e8, 1e10, 41)[:-8]
    ends = [trained(size, flops / 6 / size / BATCH, BATCH, 1).loss.item() for size in sizes]
    low, high = printed["size_interval"]
    assert sizes[0] < low < sizes[np.argmin(ends)] < high < 3 * low
    assert 6 * printed["size"] * printed["tokens"] == pytest.approx(flops, rel=1e-3)
    assert Path("results/scale.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("short --size 1B --until 1e4", "the ladder is too short"),
        ("ladder", "either --size with --until"),
        ("ladder --size 1B", "add --until"),
        ("ladder --size 1B --until 100", "within its warm-up"),
        ("ladder --size big --until 1e4", "such as 1.9e8 or 190M"),
        ("ladder --budget 1e9 --batch 1M", "raise --budget"),
        ("ladder --budget 1e20 --schedule cosine:3e-4,1e4", "without its end"),
        ("sizes --budget 1e20", "add a column batch"),
        ("words --size 1B --until 1e4", "size in line 2"),
        ("empty --size 1B --until 1e4", "empty.csv"),
        ("0 --size 1B --until 1e4", "the columns log and size"),
    ],
)
def test_bad_input_gets_one_line(logs, arguments, message):
    done = logs(*arguments.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not Path("results").exists()


def test_sizes_and_batches_are_checked():
    runs = [trained(*run) for run in LADDER[2:]]
    with pytest.raises(sg.InputError, match="size has 3 numbers for 2 runs"):
        sg.fit(runs, size=[1, 2, 3])
    with pytest.raises(sg.InputError, match="batch must be positive"):
        sg.fit(runs, batch=[0, 1])
    fit = sg.fit(runs, size=[2e8, 4e8])
    with pytest.raises(sg.InputError, match="the ladder is too short"):
        fit.predict([1000], PEAK, size=1e9)
    with pytest.raises(sg.InputError, match="give batch to fit too"):
        fit.predict([1000], PEAK, batch=64)
