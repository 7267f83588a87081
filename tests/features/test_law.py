import numpy as np
import pytest
from row_reference import blobs

import sgdcurves as sg
from sgdcurves.features.teacher import density_at_zero
from sgdcurves.models.softmax.boundary_layer import gap_density

ALPHA = np.geomspace(300, 3000, 6)


def gaussian(classes):
    x = np.random.default_rng(0).standard_normal((120_000, 32), dtype=np.float32)
    return sg.Features(x, np.arange(len(x)) % classes, "random-teacher", test=0.2)


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_gaussian_rows_have_the_papers_density(classes):
    assert gaussian(classes)._teacher.margin_density == pytest.approx(
        gap_density(classes), rel=0.06
    )


@pytest.mark.parametrize(("slope", "expected"), [(-1, 1.0), (3, 3 / np.expm1(3))])
def test_the_density_is_not_biased_by_its_slope(slope, expected):
    quantiles = (np.arange(50_000) + 0.5) / 50_000
    top = np.expm1(slope) if slope > 0 else -1
    assert density_at_zero(np.log1p(quantiles * top) / slope) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "sgd",
    [
        sg.SGD(1.0),
        sg.SGD(1.0, batch=2, momentum=0.5),
        sg.SGD(sg.schedules.steps([0, 20], [8, 4]), batch=4),
    ],
)
def test_the_law_predicts_the_simulation(sgd):
    model = gaussian(3)
    law = model.law(sgd, ALPHA)
    runs = sg.simulate(model, sgd, at=ALPHA, seeds=8, threads=1).mean("seed")
    for name, predicted in law.curves.items():
        assert (runs[name] / predicted).mean() == pytest.approx(1, abs=0.1), name
    assert law.exponents["error"] == pytest.approx(-1 / 3)
    assert "approximation" in law.notes[0]


@pytest.mark.parametrize(
    ("keywords", "lr", "message"),
    [
        ({}, 1.0, "real labels"),
        ({"labels": "random-teacher", "whiten": False}, 1.0, "whitened"),
        ({"labels": "teacher"}, 1.0, "too few rows"),
        ({"labels": "random-teacher"}, sg.schedules.cosine(1, 10), "rate is zero"),
    ],
)
def test_where_no_law_applies_it_says_why(keywords, lr, message):
    with pytest.raises(sg.UnsupportedError, match=message):
        sg.Features(*blobs(2000, spread=0.3), **keywords).law(sg.SGD(lr), ALPHA)
