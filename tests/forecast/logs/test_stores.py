"""Folders of logs, and MLflow's database."""

import contextlib
import json
import os
import sqlite3
import sys

import pytest
from log_files import SUMMARY, points

import sgdcurves as sg
from sgdcurves.forecast.logs import mlflow_database

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save_state(folder, last, scale=1, time=0, finished=False):
    history = [{"step": s, "loss": scale / s, "eval_loss": 1} for s in range(100, last + 1, 100)]
    history += [SUMMARY | {"step": last}] * finished
    folder.mkdir(exist_ok=True)
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    os.utime(folder / "trainer_state.json", (1e9 + time,) * 2)


def test_a_state_that_a_checkpoint_goes_on_from_is_stale_whatever_its_time(tmp_path):
    save_state(tmp_path, 300, time=500, finished=True)
    save_state(tmp_path / "checkpoint-300", 300)
    assert sg.read_log(tmp_path, "loss").step[-1] == 300
    save_state(tmp_path / "checkpoint-1000", 1000)
    save_state(tmp_path / "checkpoint-900", 900)
    assert sg.read_log(tmp_path, "loss").step[-1] == 1000
    (tmp_path / "checkpoint-1000" / "trainer_state.json").write_text('{"log_history": [')
    with pytest.warns(UserWarning, match="A state is left out"):
        assert sg.read_log(tmp_path, "loss").step[-1] == 900


def test_the_newest_run_beats_an_old_run_s_higher_checkpoint(tmp_path):
    save_state(tmp_path / "checkpoint-900", 900, scale=2)
    save_state(tmp_path / "checkpoint-200", 200, time=600)
    with pytest.warns(UserWarning, match="checkpoint-900 is of an earlier run"):
        assert points(sg.read_log(tmp_path, "loss")) == {100: 0.01, 200: 0.005}
    save_state(tmp_path / "checkpoint-200", 200)  # as after copying the folder
    with pytest.raises(sg.InputError, match=r"'checkpoint-900/loss'.*'checkpoint-200/loss'"):
        sg.read_log(tmp_path, "loss")


def test_a_run_that_resumed_from_an_earlier_checkpoint_beats_the_state_at_the_top(tmp_path):
    save_state(tmp_path, 300, finished=True)
    state = tmp_path / "trainer_state.json"
    state.write_text(state.read_text().replace("0.005", "0.006"))
    os.utime(state, (1e9, 1e9))
    for last in range(400, 1001, 100):
        save_state(tmp_path / f"checkpoint-{last}", last)
    with pytest.warns(UserWarning, match="checkpoint-1000 is the latest"):
        assert sg.read_log(tmp_path, "loss").step[-1] == 1000


def test_a_message_names_the_limit_that_was_passed(tmp_path):
    (deep := tmp_path / "a/b/c/d").mkdir(parents=True)
    save_state(deep, 200)
    with pytest.raises(sg.InputError, match=r"limit of 3 levels .*a/b/c/d"):
        sg.read_log(tmp_path, "loss")
    assert sg.read_log(tmp_path / "a", "loss").size == 2
    for field in "x" * 200_000, '"' + "x, " * 70_000 + '"':
        (tmp_path / "log.csv").write_text(f"step,loss,text\n1,2,{field}\n2,1,b\n")
        with pytest.raises(sg.InputError, match=r"line 2 .* limit of 131,072 characters"):
            sg.read_log(tmp_path / "log.csv", "loss")


@pytest.fixture
def database(tmp_path):
    """With those columns of MLflow's tables that are read."""
    (tmp_path / "my runs?").mkdir()
    path = tmp_path / "my runs?" / "mlflow.db"
    runs = [("a1", "base", "active"), ("b2", "", "active"), ("c3", "base", "deleted")]
    runs += [("d4", "twin", "active"), ("e5", "twin", "active")]
    rows = [("loss", 1 / s, s, run, s, 0) for run, *_ in runs for s in (4, 1, 2)]
    rows += [("lr", 8 / s, s, "a1", s, 0) for s in (1, 2, 4)]
    rows += [("loss", 0, 5, "b2", 5, 1), ("loss", sys.float_info.max, 6, "b2", 6, 0)]
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        store.execute("CREATE TABLE runs (run_uuid, name, lifecycle_stage, start_time)")
        store.execute("CREATE TABLE tags (key, value, run_uuid)")
        store.execute("CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan)")
        store.executemany("INSERT INTO runs VALUES (?, ?, ?, 0)", runs)
        store.execute("INSERT INTO tags VALUES ('mlflow.runName', 'wide', 'b2')")
        store.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?)", rows)
    return path


def test_mlflow_s_runs_are_chosen_by_name(database):
    before = database.read_bytes()
    for path in database, database.parent:
        curve = sg.read_log(path, "base/loss")
        assert (points(curve), curve.lr.values.tolist()) == ({1: 1, 2: 0.5, 4: 0.25}, [8, 4, 2])
    with pytest.warns(UserWarning, match="NaN or infinite are left out: 2"):
        curve = sg.read_log(database, "wide/loss")
    assert (curve.size, curve.diverged_at, "lr" in curve.coords) == (3, 5, False)
    with pytest.raises(sg.InputError, match=r"fits 4 .*'twin-d4/loss', 'twin-e5/loss'"):
        sg.read_log(database, "loss")
    assert (database.read_bytes(), [*database.parent.iterdir()]) == (before, [database])


def test_a_bad_database_is_refused(database, monkeypatch):
    monkeypatch.setattr(mlflow_database, "MOST_VALUES", 5)
    with pytest.raises(sg.InputError, match="past the limit of 5 values"):
        sg.read_log(database, "base/loss")
    database.write_bytes(database.read_bytes()[:5000])
    with pytest.raises(sg.InputError, match="as MLflow's database"):
        sg.read_log(database, "base/loss")
