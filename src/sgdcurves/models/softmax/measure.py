"""The test error and loss of given weights, to a relative precision however small they are.

Plain sampling would need 1e9 examples to resolve an error of 1e-5. Here each draw keeps its top
teacher class, and that class's field x is redrawn above the runner-up's with all else fixed. The
logits are linear in x, so the student is right on an interval: the error is a difference of Φ.
The loss is sampled at a gap drawn on the boundary layer's own scale. Each draw is used with both
signs of the residual noise.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import lane_numbers, spread, sqrt, where
from sgdcurves.kernels.memory import Pointer, gather, load, pointer, shifted, store, vectors
from sgdcurves.kernels.variates import OVERRUN, Stream, fill_normal, generators, uniform_pair
from sgdcurves.kernels.vector_math import exp, log, maximum, minimum, normal_density, normal_tail
from sgdcurves.kernels.vector_types import WIDTH, Lanes
from sgdcurves.models.base import Curves, State
from sgdcurves.optimizer import Optimizer

if TYPE_CHECKING:
    from sgdcurves.models.softmax.model import Softmax

# Drawing stops below this relative standard error: under 1%, with room for its own uncertainty.
PRECISION = 0.008
_DRAWS_PER_ROUND = 33 * OVERRUN  # not a power of two, whose rows would collide in the cache
_MANY, _WIDE_ROUND = 128, 9 * OVERRUN  # a draw of many classes is dear, and often few are enough
_MAX_ROUNDS = 1000
_NUMBERS_AT_ONCE = 2**15  # states are taken a few at a time, to stay in the cache
_MOST_IN_KERNEL, _STATES_IN_KERNEL, _FEWEST_ROUNDED = 8, 32, 64
_FAR = 40.0  # beyond any normal variate
_THIN = 1e-3  # below this width, the midpoint rule is better than a difference of Φ


def error_and_loss(
    states: State,
    steepness: Floats,
    seed: int,
    mixing: Floats | None = None,
    hinge: bool = False,
    other_loss: Callable[[Floats, Floats, Floats, Floats], Floats] | None = None,
    may_round: bool = False,
    only: int = 0,
) -> Curves:
    """The error and loss of the logits M·u + F·z for a stack of states, and their standard errors.

    A seed uses the same draws at every α, so its curve has no jitter from measuring.

    Args:
        steepness: About how fast the loss falls with the gap. It affects only the cost.
        mixing: B, if the teacher fields are B times independent normals.
        hinge: Measure the hinge loss, not the cross-entropy.
        other_loss: Each draw's loss, from u, M·u, F·z and the clean label's loss.
        may_round: With many classes, take the products in single precision.
        only: Take just so many draws, a multiple of 32, whatever precision they give.
    """
    (overlaps, factor), (count, classes, columns) = (
        map(np.ascontiguousarray, states),
        states.factor.shape,
    )
    generator = generators([seed], Stream.MEASUREMENT)
    is_rounded = may_round and classes >= _FEWEST_ROUNDED
    size = only or (
        _WIDE_ROUND if classes >= _MANY else _DRAWS_PER_ROUND * (3 if classes < 8 else 1)
    )
    normals, uniforms = np.empty((classes + columns, size)), np.empty(size)
    # Given the other fields, field a has the deviation deviations[a] and the z-score scores[a].
    unmixing = None if mixing is None else np.linalg.inv(mixing).T
    deviations = np.ones(classes) if unmixing is None else 1 / np.linalg.norm(unmixing, axis=1)
    sums, squares, means, stderrs = np.zeros((4, count, 2))
    of_fields, of_noise = (_products(part, is_rounded) for part in (overlaps, factor))
    # A few classes are multiplied in the kernel, so that threads seldom wait for Python's lock.
    in_kernel = classes <= _MOST_IN_KERNEL and other_loss is None
    together = _STATES_IN_KERNEL if in_kernel else 1 + _NUMBERS_AT_ONCE // (classes * size)
    rough, (signal, noise) = np.arange(count), np.empty((2, 1, classes * in_kernel, size))
    for draws in range(size, (_MAX_ROUNDS + 1) * size, size):
        _draw(generator, normals, uniforms)
        u = scores = normals[:classes]
        if mixing is not None and unmixing is not None:
            u, scores = mixing @ u, deviations[:, None] * (unmixing @ u)
        for first in range(0, rough.size, together):
            some = rough[first : first + together]
            # A slice copies nothing, which counts where one state is large.
            rows = some if some.size > 1 else slice(some[0], some[0] + 1)
            own, z = State(overlaps[rows], factor[rows]), normals[classes:]
            if not in_kernel:
                signal, noise = of_fields(rows, u), of_noise(rows, z)
            values, shared = np.empty((some.size, 2, size)), (u, scores, deviations, uniforms)
            _score_each(*own, z, in_kernel, signal, noise, steepness[some], *shared, hinge, values)
            for i in range(some.size) if other_loss else ():
                values[i, 1] = other_loss(u, signal[i], noise[i], values[i, 1])  # type: ignore[misc]
            sums[some] += values.sum(axis=2)
            squares[some] += np.einsum("nij,nij->ni", values, values)
        means[rough] = sums[rough] / draws
        stderrs[rough] = np.sqrt((squares[rough] / draws - means[rough] ** 2).clip(0) / (draws - 1))
        rough = rough[~(stderrs[rough] <= PRECISION * means[rough]).all(axis=1)]
        if only or rough.size == 0:
            break
    names = "error", "loss", "error_stderr", "loss_stderr"
    return dict(zip(names, [*means.T, *stderrs.T], strict=True))


def _products(matrices: Floats, is_rounded: bool) -> Callable[[Any, Floats], Floats]:
    """A function that multiplies draws by some of the matrices."""
    if not is_rounded:
        return lambda rows, draws: matrices[rows] @ draws
    # The diagonal grows without bound, so it keeps its double precision.
    rest, places = matrices.astype(np.float32), np.arange(min(matrices.shape[1:]))
    diagonal, rest[:, places, places] = matrices[:, places, places, None], 0.0

    def rounded(rows: Any, draws: Floats) -> Floats:
        product = (rest[rows] @ draws.astype(np.float32)).astype(float)
        product[:, : places.size] += diagonal[rows] * draws[: places.size]
        return product

    return rounded


@kernel
def _draw(state: NDArray[np.uint64], normals: Floats, uniforms: Floats) -> None:
    generator = vectors(pointer(state))
    fill_normal(generator, pointer(normals), normals.size, True)
    for start in range(0, uniforms.size, WIDTH):
        store(pointer(uniforms), start, uniform_pair(generator)[0])


@kernel
def _score_each(
    overlaps: Floats,
    factors: Floats,
    normals: Floats,
    multiplies: bool,
    signals: Floats,
    noises: Floats,
    steepness: Floats,
    fields: Floats,
    scores: Floats,
    deviations: Floats,
    uniforms: Floats,
    hinge: bool,
    values: Floats,
) -> None:
    for i in range(len(overlaps)):
        place = 0 if multiplies else i
        signal, noise, steep, out = signals[place], noises[place], steepness[i], values[i]
        if multiplies:
            _multiply(overlaps[i], fields, signal)
            _multiply(factors[i], normals, noise)
        _score(overlaps[i], signal, noise, steep, fields, scores, deviations, uniforms, hinge, out)


@inline
def _multiply(matrix: Floats, draws: Floats, out: Floats) -> None:
    (rows, columns), size = matrix.shape, draws.shape[1]
    for start in range(0, size, WIDTH):
        for a in range(rows):
            total = spread(0.0)
            for b in range(columns):
                total += matrix[a, b] * load(pointer(draws), b * size + start)
            store(pointer(out), a * size + start, total)


@inline
def _score(
    overlaps: Floats,
    signal: Floats,
    noise: Floats,
    steepness: float,
    fields: Floats,
    scores: Floats,
    deviations: Floats,
    uniforms: Floats,
    hinge: bool,
    values: Floats,
) -> None:
    """Write each draw's estimate of the error and of the loss."""
    classes, draws = fields.shape
    for start in range(0, draws, WIDTH):
        label, width = _top_and_gap(shifted(pointer(fields), start), classes, draws)
        own = label * draws + lane_numbers() + start
        own_signal, own_noise = gather(pointer(signal), own), gather(pointer(noise), own)
        # From here on, the label's field is counted in its own standard deviations.
        unit = gather(pointer(deviations), label)
        width /= unit
        second = gather(pointer(scores), own) - width
        # Robert's best exponential rate for a normal tail, plus the rate at which the loss falls.
        rate = 0.5 * (second + sqrt(second * second + 4.0)) + steepness
        uniform = load(pointer(uniforms), start)
        gap = -log(uniform) / rate
        own_slope = gather(pointer(overlaps), label * (classes + 1))
        plus = minus = (spread(0.0), spread(_FAR), spread(0.0), spread(0.0))
        for a in range(classes):
            # The label's lead over class a is lead ± jitter + slope·gap.
            slope = unit * (own_slope - gather(shifted(pointer(overlaps), a * classes), label))
            lead = own_signal - load(pointer(signal), a * draws + start) - slope * width
            jitter = own_noise - load(pointer(noise), a * draws + start)
            lead = where(label == a, 1e300, lead)
            plus = _with_rival(plus, lead + jitter, slope, gap, hinge)
            minus = _with_rival(minus, lead - jitter, slope, gap, hinge)
        scale = 0.5 / normal_tail(second)
        wrong = _wrong_mass(second, plus[0], plus[1]) + _wrong_mass(second, minus[0], minus[1])
        loss = plus[2] + minus[2] if hinge else _loss(*plus[2:]) + _loss(*minus[2:])
        weight = normal_density(second + gap) / (rate * uniform)
        store(pointer(values), start, scale * wrong)
        store(pointer(values), draws + start, scale * weight * loss)


@inline
def _top_and_gap(u: Pointer, classes: int, stride: int) -> tuple[Lanes, Lanes]:
    label, top, second = spread(0.0), load(u, 0), spread(-math.inf)
    for a in range(1, classes):
        field = load(u, a * stride)
        label = where(field > top, a, label)
        second = maximum(second, minimum(top, field))
        top = maximum(top, field)
    return label, top - second


@inline
def _with_rival(
    so_far: tuple[Lanes, Lanes, Lanes, Lanes], lead: Lanes, slope: Lanes, gap: Lanes, margin: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Add a rival to the gaps at which the student is right, and to the softmax's denominator.

    The rivals' part of that denominator is kept as e^peak·rest, so that it cannot overflow.
    """
    low, high, peak, rest = so_far
    rising = slope >= 0.0
    crossing = -lead / where(rising, slope + 1e-300, slope)
    low = where(rising, maximum(low, crossing), low)
    high = where(rising, high, minimum(high, crossing))
    excess = (1.0 if margin else 0.0) - (lead + slope * gap) - peak
    higher = excess > 0.0
    term = exp(where(higher, -excess, excess))
    return (
        low,
        high,
        where(higher, peak + excess, peak),
        where(higher, rest * term + 1.0, rest + term),
    )


@inline
def _loss(peak: Lanes, rest: Lanes) -> Lanes:
    return peak + log(exp(-peak) + rest)


@inline
def _wrong_mass(second: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """The normal mass above `second` whose gap lies outside (low, high)."""
    low = minimum(low, spread(_FAR))
    thin = low * normal_density(second + 0.5 * low)
    below = where(low < _THIN, thin, normal_tail(second) - normal_tail(second + low))
    return below + normal_tail(second + maximum(low, high))


def has_raw_overlaps(model: "Softmax", sgd: Optimizer) -> bool:
    """Whether the mean student stays still. With a spectrum, D and Δ are not plain overlaps."""
    moved = sgd.weight_decay > 0 or sgd.spherical or not sgd.ignores_rotations
    return model.spectrum is None and model.criterion != "squared" and not moved


def raw_overlaps(
    classes: int, alignment: Any, residual: Any, mean_overlap: float, mean_norm: float
) -> dict[str, Any]:
    """R, S, Q and C of Kühn et al. (Eq. 5), averaged over the classes.

    SGD never moves the mean student, so R + (K−1)S = `mean_overlap` and Q + (K−1)C = `mean_norm`
    keep their first values: 0 and 1 as dim → ∞.
    """
    centred_norm = residual + alignment**2
    cross, shared = (mean_overlap - alignment) / classes, (mean_norm - centred_norm) / classes
    return {"R": cross + alignment, "S": cross, "Q": shared + centred_norm, "C": shared}
