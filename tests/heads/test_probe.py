"""`probe`, its forecasts, and the commands `probe` and `predict`."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sgdcurves as sg
from sgdcurves.heads.estimate import share_of
from sgdcurves.heads.learning_curve import Point, Scaling


def clouds(count, columns=40, gap=2.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    return rng.standard_normal((count, columns)) + gap * np.eye(3, columns)[y], y


@pytest.fixture(scope="module")
def found():
    return sg.probe(*clouds(400), test=clouds(3000, seed=1))


def test_the_counts_are_those_of_the_heads_predictions(found):
    x, y = clouds(3000, seed=1)
    predicted = found.head.predict(x)
    assert found.error == np.mean(predicted != y) == found.curve.error[-1]
    assert found.baseline == np.mean(y != 0)
    assert found.train_error == pytest.approx(1 - found.head.score(*clouds(400)))
    for entry in found.classes:
        assert entry.error.value == np.mean(predicted[y == entry.label] != entry.label)
    assert found.classes[0].label == 2
    for label, taken_for, rows in found.confusions:
        assert rows == np.sum((y == label) & (predicted == taken_for))
    assert found.curve.rows.values.tolist() == [12, 25, 50, 100, 200, 400]


@given(rows=st.integers(1, 10**6), share=st.floats(0, 1))
def test_the_interval_is_wilsons(rows, share):
    mistakes = round(share * rows)
    expected = stats.binomtest(mistakes, rows).proportion_ci(0.9, "wilson")
    assert share_of(mistakes, rows)[1:] == pytest.approx(tuple(expected), abs=1e-4)


def test_the_forecast_holds_what_more_labels_give(found):
    truth = 1 - sg.Head().fit(*clouds(1600, seed=2)).score(*clouds(20_000, seed=3))
    value, low, high = found.forecast(1600)
    assert low < truth < high < low + 0.07
    assert value < found.error


def test_rows_for_undoes_the_forecast(found):
    rows = found.rows_for(found.forecast(1000).value)
    assert rows.low < rows.value == pytest.approx(1000, rel=0.02)
    with pytest.raises(sg.UnsupportedError, match=r"1% is (probably )?below what these features"):
        found.rows_for(0.01)  # the classes overlap by 12%


@given(floor=st.floats(0.02, 0.2), power=st.floats(0.35, 0.8), seed=st.integers(0, 99))
def test_a_clean_law_is_carried_on(floor, power, seed):
    def law(rows):
        return floor + 0.04 * (rows / 32_000) ** -power

    difficulty = (np.random.default_rng(seed).permutation(5000) + 0.5) / 5000
    sizes = 1000 * 2 ** np.arange(6)
    scaling = Scaling([Point(rows, 4, 1.0 * (difficulty < law(rows))) for rows in sizes])
    value, low, high = scaling.error_at(128_000)
    assert low < law(128_000) < high
    assert value == pytest.approx(law(128_000), abs=0.007)


def test_fewer_test_rows_widen_every_range(found):
    few = sg.probe(*clouds(400), test=clouds(100, seed=1))
    assert np.ptp(few.error_interval) > 4 * np.ptp(found.error_interval)
    assert np.ptp(few.forecast(1600)[1:]) > 1.5 * np.ptp(found.forecast(1600)[1:])


def test_no_mistakes_still_leave_a_range():
    clean = sg.probe(*clouds(300, gap=30))
    assert clean.error == 0 < 0.05 < clean.error_interval[1]
    assert 0 <= clean.forecast(1000).value < clean.forecast(1000).high < 0.2
    assert clean.rows_for(0.5).value == clean.curve.rows[0]
    assert "No mistakes" in [ax.get_title() for ax in sg.plot(clean).axes]


def test_too_few_rows_give_a_head_and_no_forecast():
    x, y = clouds(20)
    small = sg.probe(x, np.r_[np.arange(3, 13), y[10:]], test=0.4)
    assert len(small.head.classes_) == len(small.classes)  # also those of a single row
    assert "too few training rows" in repr(small)
    with pytest.raises(sg.UnsupportedError, match="too few training rows"):
        small.forecast(80)
    assert len(sg.plot(small).axes) == 3


def test_test_rows_among_the_training_rows_are_counted(found):
    (x, y), (test_x, test_y) = clouds(100), clouds(50, seed=1)
    test_x[:7], test_y[:7] = x[20:27].astype(np.float32), y[20:27]
    notes = sg.probe(x.astype(np.float32), y, (test_x, test_y)).notes
    assert notes[0].startswith("7 of the 50 test rows also occur among the training rows")
    assert found.notes == ()


def test_test_labels_that_no_training_row_has_are_refused():
    x, y = clouds(100)
    for build in sg.probe, sg.Features:
        with pytest.raises(sg.InputError, match=r"no test label .* is among the training labels"):
            build(x, y, test=(x, y + 10))


def test_from_a_file_to_labels_for_new_rows(command):
    names = np.array(["<b>$x^$</b>", "=1+1", "red\x1b[31m"])
    (x, y), new = clouds(300, gap=5), clouds(20, gap=5, seed=1)[0]
    np.savez("rows.npz", x=x, y=names[y])
    np.save("new.npy", new)
    done = command("probe", "rows.npz", "--target", "20%,1e-9", "--class-weight", "=1+1=2")
    assert done.status == 0, done.err
    assert "An error of 20% takes" in done.out
    assert "below what these features allow" in done.out
    page = Path("results/report.html").read_text("utf-8")
    assert "data:image/png" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page + sg.probe(x, names[y])._repr_html_()
    expected = sg.Head.load("results/head.safetensors").predict(new).tolist()
    assert json.loads(command("predict", "results", "new.npy", "--json").out)["labels"] == expected
    printed = command("predict", "results/head.safetensors", "new.npy").out
    labels = {row["label"] for row in csv.DictReader(io.StringIO(printed))}
    assert labels == {names[0], "'=1+1", r"red\x1b[31m"}
    assert "\x1b" not in done.out
    assert command("predict", "results", "new.npy", "--out", "labels.csv").out == ""
    assert Path("labels.csv").read_text("utf-8") == printed

    np.save("narrow.npy", new[:, :5])
    new[3, 1] = math.nan
    np.save("holed.npy", new)
    np.savez("one.npz", x=x, y=0 * y)
    for words, arguments in {
        "has 5 columns of features, but the head was fitted to 40": "predict results narrow.npy",
        "row 3 ": "predict results holed.npy",
        "rows.npz is not a head": "predict rows.npz new.npy",
        "labels.csv exists": "predict results new.npy --out labels.csv",
        "head.safetensors exists": "probe rows.npz",
        "a single class": "probe one.npz --out other",
        "--target is an error between 0 and 1": "probe rows.npz --target 10",
        "--class-weight must be": "probe rows.npz --out other --class-weight cat=2",
    }.items():
        refused = command(*arguments.split())
        assert (refused.status, refused.err.count("\n")) == (2, 1)
        assert words in refused.err


def test_the_json_has_the_librarys_numbers(command):
    x, y = clouds(200)
    np.savez("rows.npz", x=x, y=y)
    told, expected = json.loads(command("probe", "rows.npz", "--json").out), sg.probe(x, y)
    assert (told["error"], told["test_rows"]) == (expected.error, 20)
    assert told["forecast"] == {"rows": 720, **expected.forecast(720)._asdict()}


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_predict_matches_a_tables_columns_by_name(command, save):
    if save == "to_parquet":
        pytest.importorskip("pyarrow")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b,c", "d"])
    labels = np.where(table.a > table.d, "up", "down")

    def predicted(rows, *flags, **options):
        getattr(rows, save)(f"new.{save[3:]}", index=False, **options)
        return command("predict", "head", f"new.{save[3:]}", *flags)

    getattr(table.assign(label=labels), save)(f"rows.{save[3:]}", index=False)
    assert command("probe", f"rows.{save[3:]}", "--out", "head").status == 0
    wanted = predicted(table).out
    assert np.mean(pd.read_csv(io.StringIO(wanted)).label == labels) > 0.95
    turned, renamed = table.iloc[:, ::-1], table.rename(columns={"a": "other"})
    assert predicted(turned.assign(spare=1.5)).out == wanted
    assert predicted(turned, "--x", "*").out == wanted
    assert predicted(renamed, "--x", "*").out == wanted
    assert save == "to_parquet" or predicted(table, header=False).out == wanted
    refused = predicted(renamed)
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert "lacks 'a'" in refused.err
