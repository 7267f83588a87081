"""The engine that steps the overlaps of a wide model: one run, in a basis that grows and folds."""

from sgdcurves.arrays import Floats
from sgdcurves.engines.overlaps import OverlapEngine
from sgdcurves.engines.weights import WeightEngine
from sgdcurves.kernels.optimiser import optimiser_of
from sgdcurves.kernels.weights import network_bytes
from sgdcurves.kernels.window import Window, new_window, window_width
from sgdcurves.models.base import Learner


class WindowEngine(WeightEngine):
    name = OverlapEngine.name  # to users, it is the same chain at a cost that ignores dim

    def _new_window(self) -> Window:
        return new_window(self._learner.dim, _rows(self._learner), self._learner.teachers)

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        rows = _rows(learner)
        return network_bytes(4 * rows, learner.teachers, window_width(rows, learner.teachers))

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        rows = _rows(learner)
        columns = (learner.teachers + rows + window_width(rows, learner.teachers)) / 2
        folding = learner.kept_share(alpha) * rows * (1.5 + 0.06 * rows)
        return folding + WeightEngine._step_nanoseconds(learner, alpha, columns)

    @staticmethod
    def objection(learner: Learner) -> str | None:
        least = window_width(_rows(learner), learner.teachers) + 1
        too_small = f"it needs dim of at least {least}" if learner.dim < least else None
        return OverlapEngine.objection(learner) or too_small


def _rows(learner: Learner) -> int:
    return learner.students * optimiser_of(learner.sgd).blocks
