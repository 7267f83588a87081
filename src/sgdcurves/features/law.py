"""The Gaussian model's late-time law, carried over to a measured density of margins."""

from dataclasses import replace

from sgdcurves.arrays import Floats
from sgdcurves.errors import UnsupportedError
from sgdcurves.models.base import Law
from sgdcurves.models.softmax.model import MAX_CLASSES, Softmax
from sgdcurves.optimizer import Optimizer


def law_for_density(
    classes: int, density: float, sgd: Optimizer, alpha: Floats, variance: float = 1.0
) -> Law:
    """The law with `density` in place of K(K−1)c_K.

    The inputs' mean `variance` scales the rate. Weight decay and averaging do not count.
    """
    from sgdcurves.models.softmax.laws import late_time_law

    if classes > MAX_CLASSES:
        raise UnsupportedError(f"no late-time law is computed past {MAX_CLASSES:,} classes")
    lr = (variance if sgd.ignores_rotations else variance**0.5) * sgd.schedule
    off = {"weight_decay": 0.0, "average": False}  # which an optimiser need not have
    plain = replace(sgd, lr=lr, **{name: off[name] for name in off.keys() & sgd.options})  # type: ignore[type-var]
    return late_time_law(Softmax(classes, dim=classes), plain, alpha, density)
