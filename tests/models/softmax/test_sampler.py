"""The examples that skipping keeps, and their weights, against plain normal fields."""

import math

import numba
import numpy as np
import pytest
from scipy import integrate, special, stats

import sgdcurves as sg
from sgdcurves.kernels.memory import aligned_zeros, pointer, vectors
from sgdcurves.kernels.rule import BATCH_ROOM, Request, call_sampler
from sgdcurves.kernels.variates import Stream, generators
from sgdcurves.models.softmax import sampler

EXAMPLES = 400_000


@numba.njit
def one_batch(address, settings, classes, overlaps, residuals, state, clock, stop, out, room):
    own = pointer(settings), classes, classes, pointer(overlaps), classes, pointer(residuals), 0.0
    written = pointer(out[2:]), pointer(out[1]), pointer(out[0]), pointer(room)
    request = Request(*own, vectors(pointer(state)), clock, stop, *written)
    return call_sampler(address, (request,))


def drawn(model, alignment, residual, skip=True, stop=EXAMPLES):
    """The numbers, weights and fields of the examples that are kept for this student."""
    classes, own = model.classes, model.learner(sg.SGD(1), skip).rule(0).sampler
    overlaps = np.append(alignment * (np.eye(classes) - 1 / classes), np.zeros(8))
    given = own.address, own.settings, classes, overlaps, np.full(classes + 8, residual / 2)
    state, out = generators([0], Stream.EXAMPLES), aligned_zeros((classes + 2, BATCH_ROOM))
    clock, found, room = 0, [], aligned_zeros(32 * classes)
    while clock < stop:
        count, clock, _ = one_batch(*given, state, clock, stop, out, room)
        found.append(out[:, :count].copy())
    numbers, weights, *fields = np.hstack(found)
    return numbers, weights, np.array(fields)


def features(fields, alignment):
    """Functions of an example that vanish beyond the boundary layer, as its gradient does."""
    ordered = np.sort(fields, axis=0)
    x, label = alignment * (ordered[-1] - ordered[-2]), fields.argmax(axis=0)
    near, last = np.exp(-x), len(fields) - 1
    own = [1, x, x**3, ordered[-1], ordered[-1] ** 2, ordered[0], label == 0, label == last]
    return np.array([near * one for one in [*own, fields[1] * (label == 0)]])


def score(weights, fields, alignment):
    """The largest distance of the weighted means from plain ones, in standard errors."""
    plain = np.random.default_rng(0).standard_normal((len(fields), EXAMPLES))
    ours, theirs = weights * features(fields, alignment), features(plain, alignment)
    variance = np.square(ours).sum(axis=1) + np.square(theirs).sum(axis=1)
    return np.abs((ours.sum(axis=1) - theirs.sum(axis=1)) / np.sqrt(variance)).max()


@pytest.mark.parametrize(
    ("classes", "alignment", "residual"),
    [(3, 5, 0.2), (3, 9, 0.2), (3, 60, 3), (3, 60, 30), (2, 9, 0.2), (5, 9, 0.2), (5, 30, 0.2)],
)
def test_weighted_examples_have_the_means_of_all(classes, alignment, residual):
    numbers, weights, fields = drawn(sg.Softmax(classes, 50), alignment, residual)
    assert (np.diff(numbers) > 0).all()
    assert stats.kstest(numbers / EXAMPLES, "uniform").pvalue > 1e-3
    assert numbers.size < 0.9 * EXAMPLES
    assert score(weights, fields, alignment) < 4
    assert score(1.1 * weights, fields, alignment) > 4


@pytest.mark.parametrize(("classes", "alignment"), [(3, 6), (3, 9), (5, 30)])
def test_the_weights_make_up_for_the_far_examples(classes, alignment):
    def far(fields):
        top = np.sort(fields, axis=0)[-2:]
        return np.abs(alignment * (top[1] - top[0]) - 8) < 1.5

    _, weights, fields = drawn(sg.Softmax(classes, 50), alignment, 0.2)
    plain = far(np.random.default_rng(0).standard_normal((classes, EXAMPLES))).sum()
    kept = weights[far(fields)]
    assert abs(kept.sum() - plain) < 4 * math.sqrt(np.square(kept).sum() + plain)
    assert kept.size < plain / 3


def test_a_boundary_layer_below_single_precision_keeps_its_gaps():
    _, weights, fields = drawn(sg.Softmax(3, 50), 1e8, 0.2, stop=10**12)
    top = np.sort(fields, axis=0)[-2:]
    near = (weights * np.exp(-1e8 * (top[1] - top[0]))).sum()
    assert near == pytest.approx(1e4 * 1.5 / math.sqrt(math.pi), rel=0.03)


def test_without_skipping_a_spectrum_keeps_every_example():
    model = sg.Softmax(3, 50, spectrum=sg.power_spectrum(50, 1))
    numbers, weights, _ = drawn(model, 1000, 0.2, skip=False, stop=5000)
    np.testing.assert_array_equal([numbers, weights], [np.arange(5000), np.ones(5000)])


@pytest.mark.parametrize("residual", [0.01, 0.25, 1, 3, 9])
def test_weighting_adds_little_to_the_variance_of_the_steps(residual):
    noise, chances = np.polynomial.hermite_e.hermegauss(150)

    def square(x):
        return chances @ special.expit(math.sqrt(2 * residual) * noise - x) ** 2

    onset = sampler.onset_of(residual)
    added = integrate.quad(lambda x: square(x) * math.expm1(x - onset), onset, 150)[0]
    assert added < 1.5e-4 * integrate.quad(square, 0, 150)[0]
