import numba
import numpy as np
import pytest
from plain_sgd import SIGNIFICANCE
from scipy import stats

from sgdcurves.kernels.memory import aligned_zeros, pointer, vectors
from sgdcurves.kernels.variates import (
    Stream,
    draw_normal,
    fill_chi_square,
    fill_falling_chi_square,
    generators,
    random_bits,
)


def generator():
    return generators([0], Stream.EXAMPLES)


def normals(count, state=None):
    out = np.empty(count)
    draw_normal(generator() if state is None else state, out)
    return out


@numba.njit
def draw_chi_square(state, out, count, freedom):
    fill_chi_square(vectors(pointer(state)), pointer(out), count, freedom)
    return out[:count]


def test_bits_are_xoshiro256_plus_plus():
    @numba.njit
    def draw(state, out):
        for i in range(len(out)):
            vectors(pointer(out))[i] = random_bits(vectors(pointer(state)))

    def rotated(x, by):
        return (x << by | x >> (64 - by)) % 2**64

    state, out = generator(), aligned_zeros((20, 8), np.uint64)
    s = state.reshape(4, 8)[:, 5].tolist()
    draw(state, out)
    for drawn in out[:, 5].tolist():
        assert drawn == (rotated((s[0] + s[3]) % 2**64, 23) + s[0]) % 2**64
        shifted = (s[1] << 17) % 2**64
        for target, source in (2, 0), (3, 1), (1, 2), (0, 3):
            s[target] ^= s[source]
        s[2], s[3] = s[2] ^ shifted, rotated(s[3], 45)


def test_normals_have_the_right_body_and_tails():
    edges = np.array([-np.inf, *np.arange(-5, 5.1, 0.25), np.inf])
    state = generator()
    counts = sum(np.histogram(normals(2**20, state), edges)[0] for _ in range(48))

    def fits(sigma):
        expected = np.diff(stats.norm.cdf(edges / sigma)) * counts.sum()
        return stats.chisquare(counts, expected).pvalue > SIGNIFICANCE

    assert fits(1.0)
    assert not fits(1.002)


@pytest.mark.parametrize("lag", [1, 8, 16, 32])
def test_normals_are_independent(lag):
    x = normals(2**21)
    for values in x, x * x:
        assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4 / np.sqrt(x.size)


def test_gaps_are_continuous_far_below_single_precision():
    def near_ties_are_right(x):
        width = 1e-10
        expected = x.size**2 * width / (2 * np.sqrt(np.pi))
        return abs((np.diff(np.sort(x)) < width).sum() - expected) < 5 * np.sqrt(expected)

    assert near_ties_are_right(normals(2**22))
    assert not near_ties_are_right(normals(2**22).astype(np.float32))


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 20, 495, 10**9])
def test_chi_square_is_exact(freedom):
    drawn = draw_chi_square(generator(), np.empty(400_100), 400_003, freedom)
    assert stats.kstest(drawn, stats.chi2(freedom).cdf).pvalue > SIGNIFICANCE
    assert stats.kstest(drawn, stats.chi2(freedom + 0.02 * freedom**0.5).cdf).pvalue < SIGNIFICANCE


def test_falling_chi_square_is_exact():
    @numba.njit
    def draw(state, out):
        for i in range(len(out)):
            fill_falling_chi_square(vectors(pointer(state)), pointer(out[i]), 11, 12)
        return out[:, :11]

    drawn = draw(generator(), np.empty((50_000, 112)))
    for freedom, column in zip(range(12, 1, -1), drawn.T, strict=True):
        assert stats.kstest(column, stats.chi2(freedom).cdf).pvalue > SIGNIFICANCE
        assert stats.kstest(column, stats.chi2(freedom + 0.3).cdf).pvalue < SIGNIFICANCE


def test_chi_square_with_no_freedom_is_zero():
    assert not draw_chi_square(generator(), np.empty(200), 100, 0).any()
