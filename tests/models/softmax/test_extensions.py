"""The theory of optimisers, labels and spectra, against simulation at dim = 500."""

import numpy as np
import pytest

import sgdcurves as sg

SPECTRUM = sg.power_spectrum(500, 1)
MIX = sg.SGD(2, batch=4, momentum=0.5, weight_decay=0.002, average=True)
PLAIN = sg.Softmax(3, 500)

CASES = {
    "batch": (PLAIN, sg.SGD(4, batch=8)),
    "momentum": (PLAIN, sg.SGD(0.1, momentum=0.9)),
    "weight decay": (PLAIN, sg.SGD(1, weight_decay=0.01)),
    "average": (PLAIN, sg.SGD(1, average=True)),
    "label noise": (sg.Softmax(3, 500, label_noise=0.05), sg.SGD(0.5)),
    "soft teacher": (sg.Softmax(3, 500, teacher_temperature=0.3), sg.SGD(0.5)),
    "spectrum": (sg.Softmax(3, 500, spectrum=SPECTRUM), sg.SGD(0.5)),
    "all": (sg.Softmax(3, 500, 0.05, 0.1, SPECTRUM), MIX),
    "perceptron": (sg.Perceptron(500), MIX),
    "committee": (sg.Committee(3, 2, 500, 0.01), MIX),
}


@pytest.mark.parametrize("case", CASES)
def test_the_mean_is_within_five_percent_or_three_standard_errors(case):
    at = [1, 10, 100, 600]
    runs, theory = (ask(*CASES[case], at=at, seeds=8) for ask in (sg.simulate, sg.solve))
    found = sg.compare(runs, theory)
    allowed = np.maximum(0.05 * found.predicted, 3 * found.stderr)
    assert (abs(found.measured - found.predicted) < allowed).all()


def test_averaging_gives_the_two_thirds_law():
    sgd, at = sg.SGD(1, average=True), [1e3, 1e5]
    for ask in sg.simulate, sg.solve, sg.asymptote:
        error = ask(PLAIN, sgd, at=at).error.values.reshape(-1, 2).mean(axis=0)
        assert np.log10(error[1] / error[0]) / 2 == pytest.approx(-0.67, abs=0.04)


@pytest.mark.parametrize("spectrum", [None, SPECTRUM, np.repeat([2, 0.1, 0], [100, 200, 200])])
@pytest.mark.parametrize("exponent", [0, 0.3])
@pytest.mark.parametrize("average", [False, True])
def test_the_laws_are_the_limit_of_the_theory(spectrum, exponent, average):
    model = sg.Softmax(3, 500, spectrum=spectrum)
    sgd = sg.SGD(sg.schedules.power(2, 200, exponent), batch=2, average=average)
    law = sg.asymptote(model, sgd, at=[1e13, 1e14])
    assert abs(sg.compare(law, sg.solve(model, sgd, at=[1e14])).deviation).max() < 0.02
    assert np.log10(law.error[1] / law.error[0]) == pytest.approx(law.error.exponent, abs=0.01)


@pytest.mark.parametrize("case", ["weight decay", "label noise", "soft teacher"])
def test_floors(case):
    law = sg.asymptote(*CASES[case], at=[1e7])
    assert law.law == "floor"
    assert abs(sg.compare(law, sg.solve(*CASES[case], at=[1e7])).deviation).max() < 1e-4


def test_solve_warns_of_a_long_memory():
    with pytest.warns(UserWarning, match="span 320 examples"):
        assert "span" in sg.solve(PLAIN, sg.SGD(1, batch=32, momentum=0.9), 10).notes


def test_what_has_no_theory_is_refused_with_what_works():
    with pytest.raises(sg.UnsupportedError, match="solve gives the exact curve"):
        sg.asymptote(*CASES["all"], 10)
    with pytest.raises(
        sg.UnsupportedError, match="leave average out, or use simulate, or use solve"
    ):
        sg.asymptote(sg.Perceptron(9), sg.SGD(1, average=True), 10)
    with pytest.raises(sg.UnsupportedError, match="use engine auto"):
        sg.simulate(*CASES["spectrum"], 10, engine="overlaps")


def test_gap_profiles_collapse_and_add_up_to_the_error():
    theory = sg.solve(PLAIN, sg.SGD(1), at=[1e3, 1e6])
    profile = sg.gap_profile(theory, at=[1e3, 1e6])
    assert profile.gap[0, -1] > 9 * profile.gap[1, -1]
    for name in "error", "gradient":
        assert abs(profile[name][0] - profile[name][1]).max() < 0.02
    density_of_the_gap = 3 / (2 * np.sqrt(np.pi))
    total = density_of_the_gap * np.trapezoid(profile.error[1], profile.gap[1])
    assert total == pytest.approx(theory.error[1].item(), rel=0.02)
    assert len(sg.plot(profile).axes) == 4
