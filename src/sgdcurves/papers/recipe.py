"""What a recipe is given and what it returns: a figure, and claims set against the runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import sgdcurves as sg

T = TypeVar("T")

Job = dict[str, Any]  # the keyword arguments of `sgdcurves.simulate`
Simulator = Callable[[Mapping[Any, Job]], dict[Any, xr.Dataset]]

PREFACTOR_TOLERANCE, EXPONENT_TOLERANCE = 0.05, 0.03
QUANTITIES = ("error", "loss", "alignment", "residual")
LONGEST = 1e9  # the α past which no long run goes


def limit(*question: Any, **keywords: Any) -> xr.Dataset:
    """The ODE's curve, also where `solve` would withhold it: the claims judge it by the runs."""
    return sg.solve(*question, **keywords, check=False)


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

    `simulate` returns the results of jobs under the same keys. It shares them among the cores,
    and keeps the finished ones. `longer` asks for the jobs of a long reproduction, and returns only
    those that have finished. A recipe is called again as its jobs finish, so it asks for them all
    at once, and puts its other slow work through `once`.
    """

    quick: bool
    features: Path | None
    simulate: Simulator = field(repr=False)
    device: str = "cpu"
    longer: Simulator | None = field(default=None, repr=False)
    _known: dict[Any, Any] = field(default_factory=dict, repr=False)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def once(self, key: Any, work: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def curves(
        self,
        settings: Mapping[str, tuple[Any, Any]],
        until: float,
        seeds: int = 6,
        quantities: Sequence[str] = QUANTITIES,
        own: Mapping[str, Job] | None = None,
    ) -> dict[str, Curves]:
        """The simulation, the late-time law and the exact theory of each model and optimiser.

        A long reproduction takes each on, until the laws of `quantities` can be tested. `own`
        has the keywords in which some of the jobs differ.
        """
        device = {} if self.device == "cpu" else {"device": self.device}
        jobs = {
            name: {"model": model, "sgd": sgd, "until": until, "seeds": seeds, **device}
            | (own or {}).get(name, {})
            for name, (model, sgd) in settings.items()
        }

        def predicted(name: str, end: float) -> tuple[xr.Dataset, xr.Dataset]:
            question = *settings[name], end
            return self.once(
                (name, end), lambda: (sg.asymptote(*question, check=False), limit(*question))
            )

        def needed(name: str) -> float:
            least = jobs[name]["until"]
            return self.once(name, lambda: horizon(*predicted(name, LONGEST), least, quantities))

        found = self.simulate(jobs)
        if self.longer:
            short = (name for name in jobs if needed(name) > jobs[name]["until"])
            found |= self.longer({name: jobs[name] | {"until": needed(name)} for name in short})
        return {
            name: Curves(runs, *predicted(name, runs.alpha[-1].item()))
            for name, runs in found.items()
        }


def horizon(law: xr.Dataset, theory: xr.Dataset, least: float, quantities: Sequence[str]) -> float:
    """The first time from `least` on that tests each claim which the theory's last time tests."""

    def tested(end: float) -> set[str]:
        exact = theory.sel(alpha=slice(end))
        claims = law_claims("", "", exact, law, exact, quantities)
        return {one.name for one in claims if one.holds is not None}

    times = [least, *theory.alpha.values[theory.alpha.values > least].tolist()]
    wanted = tested(times[-1])
    return next(end for end in times if tested(end) >= wanted)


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


def slopes(x: ArrayLike, y: Any) -> Any:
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
    quantities: Sequence[str] = QUANTITIES,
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
