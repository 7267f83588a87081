"""Extreme but valid settings get a right answer or a refusal; nonsense gets a refusal."""

import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.questions.flags import model_from, parse_matrix
from sgdcurves.schedule_text import parse_schedule

MODELS = {
    "two classes": sg.Softmax(2, 2),
    "dim equal to classes": sg.Softmax(5, 5),
    "every label wrong": sg.Softmax(3, 20, label_noise=1),
    "steep spectrum": sg.Softmax(3, 20, spectrum=sg.power_spectrum(20, 8, offset=1)),
    "perceptron": sg.Perceptron(1),
    "committee": sg.Committee(2, 2, 2, 0.1),
    "identity": sg.Committee(1, 1, 10, 0.1, "identity"),
}
OPTIONS = [{}, {"batch": 3, "momentum": 0.99, "weight_decay": 0.1, "average": True}]


def has_an_answer(ask, name, lr, options):
    if ask is sg.asymptote:  # the plateau's formula is for erf at a small rate
        return lr > 0 and not options and name != "identity" and (name, lr) != ("committee", 1e6)
    return (ask, name, lr) != (sg.solve, "committee", 1e6)


@pytest.mark.parametrize(
    ("name", "lr"),
    [
        pytest.param(name, lr, marks=[pytest.mark.long] * ((name, lr) == ("committee", 1e6)))
        for name in MODELS
        for lr in (0, 1e-6, 1e6)
    ],
)
def test_no_nan_comes_without_a_word(name, lr):
    for options in OPTIONS:
        for ask, until in (sg.simulate, 100), (sg.solve, 1e12), (sg.asymptote, 1e12):
            try:
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    result = ask(MODELS[name], sg.SGD(lr, **options), at=[1, until])
            except sg.UnsupportedError:
                assert not has_an_answer(ask, name, lr, options), (ask.__name__, options)
                continue
            finite = all(np.isfinite(data).all() for data in result.values())
            assert finite or (lr > 1 and "NaN" in result.notes), (ask.__name__, options)
            if "error" in result and ask is not sg.asymptote:
                assert not ((result.error < 0) | (result.error > 1 + 1e-9)).any()


@pytest.mark.parametrize(("lr", "until"), [(1e-6, 1e3), (1e6, 100)])
def test_extreme_rates_follow_the_theory(lr, until):
    model, sgd = sg.Softmax(3, 500), sg.SGD(lr)
    runs, theory = sg.simulate(model, sgd, at=[until], seeds=8), sg.solve(model, sgd, at=[until])
    assert abs(sg.compare(runs, theory).deviation.sel(quantity=["error", "loss"])).max() < 0.05


@pytest.mark.parametrize("activation", ["erf", "relu", "square"])
def test_a_solved_network_stays_solved(activation):
    theory = sg.solve(sg.Committee(2, 2, 1000, activation=activation), sg.SGD(0.05), at=[1e6, 1e12])
    assert (theory.risk < 1e-12).all()
    assert "too small to resolve" in theory.notes


def test_a_stiff_spectrum_reaches_its_law():
    model, sgd = sg.Softmax(3, 500, spectrum=sg.power_spectrum(500, 2)), sg.SGD(1, average=True)
    theory, law = (ask(model, sgd, at=[1e12]).error.item() for ask in (sg.solve, sg.asymptote))
    assert theory == pytest.approx(law, rel=0.02)


def test_a_hopeless_ode_is_refused_early():
    with pytest.raises(sg.UnsupportedError, match="2,000 reached only"):
        sg.solve(sg.Committee(30, 2, 100), sg.SGD(30), 1e12, terms="learning")


WORDS = [
    "power",
    "steps",
    "table",
    "cosine",
    ":",
    ",",
    "=",
    ";",
    " ",
    "1",
    "0",
    "-1",
    "1e400",
    "nan",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=9).map("".join))
def test_flag_values_are_parsed_or_refused(text):
    with contextlib.suppress(sg.InputError):
        assert sg.SGD(parse_schedule(text)).schedule(1.0) >= 0
    with contextlib.suppress(sg.InputError):
        assert parse_matrix("--flag", text).ndim == 2
    with contextlib.suppress(sg.InputError):
        assert len(model_from("softmax", {"classes": 2, "dim": 2, "spectrum": text}).spectrum) == 2


@given(st.floats(0, 1e6), st.floats(1e-3, 1e6), st.sampled_from(["linear", "cosine", "wsd"]))
def test_well_formed_flag_values_are_parsed(lr, until, shape):
    schedule = parse_schedule(f"{shape}:{lr!r},until={until!r}")
    assert schedule([0, until]) == pytest.approx([lr, 0], abs=1e-9 * lr)
    assert parse_matrix("--flag", f"{lr!r},1;2,{until!r}").tolist() == [[lr, 1], [2, until]]
