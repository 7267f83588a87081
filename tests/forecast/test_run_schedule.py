import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.forecast.curve import checked_run
from sgdcurves.forecast.run_schedule import continued
from sgdcurves.schedule_text import parse_schedule


def logged_until(last, rate):
    step = np.linspace(0, last, 101)[1:]
    return checked_run(pd.DataFrame({"step": step, "loss": step**-0.1, "lr": rate(step)}), [])


@pytest.mark.parametrize(
    ("text", "last", "words"),
    [
        ("cosine:3e-4,10000,warmup=500", 5000, "a cosine decay to 0 at step 10000"),
        ("cosine:3e-4,10000,final=3e-5", 7000, "a cosine decay to 3e-05 at step 10000"),
        ("linear:3e-4,10000,warmup=500", 3000, "a linear decay to 0 at step 10000"),
        ("wsd:3e-4,10000,warmup=500", 9000, "a linear decay to 0 at step 10000"),
        ("power:3e-4,1000,0.5", 5000, "a power of the step with exponent -0.5"),
    ],
)
def test_the_logged_shape_is_continued_and_named(text, last, words):
    rate, notes = parse_schedule(text), []
    run, _ = continued(logged_until(last, rate), 10_000, notes, True)
    later = np.linspace(last, 10_000, 20)
    assert run.rates(later) == pytest.approx(rate(later), abs=3e-7)
    assert words in notes[0]


@settings(max_examples=15)
@given(
    st.sampled_from(["cosine", "linear"]),
    st.floats(1e-6, 1),
    st.floats(1e3, 1e7),
    st.floats(0, 0.1),
    st.floats(0.3, 0.95),
)
def test_any_decay_to_zero_tells_its_end(shape, peak, end, warmup, seen):
    rate = parse_schedule(f"{shape}:{peak},{end},warmup={warmup * end}")
    assert continued(logged_until(seen * end, rate), None, [], True)[1] == pytest.approx(end, 0.01)


@pytest.mark.parametrize(
    "rate",
    [
        sg.schedules.steps([0, 2000, 4000], [1, 0.3, 0.1]),
        lambda step: 1 + np.cos(step / 300),
        lambda step: 0.9 ** (step // 1000),
    ],
    ids=["drops", "cycles", "stairs"],
)
def test_any_other_rate_needs_its_schedule(rate):
    with pytest.raises(sg.InputError, match="give the schedule"):
        continued(logged_until(5000, rate), 10_000, [], True)
