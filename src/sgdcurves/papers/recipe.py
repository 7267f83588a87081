"""What a recipe is given and what it returns: a figure, and claims set against the runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import sgdcurves as sg

T = TypeVar("T")

PREFACTOR_TOLERANCE, EXPONENT_TOLERANCE = 0.05, 0.03


class Claim(NamedTuple):
    """`holds` is None where the claim was skipped, or lies beyond the run's horizon."""

    name: str
    source: str
    predicted: float | None
    measured: float | None
    error: float | None  # the standard error of `measured`
    tolerance: float | None
    holds: bool | None


class Page(NamedTuple):
    """One figure, with the data behind it and the claims that they test."""

    caption: str
    figure: Figure | None
    data: dict[str, xr.Dataset]
    claims: list[Claim]


class Curves(NamedTuple):
    runs: xr.Dataset
    law: xr.Dataset
    theory: xr.Dataset


@dataclass(frozen=True)
class Lab:
    """The size of a reproduction, and a way to make many runs at once.

    `simulate` takes a dict of keyword arguments for each run of `sgdcurves.simulate`, and returns
    the results under the same keys. It shares them among the cores, and keeps the finished ones.
    """

    quick: bool
    features: Path | None
    simulate: Callable[[Mapping[Any, dict[str, Any]]], dict[Any, xr.Dataset]] = field(repr=False)
    device: str = "cpu"

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def curves(
        self, settings: Mapping[str, tuple[Any, Any]], until: float, seeds: int = 6
    ) -> dict[str, Curves]:
        """The simulation, the late-time law and the exact theory of each model and optimiser."""
        device = {} if self.device == "cpu" else {"device": self.device}
        jobs = {
            name: {"model": model, "sgd": sgd, "until": until, "seeds": seeds, **device}
            for name, (model, sgd) in settings.items()
        }
        return {
            name: Curves(
                runs, sg.asymptote(*settings[name], until), sg.solve(*settings[name], until)
            )
            for name, runs in self.simulate(jobs).items()
        }


def data_of(found: Mapping[str, Curves]) -> dict[str, xr.Dataset]:
    return {
        f"{name} {part}": result
        for name, curves in found.items()
        for part, result in curves._asdict().items()
    }


def claim(
    name: str, source: str, predicted: float, samples: Any, tolerance: float, testable: bool = True
) -> Claim:
    """From a value for each seed. It holds within `tolerance` or three standard errors."""
    values = np.ravel(samples)
    measured = float(values.mean())
    error = float(values.std(ddof=1) / np.sqrt(values.size)) if values.size > 1 else 0.0
    allowed = float(np.fmax(tolerance, 3 * error))
    holds = bool(abs(measured - predicted) <= allowed) if testable else None
    return Claim(name, source, float(predicted), measured, error, allowed, holds)


def skipped(name: str, source: str) -> Claim:
    return Claim(name, source, None, None, None, None, None)


def late(curve: xr.DataArray, span: float = 10.0) -> xr.DataArray:
    """The points within a factor `span` of the end."""
    return curve.sel(alpha=slice(0.999 * curve.alpha[-1].item() / span, None))


def follows(
    name: str, source: str, runs: xr.DataArray, theory: xr.DataArray, since: float = 1.0
) -> Claim:
    """The runs over the theory, averaged over log α from `since` on."""
    ratios = np.exp(xr.ufuncs.log(runs / theory).sel(alpha=slice(since, None)).mean("alpha"))
    return claim(f"{name} over the ODE's", source, 1, ratios, PREFACTOR_TOLERANCE)


def slopes(x: Sequence[float] | xr.DataArray, y: Any) -> Any:
    """The slope of log y against log x, along the last axis of y."""
    logs = np.log(np.asarray(x, dtype=float))
    centred = logs - logs.mean()
    return np.log(np.maximum(np.asarray(y), 1e-300)) @ centred / (centred @ centred)


def law_claims(
    name: str,
    source: str,
    runs: xr.Dataset,
    law: xr.Dataset,
    theory: xr.Dataset,
    quantities: Sequence[str] = ("error", "loss", "alignment", "residual"),
) -> list[Claim]:
    """Each exponent over the last decade, and each prefactor over the last factor of two.

    A law is for late times. So it is tested only where the exact theory has itself come within
    half the tolerance of it; the simulation plays no part in that choice.
    """
    claims = []
    for quantity in quantities:
        measured, exact, predicted = (result[quantity] for result in (runs, theory, law))
        exponent = predicted.attrs.get("exponent")
        if exponent is not None:
            times = late(exact).alpha
            reached = abs(slopes(times, late(exact)) - exponent) <= EXPONENT_TOLERANCE / 2
            title, found = f"{name}: exponent of the {quantity}", slopes(times, late(measured))
            claims.append(claim(title, source, exponent, found, EXPONENT_TOLERANCE, reached))
        ratios, exact_ratio = ((late(x, 2) / predicted).mean("alpha") for x in (measured, exact))
        reached = abs(exact_ratio.item() - 1) <= PREFACTOR_TOLERANCE / 2
        title = f"{name}: prefactor of the {quantity}, over the law's"
        claims.append(claim(title, source, 1.0, ratios, PREFACTOR_TOLERANCE, reached))
    return claims
