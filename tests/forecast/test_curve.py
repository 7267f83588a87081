import numpy as np
import pandas as pd
import pytest
import xarray as xr
from plain_schedule_law import END, logged

import sgdcurves as sg
from sgdcurves.forecast.curve import checked_run

CURVE = logged("cooldown").sel(step=slice(END / 2))
TABLE = CURVE.to_dataframe().reset_index()


@pytest.mark.parametrize(
    "plain",
    [
        TABLE,
        TABLE.set_index("step"),
        TABLE[::-1],
        TABLE.convert_dtypes(),
        TABLE.rename(columns={"step": "Step", "lr": "learning_rate"}),
        TABLE.to_dict("list"),
    ],
)
def test_a_table_is_a_curve_with_its_rate(plain):
    xr.testing.assert_identical(checked_run(plain, []).curve, checked_run(CURVE, []).curve)


def test_a_series_is_a_curve_on_its_index():
    assert sg.fit(CURVE.to_series()) == sg.fit(CURVE.drop_vars("lr"))


def test_a_schedule_may_be_text():
    schedule = sg.schedules.table([0, 500, 16_000, END], [0, 3e-4, 3e-4, 0])
    fit = sg.fit(TABLE, END, schedule="wsd")
    assert fit.forecast == pytest.approx(sg.fit(CURVE, schedule=schedule).forecast, rel=1e-4)


@pytest.mark.parametrize(
    ("plain", "message"),
    [
        (TABLE.assign(accuracy=0.5), "one metric and perhaps lr, and this has .*accuracy"),
        (TABLE.drop(columns="step"), "must have the column step"),
        (TABLE.assign(loss="low"), "'loss' must hold numbers"),
        (TABLE.loss.set_axis(pd.date_range("2020", periods=len(TABLE))), "must hold numbers"),
        ({"step": [1, 2], "loss": [1]}, "do not make a table"),
        (np.ones(20), "not ndarray"),
    ],
)
def test_other_tables_are_refused(plain, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(plain)
