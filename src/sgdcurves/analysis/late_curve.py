"""What the end of a learning curve shows, from a result alone."""

import math
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves import registry, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.models.base import Boundaries
from sgdcurves.models.softmax.boundary_layer import gap_density
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.questions.compare import mean_and_stderr
from sgdcurves.results.build import check_result, settings_of


def boundaries_of(settings: dict[str, Any]) -> Boundaries | None:
    """What the model that a result records says of its classes, if it is a known classifier."""
    known = registry.MODELS.get(settings.get("kind", ""))
    return known.boundaries(settings) if known else None


class LateCurve:
    """The mean over the seeds of a classifier's result, with its settings."""

    def __init__(self, runs: xr.Dataset) -> None:
        check_result(runs, "runs")
        self.model = settings_of(runs, "model")
        if not self.model or "error" not in runs:
            raise InputError("diagnose needs the error and the settings; pass a whole result")
        if (boundaries := boundaries_of(self.model)) is None:
            raise UnsupportedError(
                f"diagnose knows classifiers such as features and softmax, not {self.model['kind']}"
            )
        if runs.attrs.get("question") == "asymptote":
            raise InputError("a law has one regime by design; pass a result of simulate or solve")
        for name in sorted(map(str, set(runs.error.dims) - {"seed", "alpha"})):
            raise InputError(f"diagnose takes one setting at a time; select a value of {name}")
        if runs.error.size == 0:
            raise InputError("this selection of the result is empty; select more of it")
        self._runs, self.sgd = runs.sortby("alpha"), _recorded_sgd(settings_of(runs, "sgd"))
        self.alpha: Floats = self._runs.alpha.values
        self._boundaries, self._variance = boundaries, boundaries.variance

    def __contains__(self, name: str) -> bool:
        return name in self._runs

    def __getitem__(self, name: str) -> Floats:
        return mean_and_stderr(self._runs[name])[0].values

    @property
    def epochs(self) -> float:
        """Passes through the training rows; zero where every example is fresh."""
        return self.alpha[-1] * self.model["dim"] / self.model.get("train_rows", math.inf)

    @property
    def noisy_teacher(self) -> bool:
        return self._boundaries.noisy

    def window(self, span: float) -> Any:
        """A mask of the times within a factor `span` of the last."""
        return (self.alpha >= 0.99 * self.alpha[-1] / span) & (self.alpha > 0)

    def summed_rate(self, alpha: float) -> float:
        """∫ η dα, with the batch and momentum folded in: how far training has pushed."""
        return self._variance * self.sgd.gain * self.sgd.schedule.integral(alpha)

    def slope(self, name: str, span: float) -> tuple[float, float]:
        """The log-log slope over a window, and its standard error; NaN if it cannot be had."""
        alpha, values = self.alpha[self.window(span)], self[name][self.window(span)]
        if alpha.size < 4 or alpha[-1] < alpha[0] * span / 2 or not (values > 0).all():
            return math.nan, math.nan
        line, covariance = np.polyfit(np.log(alpha), np.log(values), 1, cov=True)
        return float(line[0]), math.sqrt(covariance[0, 0])

    def ratios_to_law(self, span: float) -> dict[str, Floats] | None:
        """Measured over predicted, in the two halves of a window; None where there is no law."""
        from sgdcurves.models.features.law import law_for_density

        classes, inside = self._boundaries.classes, self.window(span)
        if not self.sgd.ignores_rotations or self.sgd.spherical:
            return None
        if "margin_density" in self:
            density = float(self["margin_density"][-1])
        elif self._boundaries.gaussian and "alignment" in self:
            density = gap_density(classes)
        else:
            return None
        try:
            law = law_for_density(
                classes, density, self.sgd, self.alpha[inside], self._variance
            ).curves
        except UnsupportedError:
            return None
        ratios = {}
        for name in "error", "alignment":
            if not (law[name] > 0).all():
                return None
            halves = np.array_split(self[name][inside] / law[name], 2)
            ratios[name] = np.array([half.mean() for half in halves])
        return ratios


def _recorded_sgd(settings: dict[str, Any]) -> Optimizer:
    if (kind := settings.get("kind", SGD.kind)) not in registry.OPTIMIZERS:
        raise InputError(f"the result is of the optimiser {kind!r}; import the file that has it")
    return registry.OPTIMIZERS[kind](**_arguments(settings))


def _arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """Recorded settings as keywords, with any schedule built again."""
    arguments = {key: value for key, value in settings.items() if key != "kind"}
    if isinstance(lr := arguments.get("lr"), dict):
        if lr["kind"] not in schedules.__all__:
            raise InputError(f"the result has a schedule of an unknown kind, {lr['kind']!r}")
        arguments["lr"] = getattr(schedules, lr["kind"])(**_arguments(lr))
    return arguments
