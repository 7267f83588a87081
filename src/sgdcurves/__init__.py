"""How fast online SGD learns, and why.

The names in `__all__` are the public interface; every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgdcurves.version import __version__

if TYPE_CHECKING:
    from sgdcurves import schedules
    from sgdcurves.errors import InputError, Interrupted, UnsupportedError
    from sgdcurves.features.diagnose import diagnose
    from sgdcurves.features.model import Features
    from sgdcurves.forecast.fit import fit
    from sgdcurves.forecast.logs.read import read_log
    from sgdcurves.forecast.rank import rank
    from sgdcurves.heads.files.readers import read_features
    from sgdcurves.heads.head import Head
    from sgdcurves.heads.probe import probe
    from sgdcurves.models.committee.model import Committee
    from sgdcurves.models.custom.model import Custom
    from sgdcurves.models.inputs.mixture import Mixture
    from sgdcurves.models.inputs.spectrum import power_spectrum
    from sgdcurves.models.linear.model import Linear
    from sgdcurves.models.overlaps import Overlaps
    from sgdcurves.models.perceptron import Perceptron
    from sgdcurves.models.softmax.model import Softmax
    from sgdcurves.optimizer import SGD
    from sgdcurves.optimizer.adam import Adam
    from sgdcurves.planning.plan import plan
    from sgdcurves.plotting import plot
    from sgdcurves.questions.asymptote import asymptote
    from sgdcurves.questions.compare import compare
    from sgdcurves.questions.gap_profile import gap_profile
    from sgdcurves.questions.phase import phase
    from sgdcurves.questions.simulate import simulate
    from sgdcurves.questions.solve import solve
    from sgdcurves.results.storage import load, save
    from sgdcurves.sweeps.sweep import sweep

__all__ = [
    "SGD",
    "Adam",
    "Committee",
    "Custom",
    "Features",
    "Head",
    "InputError",
    "Interrupted",
    "Linear",
    "Mixture",
    "Overlaps",
    "Perceptron",
    "Softmax",
    "UnsupportedError",
    "__version__",
    "asymptote",
    "compare",
    "diagnose",
    "fit",
    "gap_profile",
    "load",
    "phase",
    "plan",
    "plot",
    "power_spectrum",
    "probe",
    "rank",
    "read_features",
    "read_log",
    "save",
    "schedules",
    "simulate",
    "solve",
    "sweep",
]

# Each name is imported on first use, so that `sgdcurves --help` waits for no heavy library.
_HOMES = {
    "Adam": "optimizer.adam",
    "Committee": "models.committee.model",
    "Custom": "models.custom.model",
    "Features": "features.model",
    "Head": "heads.head",
    "InputError": "errors",
    "Interrupted": "errors",
    "Linear": "models.linear.model",
    "Mixture": "models.inputs.mixture",
    "Overlaps": "models.overlaps",
    "Perceptron": "models.perceptron",
    "SGD": "optimizer",
    "Softmax": "models.softmax.model",
    "UnsupportedError": "errors",
    "asymptote": "questions.asymptote",
    "compare": "questions.compare",
    "diagnose": "features.diagnose",
    "fit": "forecast.fit",
    "gap_profile": "questions.gap_profile",
    "load": "results.storage",
    "phase": "questions.phase",
    "plan": "planning.plan",
    "plot": "plotting",
    "power_spectrum": "models.inputs.spectrum",
    "probe": "heads.probe",
    "rank": "forecast.rank",
    "read_features": "heads.files.readers",
    "read_log": "forecast.logs.read",
    "save": "results.storage",
    "simulate": "questions.simulate",
    "solve": "questions.solve",
    "sweep": "sweeps.sweep",
}


def __getattr__(name: str) -> Any:
    if name == "schedules":
        return import_module("sgdcurves.schedules")
    if name in _HOMES:
        return getattr(import_module(f"sgdcurves.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'sgdcurves' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
