"""Setting a path of overlaps against others, solved with fewer points or from a nudged start."""

import math
from collections.abc import Mapping

import numpy as np

from sgdcurves.arrays import Floats
from sgdcurves.theory.finite_size import Gap
from sgdcurves.theory.overlap_flow import Parts, Point

_PARTED = 0.2  # a gap in the overlaps, as a share of the students' lengths
_LOST_IN_ROUNDING = 1e-13  # a value, as a share of its curve's largest
_ROUNDING = 1e-15  # and the error of a difference of such numbers
_POOR, _WORTHLESS = 0.1, 0.5  # relative errors, for a caution and for NaN


def looks(begin: float, end: float) -> Floats:
    """Times at which to compare."""
    times = begin + (end - begin) * np.geomspace(1e-6, 1, 73)[:-1]
    return times[times > begin]


def _gaps(one: Point, other: Point) -> Floats:
    """At each of the first path's times. It is infinite where the other has ended."""
    count, gaps = len(other.gram), np.full(len(one.gram), np.inf)
    size = np.abs(one.q).max(axis=(1, 2))
    size = np.maximum(size[:count], 1e-3 * np.clip(size.max(), 1e-300, 1))  # from zero, not at once
    in_q = np.abs(one.q[:count] - other.q).max(axis=(1, 2)) / (2 * size)
    in_m = np.abs(one.overlaps[:count] - other.overlaps).max(axis=(1, 2)) / np.sqrt(size)
    gaps[:count] = np.maximum(in_q, in_m)
    return gaps


def last_good(times: Floats, path: Point, others: list[Point], strict: bool) -> tuple[int, str]:
    """How many times to keep, and why no more. Unless `strict`, a brief parting is let pass."""
    gaps = np.max([_gaps(path, other) for other in others], axis=0)
    for i in np.flatnonzero(gaps > _PARTED):
        if strict or (gaps[i : np.searchsorted(times, 1.1 * times[i]) + 1] > _PARTED).all():
            kept = 1 + np.flatnonzero(gaps[:i] < _PARTED / 10).max(initial=-1)
            return int(kept), (
                f"By alpha = {times[i]:.4g} the curve hangs on the errors of its sampled averages, "
                "as it does where the drift is tiny: on a plateau, or at a small overlap. From "
                f"alpha = {times[kept]:.4g} on it is NaN; use simulate, or a smooth rule with at "
                "most four fields, whose averages are exact."
            )
    return times.size, ""


def relative_errors(curve: Floats, rivals: list[Floats]) -> Floats:
    """A bound at each α, relative to the largest entry there: twice the widest gap."""
    curve, worst = curve.reshape(len(curve), -1), np.zeros(len(curve))
    sizes = np.nan_to_num(np.abs(curve), posinf=0.0).max(axis=1)
    crosses_zero = curve.shape[1] == 1 and min(curve.max(), -curve.min()) > 1e-9 * sizes.max()
    sizes = np.maximum(sizes, sizes.max() * (1 if crosses_zero else _LOST_IN_ROUNDING) + 1e-300)
    for rival in rivals:
        count = min(len(rival), len(curve))
        gaps = np.abs(rival[:count].reshape(count, -1) - curve[:count]).max(axis=1)
        worst[:count] = np.fmax(worst[:count], gaps / sizes[:count])
    return 2 * worst + _ROUNDING * sizes.max() / sizes


def trusted(name: str, curve: Floats, errors: Floats) -> tuple[Floats, float, list[str]]:
    """The curve after its start, less its worthless points; its accuracy; and a caution."""
    # From zero, a symmetry may rightly keep M at nothing but sampling error.
    is_judged = name != "M" or curve[0].any()
    curve, errors = curve[1:].copy(), errors[1:]
    lost = is_judged & (errors > _WORTHLESS)
    curve[lost] = np.nan
    accuracy = float(errors[~lost].max()) if not lost.all() else math.nan
    cautions = [
        f"{name} is NaN where the sampled averages leave it uncertain by more than "
        f"{_WORTHLESS:.0%}; use simulate."
    ] * bool(lost.any())
    cautions += [
        f"The sampled averages leave {name} uncertain by more than {_POOR:.0%} at some times: see "
        "its attribute accuracy, and check with simulate."
    ] * bool(is_judged and accuracy > _POOR)
    return curve, accuracy, cautions


def accuracy_note(accuracies: Mapping[str, float]) -> str:
    each = ", ".join(f"{name} {value:.1e}" for name, value in accuracies.items())
    return (
        f"The averages are numerical. Bound on the relative error, from other points: {each}. "
        f"A value below {_LOST_IN_ROUNDING:g} of its curve's largest is lost in rounding."
    )


def nudged(parts: Parts, size: float) -> Parts:
    """The start, moved by this share of its lengths. Twins and dead students stay so."""
    m, v, rng = parts["m"], parts["v"], np.random.default_rng(0)
    q = (m @ m.swapaxes(1, 2) + v).sum(axis=0)
    variances, axes = np.linalg.eigh(q)
    # A random mix of the students' own fields is the same for twins.
    shift = axes * np.sqrt(np.where(variances > 1e-13 * q.max(), variances, 0.0)) @ axes.T
    shift = shift @ rng.standard_normal(m.shape[1:]) * size * (np.diag(q) > 0)[:, None]
    return {**parts, **{name: parts[name] + shift for name in ("m", "mean_m") if name in parts}}


def on_a_ridge(times: Floats, path: Point, other: Point, dim: int, begin: float) -> list[Gap]:
    """A gap, if the path from the nudged start has gone elsewhere."""
    gaps, nudge = _gaps(path, other)[: times.size], 3 / math.sqrt(dim)
    cause = (
        f"The start is on or near a ridge, off which their noise pushes runs at dim = {dim}; to "
        'follow them, use init "gaussian" or simulate.'
    )
    return [
        Gap(times[:i][gaps[:i] < _PARTED / 4 + nudge].max(initial=begin), math.inf, cause)
        for i in np.flatnonzero(gaps > _PARTED + nudge)[:1]
    ]
