"""Random variates, eight at a time, from eight xoshiro256++ streams (Blackman and Vigna, 2021).

A generator belongs to one run, so a run's numbers never depend on its neighbours.
"""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import inline, kernel
from sgdcurves.kernels.lanes import (
    as_bits,
    as_lanes,
    as_singles,
    as_words,
    halves,
    lane_numbers,
    packed,
    polynomial,
    signed_value,
    spread,
    sqrt,
    where,
)
from sgdcurves.kernels.memory import Pointer, aligned_zeros, load, pointer, shifted, store, vectors
from sgdcurves.kernels.vector_math import fit_polynomial, log, maximum, minimum
from sgdcurves.kernels.vector_types import WIDTH, Bits, Lanes, Singles, Words

GENERATOR_WORDS = 4 * WIDTH
# Normals come four vectors at a time, so a buffer needs this much room past its last one.
OVERRUN = 4 * WIDTH

_ONE = 1023 << 52
_TOP_32_OF_FRACTION = (2**32 - 1) << 20
_BELOW_SINGLE_PRECISION = 2**29 - 1
_ALL_LANES = 2**WIDTH - 1
_SINGLE_ONE, _SINGLE_ROOT_HALF = np.array([1, math.sqrt(0.5)], "f4").view("i4").tolist()
_MINUS_2_LOG = fit_polynomial(
    lambda x: -2 * math.log1p(x) / x, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 7
)
_SIN = fit_polynomial(lambda x: math.sin(math.pi * math.sqrt(x)) / math.sqrt(x), 0, 0.25, 4)
_COS = fit_polynomial(lambda x: math.cos(math.pi * math.sqrt(x)), 0, 0.25, 4)


class Stream(IntEnum):
    """The independent streams of one seed."""

    START = 0
    EXAMPLES = 1
    MEASUREMENT = 2
    DIRECTIONS = 3
    ROWS = 4
    ORDER = 5


def numpy_generator(seed: int, stream: Stream) -> np.random.Generator:
    """NumPy's generator for a stream, for work outside the compiled loops."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream),)))


def generators(seeds: list[int], stream: Stream) -> NDArray[np.uint64]:
    """The state of one vector generator for each seed, as rows."""
    states = aligned_zeros((len(seeds), GENERATOR_WORDS), np.uint64)
    for state, seed in zip(states, seeds, strict=True):
        sequence = np.random.SeedSequence(seed, spawn_key=(int(stream),))
        state[:] = sequence.generate_state(GENERATOR_WORDS, np.uint64)
    return states


@inline
def random_bits(generator: Pointer) -> Bits:
    a, b, c, d = generator[0], generator[1], generator[2], generator[3]
    mixed = a + d
    result = ((mixed << 23) | (mixed >> 41)) + a
    c ^= a
    d ^= b
    generator[0] = a ^ d
    generator[1] = b ^ c
    generator[2] = c ^ (b << 17)
    generator[3] = (d << 45) | (d >> 19)
    return result


@inline
def _unit_interval(bits: Bits) -> Lanes:
    """The midpoint of one of 2³² equal cells of (0, 1), chosen by bits 20 to 51."""
    return as_lanes((bits & _TOP_32_OF_FRACTION) | _ONE) - (1 - 2.0**-33)


@inline
def uniform_pair(generator: Pointer) -> tuple[Lanes, Lanes]:
    bits = random_bits(generator)
    return _unit_interval(bits >> 12), _unit_interval(bits << 20)


@inline
def minus_two_log(x: Singles, power: int) -> Singles:
    """−2 log(x/2^power)."""
    scaled = as_words(x) + (_SINGLE_ONE - _SINGLE_ROOT_HALF)
    exponent = signed_value(scaled >> 23) - (127 + power)
    rest = as_singles((scaled & (2**23 - 1)) + _SINGLE_ROOT_HALF) - 1.0
    return rest * polynomial(rest, _MINUS_2_LOG) - 2 * math.log(2) * exponent


@inline
def uniform_singles(words: Words) -> Singles:
    """Uniform variates on (0, 1], from the top 31 bits of each word."""
    return (signed_value(words >> 1) + 0.5) * 2.0**-31


@inline
def exponential_singles(words: Words) -> Singles:
    """Exponential variates of mean two, from the same bits. They reach 6.6²."""
    return minus_two_log(signed_value(words >> 1) + 0.5, 31)


@inline
def exponential_pair(generator: Pointer) -> tuple[Lanes, Lanes]:
    return halves(exponential_singles(as_words(random_bits(generator))))


@inline
def _store_doubled(out: Pointer, start: int, singles: Singles, bits: Bits, fine: bool) -> None:
    low, high = halves(singles)
    if fine:
        low = as_lanes(as_bits(low) | (bits & _BELOW_SINGLE_PRECISION))
        high = as_lanes(as_bits(high) | ((bits >> 32) & _BELOW_SINGLE_PRECISION))
    store(out, start, low)
    store(out, start + WIDTH, high)


@inline
def normal_singles(generator: Pointer) -> tuple[Singles, Singles, Bits, Bits]:
    """Box and Muller's transform on half a circle, with a random sign; and the bits drawn."""
    for_radius, for_angle = random_bits(generator), random_bits(generator)
    words = as_words(for_radius)
    radius = as_singles(as_words(sqrt(exponential_singles(words))) ^ (words << 31))
    angle = signed_value(as_words(for_angle)) * 2.0**-32
    square = angle * angle
    cos, sin = polynomial(square, _COS), angle * polynomial(square, _SIN)
    return radius * cos, radius * sin, for_angle, for_radius


@inline
def fill_normal(generator: Pointer, out: Pointer, count: int, fine: bool = False) -> None:
    """Standard normals of single precision.

    `fine` fills the bits below single precision at random. That keeps two teacher fields from
    tying, however thin the boundary layer between them.
    """
    for start in range(0, count, OVERRUN):
        first, second, first_bits, second_bits = normal_singles(generator)
        _store_doubled(out, start, first, first_bits, fine)
        _store_doubled(out, start + 2 * WIDTH, second, second_bits, fine)


@inline
def fill_chi_square(generator: Pointer, out: Pointer, count: int, freedom: int) -> None:
    """Exact χ² variates, by the gamma sampler of Marsaglia and Tsang (2000).

    The room past `count` must hold two overruns.
    """
    fill_normal(generator, out, count)
    shape, spare = freedom / 2 - 1 / 3, shifted(out, count + OVERRUN - count % WIDTH)
    step = 1 / math.sqrt(9 * abs(shape))
    if freedom < 2:
        for start in range(0, count, WIDTH):
            store(out, start, freedom * load(out, start) * load(out, start))
        return
    for start in range(0, count, 2 * WIDTH):
        first, second = uniform_pair(generator)
        for place in range(start, start + 2 * WIDTH, WIDTH):
            _accept(generator, shape, step, first, shifted(out, place), spare)
            first = second


@inline
def fill_falling_chi_square(generator: Pointer, out: Pointer, count: int, freedom: int) -> None:
    """The same, with one degree of freedom fewer each time. The last must have two or more."""
    fill_normal(generator, out, count)
    spare = shifted(out, count + OVERRUN - count % WIDTH)
    for start in range(0, count, WIDTH):
        own = maximum(freedom - start - lane_numbers(), spread(2.0))
        to_chi_square(generator, own, shifted(out, start), spare)


@inline
def to_chi_square(generator: Pointer, freedom: Lanes, out: Pointer, spare: Pointer) -> None:
    """Turn eight normals into χ² variates, each with its own two or more degrees of freedom."""
    shape = freedom * 0.5 - 1 / 3
    _accept(generator, shape, 1.0 / sqrt(9.0 * shape), uniform_pair(generator)[0], out, spare)


@inline
def _accept(
    generator: Pointer, shape: Lanes, step: Lanes, uniform: Lanes, out: Pointer, spare: Pointer
) -> None:
    """Turn eight normals into χ² variates, drawing again where one is rejected."""
    result = _gamma(shape, step * load(out, 0), uniform)
    while packed(result < 0.0):
        fill_normal(generator, spare, WIDTH)
        again = _gamma(shape, step * load(spare, 0), uniform_pair(generator)[0])
        result = where(result < 0.0, again, result)
    store(out, 0, 2.0 * result)


@inline
def _gamma(shape: Lanes, w: Lanes, uniform: Lanes) -> Lanes:
    """The proposal shape·(1 + w)³ where it is accepted, and −1 elsewhere."""
    root = 1.0 + w
    proposal = shape * root * root * root
    square = w * w
    # The logarithm's Taylor remainder bounds the test, and nearly always settles it.
    sure = (1.0 - uniform) * minimum(root, spread(1.0)) > 0.75 * shape * square * square
    if packed(sure) == _ALL_LANES:
        return proposal
    excess = log(where(root > 0.0, root, 1.0)) - w + square * (0.5 - w * (1 / 3))
    return where(sure | ((root > 0.0) & (log(uniform) < 3 * shape * excess)), proposal, -1.0)


@kernel
def draw_normal(state: NDArray[np.uint64], out: NDArray[np.float64]) -> None:
    """Fill an array whose size is a multiple of `OVERRUN`."""
    fill_normal(vectors(pointer(state)), pointer(out), out.size - out.size % OVERRUN, True)
