"""The phase diagram of Veiga et al., for widths p = p0·d^κ and rates γ = γ0·d^(−δ)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sgdcurves import checks
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import MAX_DIM
from sgdcurves.results.build import check_result, settings_of

if TYPE_CHECKING:
    import xarray as xr

_ROUNDING = 1e-9
_LARGEST_EXPONENT = 10.0


class Region(NamedTuple):
    colour: str
    terms: str | None
    risk: str


REGIONS = {
    "perfect": Region("green", "learning", "falls to zero as d^(-(kappa + delta))"),
    "plateau": Region("blue", "all", "rests on a plateau, about proportional to the label noise"),
    "bad": Region("orange", "noise", "stays high, because M is frozen"),
    "no-ode": Region("red", None, "has no deterministic limit"),
}


@dataclass(frozen=True)
class Phase:
    """A point of the phase diagram.

    Attributes:
        kappa: κ, the exponent of the width.
        delta: δ, that of the rate.
        name: "perfect", "plateau", "bad" or "no-ode".
        terms: What to pass to `solve` for the limit d → ∞; None where there is no ODE.
        time_exponent: The natural time is steps/d^time_exponent; None where there is no ODE.
        risk: What the late risk does, in words.
    """

    kappa: float
    delta: float
    name: str
    terms: str | None
    time_exponent: float | None
    risk: str

    def students(self, dim: int, p0: float) -> int:
        """The width p0·dim^κ, to the nearest whole number."""
        return max(1, round(checks.number("p0", p0, positive=True) * _power(dim, self.kappa)))

    def lr(self, dim: int, gamma0: float) -> float:
        """The rate γ0·dim^(−δ)."""
        return checks.number("gamma0", gamma0) * _power(dim, -self.delta)

    def alpha(self, dim: int, time: float) -> float:
        """The α = steps/dim at which the natural time is `time`."""
        if self.time_exponent is None:
            raise UnsupportedError("kappa + delta ≤ −1/2 has no natural time; give alpha instead")
        return checks.number("time", time, positive=True) * _power(dim, self.time_exponent - 1)

    def in_natural_time(self, result: "xr.Dataset") -> "xr.Dataset":
        """The result with a coordinate `natural_time`, which `plot` then uses in place of α."""
        check_result(result)
        if "dim" not in settings_of(result, "model"):
            raise InputError("this result has lost its settings, so its dim is unknown")
        unit = self.alpha(settings_of(result, "model")["dim"], 1.0)
        label = {"long_name": f"steps / dim^{self.time_exponent:g}"}
        return result.assign_coords(natural_time=("alpha", result.alpha.values / unit, label))


def phase(kappa: float, delta: float) -> Phase:
    """The region in which the width grows as dim^kappa and the rate falls as dim^(−delta).

    Only kappa + delta matters. A sum within 1e-9 of a boundary lies on it.

    >>> phase(kappa=0, delta=0.5).name, phase(kappa=0.25, delta=-0.25).name
    ('perfect', 'plateau')
    """
    kappa = checks.number("kappa", kappa, signed=True, most=_LARGEST_EXPONENT)
    delta = checks.number("delta", delta, signed=True, most=_LARGEST_EXPONENT)
    total = kappa + delta
    name, exponent = "no-ode", None
    if abs(total) <= _ROUNDING:
        name, exponent = "plateau", 1.0
    elif total > 0:
        name, exponent = "perfect", 1 + total
    elif total > _ROUNDING - 0.5:
        name, exponent = "bad", 1 + 2 * total
    return Phase(kappa, delta, name, REGIONS[name].terms, exponent, REGIONS[name].risk)


def _power(dim: int, exponent: float) -> float:
    return float(checks.count("dim", dim, least=1, most=MAX_DIM)) ** exponent
