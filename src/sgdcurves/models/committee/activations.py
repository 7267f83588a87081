"""A committee's activations: a name, a polynomial, or a user's function of one number."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numpy.polynomial import HermiteE
from scipy import special

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.fingerprint import fingerprint, plain
from sgdcurves.models import user_code
from sgdcurves.models.committee.polynomial import SERIES, Series, derivative_means
from sgdcurves.theory.gaussian_averages import ACTIVATIONS
from sgdcurves.words import numbers

# Half the width of the central difference. A smooth σ' is then good to about 1e-10.
_STEP = 2.0**-18
_HERMITE = "hermite:"

# σ and σ', on arrays.
_NAMED: dict[str, Any] = {
    "erf": lambda x: (special.erf(x / math.sqrt(2)), math.sqrt(2 / math.pi) * np.exp(-x * x / 2)),
    "relu": lambda x: (np.maximum(x, 0.0), x > 0),
    "square": lambda x: (x * x, 2 * x),
    "identity": lambda x: (x, 1.0),
    "tanh": lambda x: (value := np.tanh(x), 1 - value * value),
}


def checked_activation(name: str, given: Any) -> Any:
    if isinstance(given, str) and given.startswith(_HERMITE):
        given = HermiteE(numbers(name, given.removeprefix(_HERMITE)) or [0.0])
    if isinstance(given, SERIES):
        return Series.of(name, given)
    if callable(given):
        compiled_activation(given)
    elif not isinstance(given, Series):
        checks.choice(name, given, ACTIVATIONS)
    return given


def described(name: str, activation: Any) -> dict[str, Any]:
    """As results record it."""
    if isinstance(activation, Series):
        return {name: _HERMITE + ",".join(repr(x).removesuffix(".0") for x in activation.hermite)}
    if not callable(activation):
        return {name: activation}
    own = user_code.described("activation", activation)
    return {name.removesuffix("activation") + key: value for key, value in own.items()}


def on_arrays(activation: Any) -> Callable[[Floats], tuple[Floats, Floats]]:
    """σ and σ' on a matrix."""
    if isinstance(activation, Series):
        return activation.on_arrays
    return _looped(compiled_activation(activation)) if callable(activation) else _NAMED[activation]


def means_of(activation: Any, variances: Floats, count: int) -> Floats:
    """E[σ^(n)(x)] for n below `count`, along a new last axis."""
    if isinstance(activation, Series):
        return activation.derivative_means(variances, count)
    return derivative_means(on_arrays(activation), variances, count)


@lru_cache(maxsize=32)
def _looped(value_and_slope: Any) -> Any:
    @numba.njit(nogil=True)
    def sigma(x: Floats) -> tuple[Floats, Floats]:
        values, slopes = np.empty(x.shape), np.empty(x.shape)
        for i in range(x.shape[0]):
            for a in range(x.shape[1]):
                values[i, a], slopes[i, a] = value_and_slope(x[i, a])
        return values, slopes

    return sigma


def compiled_activation(function: Any) -> Any:
    """A compiled function from x to σ(x) and σ'(x)."""
    if not inspect.isfunction(plain(function)):  # such as np.sin, which numba knows
        function = _wrapped(function)
    return _compiled(function, fingerprint(function))


@lru_cache(maxsize=32)
def _wrapped(function: Any) -> Any:
    return lambda x: function(x)


@lru_cache(maxsize=32)
def _compiled(function: Any, fingerprint: str) -> Any:
    if user_code.required_arguments(function) != 1:
        raise InputError("activation must be a name, or a function of one number")
    value = user_code.compiled("activation", function, (numba.float64,))
    for x in -3.1, -0.4, 0.0, 0.3, 2.9:
        try:
            finite = math.isfinite(value(x))
        except Exception as error:
            raise InputError(f"activation must return a number, but at {x}: {error}") from error
        if not finite:
            raise InputError(f"activation is {value(x)} at {x}; keep it finite for every field")

    @numba.njit(error_model="numpy", nogil=True)
    def value_and_slope(x: float) -> tuple[float, float]:
        # At a kink at zero, as the ReLU has, a unit that starts there stays still, as in PyTorch.
        centre = x if abs(x) > _STEP else x + (_STEP if x > 0 else -_STEP)
        return 1.0 * value(x), (value(centre + _STEP) - value(centre - _STEP)) / (2 * _STEP)

    return value_and_slope
