import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from log_files import (
    EVENTS,
    FORMS,
    POINTS,
    RECORDS,
    SUMMARY,
    event,
    lines,
    points,
)

import sgdcurves as sg
from sgdcurves.forecast.logs import events


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_curve(saved, name):
    assert points(sg.read_log(saved(FORMS[name], name), "loss")) == POINTS


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("step,loss\n100,2\n200,9\n300,9\n400,9\n200,1.5\n300,.25\n", "from step 400 back to 200"),
        ("step,loss\n100,9\n200,9\nstep,loss\n100,2\n200,1.5\n300,.25\n", "restarts once"),
        ("step,loss\n100,2\n200,9\n200,1.5\n300,.25\n", "repeated once"),
        ("step,loss\n100,2\n200,1.5\n300,.25\n400,nan\n", "NaN or infinite .* step 400"),
        ("step,loss\n100,2\n,7\n200,1.5\n300,.25\n", "no step"),
        ("step,loss\n100,2\n200,1.5\n300,.25", "no line end"),
        ("step,loss\n100,2\n200,1.5\n300,.25\n40", "incomplete"),
        (lines(*RECORDS) + '{"step": 400, "loss": 0.1', "incomplete"),
        (json.dumps({"log_history": [*RECORDS, SUMMARY, {"step": 300, "loss": 9}]}), "checkpoint"),
        (EVENTS + event(400, "val/loss", 9)[:-3], "ends inside a record"),
    ],
)
def test_what_is_left_out_is_reported(saved, content, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        curve = sg.read_log(saved(content), "loss")
    assert points(curve) == POINTS
    assert str(caught[0].message) in curve.notes


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 12)), min_size=1, max_size=4))
def test_restarts_are_resolved_as_a_replay_would(tmp_path_factory, stretches):
    steps = [start + i for start, length in stretches for i in range(length)]
    replayed = {}
    for value, step in enumerate(steps):
        replayed = {old: kept for old, kept in replayed.items() if old < step} | {step: value}
    path = tmp_path_factory.mktemp("log") / "log.csv"
    pd.DataFrame({"step": steps, "loss": range(len(steps))}).to_csv(path, index=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert points(sg.read_log(path, "loss")) == replayed


def test_rows_sorted_backwards_are_not_restarts(saved):
    text = "step,loss\n" + "".join(f"{step},{1 / step}\n" for step in range(9, 0, -1))
    with pytest.warns(UserWarning, match="sorted"):
        assert points(sg.read_log(saved(text), "loss")) == {i: 1 / i for i in range(1, 10)}


def test_steps_that_count_within_an_epoch_are_not_the_clock(saved):
    records = [{"epoch": epoch, "iter": 50, "loss": 1 / epoch} for epoch in (1, 2, 4)]
    assert points(sg.read_log(saved(lines(*records)), "loss")) == {1: 1, 2: 0.5, 4: 0.25}


def test_the_step_column_can_be_chosen(saved):
    path = saved("step,Tokens seen,loss\n1,10,2\n5,50,1\n")
    assert points(sg.read_log(path, "loss", "tokens_seen")) == {10: 2, 50: 1}
    assert points(sg.read_log(path, "loss", "row")) == {1: 2, 2: 1}


def test_a_folder_of_event_files_is_one_run(saved):
    saved(event(100, "loss", 2) + event(200, "loss", 9), "events.out.tfevents.1700000000.a")
    last = saved(event(200, "loss", 1.5) + event(300, "loss", 0.25), "events.out.tfevents.1800.a")
    with pytest.warns(UserWarning, match="repeated"):
        assert points(sg.read_log(last.parent, "loss")) == POINTS


@pytest.mark.parametrize(
    ("name", "cells", "accuracy", "expected"),
    [
        ("val_accuracy", ["0.5", "0.75"], "auto", [0.5, 0.25]),
        ("test_acc1", ["0.5", "75"], "auto", [0.995, 0.25]),
        ("valAcc", ["50%", "75%"], "auto", [0.5, 0.25]),
        ("Top-1", ["50", "75"], "auto", [0.5, 0.25]),
        ("acc", ["0.5", "0.75"], "percent", [0.995, 0.9925]),
        ("f1", ["0.5", "0.75"], "share", [0.5, 0.25]),
        ("acc", ["0.5", "0.75"], "no", [0.5, 0.75]),
        ("top1_error", ["0.5", "0.75"], "auto", [0.5, 0.75]),
        ("best_acc - loss", ["0.5", "0.75"], "auto", [0.5, 0.75]),
        ("accumulated", ["0.5", "0.75"], "auto", [0.5, 0.75]),
    ],
)
def test_accuracy_becomes_error(saved, name, cells, accuracy, expected):
    path = saved(f"step,{name}\n1,{cells[0]}\n2,{cells[1]}\n")
    assert sg.read_log(path, name, accuracy=accuracy).values == pytest.approx(expected)


@pytest.mark.parametrize("name", ["runs.nc", "runs.csv"])
def test_our_own_results_are_averaged_over_seeds(tmp_path, name):
    error = np.random.default_rng(0).random((3, 4))
    variables = {"error": (("seed", "alpha"), error), "examples": ("alpha", [5, 10, 20, 40])}
    sg.save(xr.Dataset(variables, {"seed": [4, 9, 2], "alpha": [1, 2, 4, 8.0]}), tmp_path / name)
    curve = sg.read_log(tmp_path / name, "error")
    assert curve.step.values.tolist() == [1, 2, 4, 8]
    assert curve.values == pytest.approx(error.mean(axis=0), rel=1e-14)


@pytest.mark.parametrize("name", ["sweep.nc", "sweep.csv"])
def test_a_sweep_is_not_mistaken_for_one_run(tmp_path, name):
    error = xr.DataArray([[4, 3], [2, 1.0]], {"lr": [1, 2], "alpha": [1, 2.0]})
    sg.save(error.to_dataset(name="error"), tmp_path / name)
    with pytest.raises(sg.InputError, match=r"for each lr|several values at one alpha"):
        sg.read_log(tmp_path / name, "error")


@pytest.mark.parametrize(
    ("content", "metric", "message"),
    [
        ("step,loss,acc\n1,2,3\n", "los", "no metric 'los'; it has: 'loss', 'acc'"),
        ("step,loss,acc\n1,2,3\n", "", "with --metric; .* has: 'loss', 'acc'"),
        ("step,train_loss,val_loss\n1,2,3\n", "loss", "fits 2 .* 'train_loss', 'val_loss'"),
        ("run,step,loss\na,1,2\na,2,1\nb,1,3\nb,2,2\n", "loss", "'a/loss', 'b/loss'"),
        ("step,loss\n" + "1,2\n2,1\n" * 9, "loss", "several runs"),
        ("step,loss,loss\n1,2,3\n", "loss", "several columns named loss"),
        ("when,loss\n1,2\n", "loss", "which column .* counts the steps"),
        ("1,2\n2,1\n", "loss", "no header"),
        ("step,acc\n1,120\n", "acc", "not an accuracy"),
        ("step,loss\n1,nan\n", "loss", "no finite value"),
        (FORMS["trainer_state.json"], "train_loss", "no metric 'train_loss'"),
        (FORMS["trainer_state.json"][:-30], "loss", "truncated"),
        (lines(RECORDS[0]) + '{"step": 2,\n' + lines(*RECORDS), "loss", "not valid JSON at line"),
        (lines(*RECORDS, {"step": 400, "loss": "0,1"}), "loss", "entry 4 .* '0,1'"),
        ("[" * 100_000, "loss", "nested past the limit"),
        ('{"a":' * 30 + "1" + "}" * 30, "loss", "nested past the limit"),
        ("", "loss", "is empty"),
        (pickle.dumps(RECORDS), "loss", "needs pickle"),
        (EVENTS[:20], "loss", "truncated"),
        (EVENTS[:-5] + b"\x00" + EVENTS[-4:], "loss", "damaged"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "loss", "truncated"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_logs_are_refused_with_the_cause(saved, content, metric, message):
    with pytest.raises(sg.InputError, match=message):
        sg.read_log(saved(content), metric)


def test_an_event_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(events, "MOST_VALUES", 2)
    with pytest.raises(sg.InputError, match="past the limit"):
        sg.read_log(saved(EVENTS), "loss")


@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_damaged_log_is_read_or_refused(tmp_path_factory, name, data):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    path = tmp_path_factory.mktemp("log") / name
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert sg.read_log(path, "loss").size  # undamaged, it has an answer
    path.write_bytes(content[:start] + data.draw(st.binary(max_size=3)) + content[end:])
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            curve = sg.read_log(path, "loss")
    except sg.InputError:
        return
    assert np.isfinite(curve).all()
    assert (np.diff(curve.step) > 0).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "metric", "count", "last_step", "first_value"),
    [
        ("hf_trainer_state_multi_eval.json", "eval_g1_accuracy", 31, 12030, 1 - 0.43890274),
        ("jsonl_repvit.txt", "test_acc1", 300, 300, 1 - 0.00116),
        ("wandb_export.csv", "gpt2", 386, 385, None),
        ("events.out.tfevents.duplicate_steps", "foo", 200, 199, 1.4962566),
    ],
)
def test_real_logs(shared, name, metric, count, last_step, first_value):
    path = shared / "logs" / name
    curve = sg.read_log(path, metric)
    assert (curve.size, curve.step[-1]) == (count, last_step)
    assert curve[0] == pytest.approx(first_value or pd.read_csv(path)["gpt2 - train/loss"][0])


@pytest.mark.parametrize(
    "name", ["lr", "train/learning_rate", "lr-AdamW", "Learning Rate", "lr/pg0"]
)
def test_the_rate_is_kept_under_its_usual_names(saved, name):
    curve = sg.read_log(saved(f"step,{name},min_lr,loss\n1,0.5,1,2\n2,0.25,1,1\n"), "loss")
    assert curve.lr.values.tolist() == [0.5, 0.25]


def test_a_rate_at_other_steps_is_interpolated(saved):
    path = saved(event(50, "lr", 1) + event(250, "lr", 0.5) + EVENTS)
    curve = sg.read_log(path, "loss")
    assert curve.lr.values.tolist() == [0.875, 0.625, 0.5]
    assert (curve.lr_steps.tolist(), curve.lr_values.tolist()) == ([50, 250], [1, 0.5])
    assert "lr" not in sg.read_log(path, "loss", lr_column="none").coords


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("cells", "step"),
    [
        ("3 2 1 nan inf", 4),
        ("3 nan 2 1 1 nan", 6),
        ("3 nan 2 1", None),
        ("3 2 1 null n/a", None),
        ("nan 3 nan 2 nan 1 nan", None),
        ("nan 3 nan 2 nan 1 nan nan", 7),
    ],
)
def test_a_run_diverges_where_its_values_stop_being_finite(saved, cells, step):
    rows = "".join(f"{i},{cell}\n" for i, cell in enumerate(cells.split(), 1))
    assert sg.read_log(saved("step,loss\n" + rows), "loss").attrs.get("diverged_at") == step


@pytest.mark.parametrize("layout", ["step {} loss 1 lr {}\n", "{},1,{}\n"])
@pytest.mark.parametrize(
    ("rates", "error"),
    [
        ("0.0003 0.0002 0.0001", 5e-5),
        ("3.0e-04 1.0e-04 2.5e-06", 5e-6),
        ("0.1000 0.0100 0.0010", 5e-5),
        ("0.1 0.01 0.001", 5e-4),
        ("0.0002 0.0001877 9.871e-05", 5e-8),
    ],
)
def test_the_rounding_of_the_rate_is_known(saved, layout, rates, error):
    rows = "".join(layout.format(*pair) for pair in enumerate(rates.split(), 1))
    curve = sg.read_log(saved("step,loss,lr\n" * ("," in rows) + rows), "loss")
    assert curve.lr_resolution == pytest.approx(error)


def test_wandb_s_step_counts_log_calls_unless_there_is_a_true_one(saved):
    chart = saved(
        "Step,a - loss,b - loss,b - trainer/global_step\n0,3,6,50\n1,2,5,100\n2,1,4,150\n"
    )
    assert sg.read_log(chart, "a - loss").step_unit == "log calls"
    assert "step_unit" not in sg.read_log(chart, "a - loss", "Step").attrs
    rows = "_step,ms_per_step,loss\n0,50,6\n1,52,5\n2,49,4\n3,51,3\n"
    assert sg.read_log(saved(rows, "timed.csv"), "loss").step_unit == "log calls"
    history = saved("_step,iter,loss\n0,50,6\n1,100,5\n2,150,4\n", "history.csv")
    for curve in sg.read_log(chart, "b - loss"), sg.read_log(history, "loss"):
        assert points(curve) == {50: 6, 100: 5, 150: 4}
        assert "step_unit" not in curve.attrs


def test_log_calls_are_forecast_only_if_the_rates_or_the_user_confirm_the_unit(saved):
    schedule, steps = sg.schedules.cosine(0.01, 4000), np.arange(50, 2001, 50)
    values = {"a - loss": 2 + 9 / steps**0.5, "a - lr": 0.005 * (1 + np.cos(steps * np.pi / 4000))}

    def forecast(counts, **options):
        path = saved(pd.DataFrame({"Step": counts, **values}).to_csv(index=False))
        return sg.fit(sg.read_log(path, "loss", **options), 4000, schedule=schedule).forecast

    assert forecast(steps) == forecast(steps, step="Step", lr_column="a - lr")
    for counts, options in (steps // 50, {}), (steps, {"lr_column": "none"}):
        with pytest.raises(sg.InputError, match="counts log calls"):
            forecast(counts, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_source_is_told(saved):
    curve = sg.read_log(saved("iter,lr,loss\n1,2,9\n2,2,9\n1,2,3\n2,1,2\n3,1,nan\n"), "loss")
    assert curve.source == (
        "From log.csv, the metric is loss, the step is iter, and the learning rate is lr; "
        "3 rows are left out."
    )
