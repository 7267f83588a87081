"""`probe` and its forecasts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clouds import clouds
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_digits

import sgdcurves as sg
from sgdcurves.heads.estimate import share_of
from sgdcurves.heads.learning_curve import Point, Scaling
from sgdcurves.heads.report import summary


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
    assert (found.classes[0].label, found.notes) == (2, ())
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
    scaling = Scaling(
        [Point(rows, 4, 1.0 * (difficulty < law(rows))) for rows in sizes], 5000, 32_000
    )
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
    assert "so the head never gives it" in small.notes[0]
    assert "too few training rows" in repr(small)
    with pytest.raises(sg.UnsupportedError, match="too few training rows"):
        small.forecast(80)
    assert len(sg.plot(small).axes) == 4


def test_test_labels_that_no_training_row_has_are_refused():
    x, y = clouds(100)
    for build in sg.probe, sg.Features:
        with pytest.raises(sg.InputError, match=r"no test label .* is among the training labels"):
            build(x, y, test=(x, y + 10))


def test_few_rows_never_rule_out_what_more_would_reach():
    x, y = load_digits(return_X_y=True)
    for seed in range(4):
        rows = np.random.default_rng(seed).permutation(len(y))[:120]
        found = sg.probe(x[rows], y[rows], folds=[None, 5][seed % 2])
        assert "other features" not in " ".join(summary(found, (0.07,)))
        assert found.forecast(found.train_rows).value == pytest.approx(found.error, abs=1e-9)
        assert found.forecast(4 * found.train_rows).value <= found.error
    with pytest.raises(sg.UnsupportedError, match="cannot tell"):
        found.rows_for(1e-4)


@pytest.mark.parametrize("names", [list("abcde"), [400, 410, 420, 430, 440], range(5)])
def test_a_dataframes_columns_are_matched_by_name(names, tmp_path):
    x, y = clouds(200, 5)
    table = pd.DataFrame(x, columns=names)
    turned = table.iloc[:, ::-1]
    found = sg.probe(table[:100], y[:100], (turned[100:], y[100:]))
    assert found.error == sg.probe(x[:100], y[:100], (x[100:], y[100:])).error
    found.head.save(tmp_path / "head")
    for head in found.head, sg.Head.load(tmp_path / "head"), sg.Head().fit(table, y):
        np.testing.assert_array_equal(head.predict(turned), head.predict(table))
    with pytest.raises(sg.InputError, match=r"lack the columns 'a'|expecting 5|lack the columns 4"):
        found.head.predict(table.iloc[:, 1:])


def test_reordered_columns_of_a_real_table():
    table = pd.read_csv(Path(__file__).parents[1] / "faults" / "reordered.csv")
    a, b, names = table[:150], table[150:], table.columns.drop("label")
    errors = [sg.probe(a[names], a.label, (b[own], b.label)).error for own in (names, names[::-1])]
    assert errors[0] == errors[1] < 0.03


@pytest.mark.parametrize("values", [[0, 1, 2], [0.7, -3.25, 1e6]])
def test_a_column_that_maps_one_to_one_to_the_labels_is_refused(values):
    x, y = clouds(60, 4)
    table = pd.DataFrame(x).add_prefix("f").assign(weight=np.array(values)[y])
    for rows, name in (table, "'weight'"), (table.to_numpy(), "4"):
        with pytest.raises(sg.InputError, match=f"column {name} .* one to one .* allow_leaks"):
            sg.probe(rows, y)
    assert sg.probe(table, y, allow_leaks=True).train_rows == 54
    assert sg.probe(table.assign(weight=y > 0), y).train_rows == 54
