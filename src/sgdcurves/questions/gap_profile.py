"""Error and gradient against the teacher's gap (Kühn et al., Fig. 1)."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.results.build import check_result, settings_of
from sgdcurves.results.labels import boundaries_of
from sgdcurves.results.statistics import mean_and_stderr

_SCALED_GAPS = np.linspace(0, 8, 65)
_NUMBERS = 200_000


def gap_profile(result: xr.Dataset, at: ArrayLike | None = None) -> xr.Dataset:
    """The error and the gradient among examples whose top two teacher fields are a given gap apart.

    They are sampled, with all K classes, from the result's alignment D and residual Δ. At a fixed
    rate the curves for different α collapse onto one when the gap is scaled by D.

    Args:
        result: A `Softmax` result of `simulate` or `solve`.
        at: Some of its times; by default, four over its last three decades.

    Returns:
        A Dataset on `alpha` and `scaled_gap` with `gap`, `error` and `gradient`, the mean of 1 − p
        for the teacher's class. `plot` draws it.

    >>> import sgdcurves as sg
    >>> theory = sg.solve(sg.Softmax(3, 500), sg.SGD(1.0), at=[100, 1000])
    >>> sg.gap_profile(theory, at=[1000]).error.dims
    ('alpha', 'scaled_gap')
    """
    check_result(result)
    model = boundaries_of(settings_of(result, "model"))
    if not (model and model.gaussian) or result.attrs.get("question") == "asymptote":
        raise UnsupportedError(
            "a gap profile needs a Softmax result of simulate or solve, under the cross-entropy"
        )
    alpha = result.alpha.values
    if at is None:
        at = np.unique(result.alpha.sel(alpha=alpha[-1] / 10.0 ** np.arange(4), method="nearest"))
    wanted = checks.times("at", at)
    if not np.isin(wanted, alpha).all():
        raise InputError(f"at must be among the result's own times, {checks.shown(alpha.tolist())}")
    means = [
        mean_and_stderr(result[name].sel(alpha=wanted))[0] for name in ("alignment", "residual")
    ]
    if not (means[0] > 0).all():
        raise InputError("the student is not yet aligned with the teacher; choose later times")
    points = zip(*(mean.values for mean in means), strict=True)
    profiles = np.array([_profile(model.classes, *point) for point in points])
    axes = "alpha", "scaled_gap"
    variables = {
        name: (axes, profiles[:, i]) for i, name in enumerate(("gap", "error", "gradient"))
    }
    coordinates = {"alpha": wanted, "scaled_gap": _SCALED_GAPS}
    return xr.Dataset(variables, coordinates, result.attrs | {"question": "gap_profile"})


def _profile(classes: int, alignment: float, residual: float) -> list[Floats]:
    """The top field is the largest of K − 1 normals plus the gap, weighted by its own density."""
    rng = np.random.default_rng(0)
    u, z = rng.standard_normal((2, max(_NUMBERS // classes, 4000), classes - 1))
    second = u.max(axis=1)
    rivals = alignment * (u - second[:, None]) + np.sqrt(residual) * z
    gaps = _SCALED_GAPS / alignment
    weights = special.softmax(-0.5 * (second + gaps[:, None]) ** 2, axis=1)
    wrong = special.ndtr((rivals.max(axis=1) - _SCALED_GAPS[:, None]) / np.sqrt(residual + 1e-300))
    own = _SCALED_GAPS[:, None] + np.sqrt(residual) * rng.standard_normal(len(u))
    pull = special.expit(special.logsumexp(rivals, axis=1) - own)
    return [gaps, (weights * wrong).sum(axis=1), (weights * pull).sum(axis=1)]
