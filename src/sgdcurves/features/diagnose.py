"""Which regime a run ended in: why it is slow, and what would help."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from sgdcurves import markup, registry, schedules
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError, UnsupportedError
from sgdcurves.heads.estimate import percent, ranged, share_of
from sgdcurves.models.softmax.boundary_layer import gap_density
from sgdcurves.optimizer import SGD, Optimizer
from sgdcurves.results.build import check_result, settings_of, units_of
from sgdcurves.results.labels import boundaries_of
from sgdcurves.results.statistics import mean_and_stderr

if TYPE_CHECKING:
    from sgdcurves.features.model import Features


Regime = Literal[
    "transient",
    "boundary layer",
    "data-limited",
    "label floor",
    "unclear",
    "no bias",
    "whitening",
    "too few components",
    "overfitting",
    "SGD noise",
    "weight decay",
]
Verdict = tuple[Regime, str]

# The law must hold over a decade. A floor shows sooner.
_LAW_SPAN, _FLOOR_SPAN = 10, 5
_ERROR_TOLERANCE, _ALIGNMENT_TOLERANCE = 1.35, 1.2
_FLAT_SLOPE = -0.15
# Below this ∫ η dα, weights on whitened inputs have not forgotten their start.
_LEAST_SUMMED_RATE = 10
_FEWEST_MISTAKES = 10


@dataclass(frozen=True)
class Diagnosis:
    """A verdict on the end of a run.

    Attributes:
        regime: "transient", "boundary layer", "data-limited", "label floor" or "unclear". Where
            a head was fitted, also "no bias", "whitening", "too few components", "overfitting",
            "SGD noise" or "weight decay".
        evidence: The measurements behind it, in sentences.
        advice: What to do next.
        reachable: The test error of a tuned head on the raw rows, if one was fitted.
    """

    regime: Regime
    evidence: tuple[str, ...]
    advice: str
    reachable: float | None = None

    def __str__(self) -> str:
        return "\n".join([f"Regime: {self.regime}.", *self.evidence, self.advice])

    def _repr_html_(self) -> str:
        return markup.paragraphs(str(self).splitlines())


def diagnose(runs: xr.Dataset, model: "Features | None" = None) -> Diagnosis:
    """Say what limits a `Features` or `Softmax` run at its end. A loaded result will do.

    A slope of −1/3 alone proves nothing. "boundary layer" needs a teacher, and an error and an
    alignment that have both had the size that the law predicts for a decade of α.

    Args:
        runs: A result of `simulate` or `solve`.
        model: The `Features` that made it. On real labels, a `Head` is then fitted to measure what
            can be reached, and the run may be repeated with other rates. Without it, a curve that
            has levelled off on real labels is "unclear".

    >>> import sgdcurves as sg
    >>> diagnose(sg.solve(sg.Softmax(3, 500), sg.SGD(1.0), until=1e4)).regime
    'boundary layer'
    """
    curve, evidence = LateCurve(runs), list[str]()
    if model is not None:
        _check_same(model, curve)
    if verdict := _diverged(curve, evidence):
        return Diagnosis(verdict[0], tuple(evidence), verdict[1])
    if curve.units.rows and "train_error" in curve:
        seen = f"{curve.epochs:.3g} times the {curve.units.rows:,} rows"
        evidence.append(
            f"On training rows it is {percent(curve['train_error'][-1])}, after seeing {seen}."
        )
    if model is not None and curve.model.get("labels") == "real" and "train_error" in curve:
        from sgdcurves.features.limits import measured_limit

        if limit := measured_limit(curve, model, evidence):
            return Diagnosis(limit.regime, tuple(evidence), limit.advice, limit.reachable)
    for test in _memorised, _unmeasured, _on_the_law, _levelled_off:
        if verdict := test(curve, evidence):
            break
    else:
        verdict = _still_falling(curve, evidence)
    return Diagnosis(verdict[0], tuple(evidence), verdict[1])


class LateCurve:
    """The mean over the seeds of a classifier's result, with its settings."""

    def __init__(self, runs: xr.Dataset) -> None:
        check_result(runs, "runs")
        self.model, self.units = settings_of(runs, "model"), units_of(runs)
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
        return self.alpha[-1] / self.units.epoch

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
        from sgdcurves.features.model import law_for_density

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


def _check_same(model: "Features", curve: LateCurve) -> None:
    if not hasattr(model, "settings"):
        raise InputError(f"model must be the Features of these runs, not a {type(model).__name__}")
    for name, value in model.settings().items():
        if isinstance(value, str | int) and curve.model.get(name, value) != value:
            raise InputError(
                f"the model's {name} is {value}, but that of the runs is {curve.model[name]}; "
                "pass the model that made them"
            )


def _diverged(curve: LateCurve, evidence: list[str]) -> Verdict | None:
    error, end = curve["error"][-1], curve.alpha[-1]
    if not math.isfinite(error):
        evidence.append(f"No run reached alpha = {end:.4g}.")
        return "unclear", "Lower the rate or the weight decay, and run again."
    if rows := curve.model.get("test_rows"):
        evidence.append(
            f"The error is {ranged(share_of(error * rows, rows))} on {rows:,} held-out rows."
        )
    else:
        evidence.append(f"The error is {percent(error)} at alpha = {end:.4g}.")
    return None


def _memorised(curve: LateCurve, evidence: list[str]) -> Verdict | None:
    if not curve.units.rows or "train_error" not in curve:
        return None
    error, train_error = curve["error"][-1], curve["train_error"][-1]
    noise = math.sqrt(
        error / curve.model.get("test_rows", math.inf) + train_error / curve.units.rows
    )
    # A teacher's labels can all be learned, so there a smaller gap already means too few rows.
    share = 0.6 if "alignment" in curve else 0.5
    if curve.epochs > 1.01 and train_error < share * error and error - train_error > 2 * noise:
        return "data-limited", (
            "The head fits its training rows far better than new ones, so more epochs will gain "
            "little. Get more rows; failing that, try fewer components or weight decay."
        )
    return None


def _unmeasured(curve: LateCurve, evidence: list[str]) -> Verdict | None:
    rows = curve.model.get("test_rows")
    if rows is not None and (mistakes := curve["error"][-1] * rows) < _FEWEST_MISTAKES:
        evidence.append(f"That is about {mistakes:.0f} of the {rows:,} held-out rows.")
        return "unclear", "So few mistakes show no trend. Hold out more rows."
    slope, noise = curve.slope("error", _FLOOR_SPAN)
    if math.isnan(slope):
        evidence.append("The end of the curve has too few points for a slope.")
        return "unclear", "Run again with until in place of at."
    start = curve.alpha[curve.window(_FLOOR_SPAN)][0]
    evidence.append(
        f"Its log-log slope is {slope:+.2f} +/- {noise:.2f} from alpha = {start:.4g} on."
    )
    return None


def _on_the_law(curve: LateCurve, evidence: list[str]) -> Verdict | None:
    slope, ratios = curve.slope("error", _LAW_SPAN)[0], curve.ratios_to_law(_LAW_SPAN)
    if math.isnan(slope) or ratios is None:
        return None
    error, alignment = ratios["error"], ratios["alignment"]
    law = "the law without averaging" if curve.sgd.average else "the law"
    evidence.append(
        f"Over the last decade the error goes from {error[0]:.2f} to {error[1]:.2f} times {law}, "
        f"and the alignment from {alignment[0]:.2f} to {alignment[1]:.2f} times."
    )
    # Averaging leaves the alignment almost alone, and takes the error ever further below the law.
    low_enough = error[1] < min(error[0], _ERROR_TOLERANCE)
    fits = low_enough if curve.sgd.average else _within(error, _ERROR_TOLERANCE)
    # Rows that are few for their dimension can cross the law on their way to a stall.
    crossing = curve.epochs > 1.01 and curve.alpha[-1] / curve.epochs < 50 * curve.model["classes"]
    falling = slope < _FLAT_SLOPE
    if not (fits and _within(alignment, _ALIGNMENT_TOLERANCE) and falling) or crossing:
        return None
    if curve.noisy_teacher or curve.sgd.weight_decay:
        cause = "noisy labels" if curve.noisy_teacher else "weight decay"
        return "boundary layer", f"Do not extrapolate: with {cause} the law ends at a floor."
    return "boundary layer", (
        "Only examples near the teacher's boundaries still teach, so halving the error takes "
        f"about {2 ** (-1 / slope):.0f} times the examples. A schedule planned for the horizon "
        "gains more: see plan."
    )


def _levelled_off(curve: LateCurve, evidence: list[str]) -> Verdict | None:
    model, (slope, noise) = curve.model, curve.slope("error", _FLOOR_SPAN)
    start, end = curve.alpha[curve.window(_FLOOR_SPAN)][[0, -1]]
    if slope < _FLAT_SLOPE:
        return None
    if curve.summed_rate(end) <= 1.5 * curve.summed_rate(start):
        evidence.append("The rate was too low by then for the weights to move much.")
        return "unclear", "The schedule hides the regime. Run again at a constant rate."
    if not model.get("whiten", True) and curve["error"][-1] > 0.7 * (1 - 1 / model["classes"]):
        evidence.append("That is near chance, and the features' scale is unknown.")
        return "unclear", "Whiten the features, or try rates ten times higher and lower."
    if model.get("whiten", True) and curve.summed_rate(end) < _LEAST_SUMMED_RATE:
        return _too_early(curve, evidence)
    if slope - noise < _FLAT_SLOPE - 0.03:
        return "unclear", "The curve is too noisy to call flat. Use more seeds or held-out rows."
    if model.get("labels") == "real":
        return "unclear", (
            "The error has levelled off, and a curve cannot tell why. To measure what a head can "
            "reach, give diagnose the Features too, or run sgdcurves probe."
        )
    if curve.noisy_teacher:
        decay = ", or less weight decay," if curve.sgd.weight_decay else ""
        return "label floor", (
            "No linear head fits these labels, so training longer will gain little. Averaging or "
            f"a lower final rate{decay} removes the part that is SGD's own; the rest needs "
            "cleaner labels or better features."
        )
    if curve.sgd.weight_decay:
        return "unclear", "Weight decay sets a floor of its own. Lower it, and run again."
    return "unclear", "A teacher's labels have no floor. Try more rows, seeds or another rate."


def _still_falling(curve: LateCurve, evidence: list[str]) -> Verdict:
    start, end = curve.alpha[curve.window(_FLOOR_SPAN)][[0, -1]]
    if curve.model.get("whiten", True) and curve.summed_rate(end) < _LEAST_SUMMED_RATE:
        return _too_early(curve, evidence)
    has_law = curve.ratios_to_law(_LAW_SPAN) is not None
    if not has_law and curve.sgd.schedule(end) < 0.5 * curve.sgd.schedule(start):
        evidence.append("The rate fell too, which lowers the error in any regime.")
        return "unclear", "The schedule hides the regime. Run again at a constant rate."
    if curve.model.get("labels") == "real":
        return "transient", (
            "The error still falls, so train longer. Do not extrapolate the slope: on real "
            "labels it ends at a floor."
        )
    if (
        curve.noisy_teacher
        and "alignment" in curve
        and curve.slope("alignment", _FLOOR_SPAN)[0] < 0.05
    ):
        evidence.append("The alignment has stopped growing.")
        return "label floor", (
            "Noisy labels have set a floor under the loss. The error against the clean teacher "
            "falls only as SGD's own noise does, so keep averaging or lowering the rate."
        )
    if not has_law:
        evidence.append("There is no law to check it against.")
        return "unclear", "The law needs whitened features, and many rows near the boundaries."
    return "transient", (
        "The error still falls, but it does not follow the law, so do not extrapolate its slope. "
        + ("Get more rows, or use fewer components." if curve.epochs > 1.01 else "Train longer.")
    )


def _too_early(curve: LateCurve, evidence: list[str]) -> Verdict:
    summed = curve.summed_rate(curve.alpha[-1])
    evidence.append(f"The rate has added up to {summed:.2g}, too little to forget the start.")
    return "transient", "Train longer, or raise the rate."


def _within(ratios: Floats, factor: float) -> bool:
    return bool(((1 / factor < ratios) & (ratios < factor)).all())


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
