import pytest

import sgdcurves as sg


@pytest.mark.parametrize(
    ("labels", "low", "high"), [("real", 0.0, 0.015), ("random-teacher", 0.035, 0.07)]
)
def test_held_out_error_of_three_classes_at_64_components(easy, labels, low, high):
    model = sg.Features(**easy, labels=labels, components=64)
    error = sg.simulate(model, sg.SGD(0.5), at=[100], threads=1).error
    assert low < error.min() <= error.max() < high
