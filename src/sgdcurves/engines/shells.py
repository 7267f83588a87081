"""The engine for a spectrum whose cost does not depend on the number of its modes.

In units of each mode's deviation, SGD moves mode i at the rate η·λ_i. Here it moves at its shell's
mean λ instead, and nothing else changes: the fields have their exact covariances at the start, and
the teachers keep theirs. So no mode's rate is off by more than the factor `RATIO`. Those errors
cancel to first order wherever the teachers and the start vary smoothly, or at random, in a shell.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgdcurves.arrays import Floats
from sgdcurves.engines.state import RunState, first_state
from sgdcurves.engines.weights import WeightEngine, shape_of, step_nanoseconds, triangle
from sgdcurves.kernels.inputs import Directions, new_directions
from sgdcurves.kernels.memory import padded
from sgdcurves.kernels.optimiser import block_count, options_of
from sgdcurves.kernels.shells import Shells, new_shells
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.kernels.vector_types import WIDTH
from sgdcurves.kernels.weights import network_bytes
from sgdcurves.models.base import Learner
from sgdcurves.theory.spectrum import most_shells, shells_of

# The largest variance in a shell over the least. Saved states are laid out by it.
RATIO = 1.1
# A window has room for so many of an optimiser's blocks. It is the same for every optimiser, so
# that one can take over from another.
_MOST_BLOCKS = 6


class Layout(NamedTuple):
    """Which columns stand for which modes."""

    single: NDArray[np.intp]  # the modes that stay explicit
    shells: list[NDArray[np.intp]]  # the modes of each
    variances: Floats  # of each shell
    explicit: int  # the columns before the windows
    lanes: int  # the shells, in whole vectors

    def columns(self, width: int) -> int:
        return self.explicit + width * self.lanes


class ShellEngine(WeightEngine):
    """A state's `teachers` are the learner's two sets of directions, in the explicit columns."""

    form = "shells"

    def _columns(self) -> int:
        self._layout = _layout(self._learner)
        return self._layout.columns(_width(self._learner))

    def _new_shells(self, state: RunState) -> Shells | None:
        learner, layout = self._learner, self._layout
        if not layout.shells:
            return None
        freedom = np.array([modes.size for modes in layout.shells]) - learner.teachers
        shells = new_shells(layout.explicit, _rows(learner), _width(learner), freedom)
        shells.used[:] = state.window if state.window.size else shells.used
        return shells

    def _new_directions(self, state: RunState) -> Directions:
        learner, layout = self._learner, self._layout
        basis, read = np.split(state.teachers[:, : layout.explicit], [learner.teachers])
        return new_directions(_scales(learner, layout), basis, read, learner.students)

    def _laid_out(self, state: RunState) -> RunState:
        """Fold the windows, which another optimiser may have left wider."""
        layout, students = self._layout, self._learner.students
        rows = state.blocks[0, :, : layout.columns(_widest(self._learner))]
        explicit, windows = np.hsplit(rows, [layout.explicit])
        if layout.shells:
            by_shell = windows.reshape(students, -1, layout.lanes).T
            windows = np.transpose(np.linalg.qr(by_shell, mode="r")).reshape(students, -1)
        folded = made_exact(np.hstack([explicit, windows]), find_twins(rows))
        return state._replace(blocks=folded[None])

    @staticmethod
    def first_state(learner: Learner, seed: int) -> RunState:
        assert learner.variances is not None
        layout, (students, teachers) = _layout(learner), learner.placed(seed)
        basis, read = learner.directions(teachers)
        own = slice(len(basis), len(basis) + len(students))
        whole = np.vstack([basis, students * learner.variances**0.5, read])
        rows = np.zeros((len(whole), _stored_columns(learner)))
        rows[:, : layout.single.size] = whole[:, layout.single]
        for number, modes in enumerate(layout.shells):
            # The rule reads only within the teachers' span, so its rows end with theirs.
            turned, first = triangle(whole[:, modes]), layout.single.size + number * len(basis)
            rows[:, first : first + len(basis)] = turned[:, : len(basis)]
            window = layout.columns(0) + number + layout.lanes * np.arange(len(students))
            rows[own, window] = turned[own, own]
        scales = _scales(learner, layout)
        rows[own, : scales.size] /= np.where(scales > 0, scales, 1.0)
        weights = learner.with_exact_twins(seed, rows[own])
        return first_state(seed, weights, learner.scalars, np.delete(rows, own, axis=0))

    def state(self, run: int) -> RunState:
        state = super().state(run)
        spare = state.teachers.shape[1] - state.blocks.shape[2]
        used = np.zeros(1) if self._shells is None else self._shells.used.astype(float)
        return state._replace(
            blocks=np.pad(state.blocks, [(0, 0), (0, 0), (0, spare)]), window=used
        )

    @staticmethod
    def weights(learner: Learner, state: RunState) -> dict[str, Floats]:
        return {}

    @staticmethod
    def size_in_bytes(learner: Learner) -> int:
        # Laying out the start takes a few copies of the students and the teachers.
        start = 8 * 6 * (learner.students + learner.teachers) * learner.dim
        copies = 3 + 2 * block_count(options_of(learner.sgd))
        return start + network_bytes(shape_of(learner, _stored_columns(learner)), copies)

    @staticmethod
    def nanoseconds(learner: Learner, alpha: Floats) -> Floats:
        layout, rows, width = _layout(learner), _rows(learner), _width(learner)
        in_use = (rows + width) / 2 if learner.sgd.is_plain else width
        folding = 20 + layout.lanes * (4 + 0.05 * rows * rows * width / (width - rows))
        steps = step_nanoseconds(learner, alpha, layout.explicit + in_use * layout.lanes)
        return learner.kept_share(alpha) * folding + steps

    @staticmethod
    def objection(learner: Learner) -> str | None:
        if learner.variances is None:
            return "it is for inputs with a spectrum"
        if not learner.sgd.ignores_rotations:
            return f"{type(learner.sgd).__name__} treats each coordinate by itself"
        if block_count(options_of(learner.sgd)) > _MOST_BLOCKS:
            return f"it has room for an optimiser of at most {_MOST_BLOCKS} blocks"
        return WeightEngine.objection(learner)

    @staticmethod
    def approximation(learner: Learner) -> str | None:
        if learner.variances is None:
            return None
        if not any(np.ptp(learner.variances[modes]) for modes in _layout(learner).shells):
            return None
        return (
            f"Modes whose variances lie within a factor of {RATIO:g} were merged into shells, and "
            'learn at their mean rate; engine "weights" merges none.'
        )


def _layout(learner: Learner) -> Layout:
    assert learner.variances is not None
    single, shells = shells_of(learner.variances, RATIO, _fewest_modes(learner))
    variances = np.array([learner.variances[modes].mean() for modes in shells])
    explicit = padded(single.size + learner.teachers * len(shells))
    return Layout(single, shells, variances, explicit, padded(len(shells)))


def _scales(learner: Learner, layout: Layout) -> Floats:
    """The deviation of each column, and zero where it only pads a vector."""
    assert learner.variances is not None
    explicit = np.append(
        learner.variances[layout.single], layout.variances.repeat(learner.teachers)
    )
    lanes = np.pad(layout.variances, (0, layout.lanes - layout.variances.size))
    explicit = np.pad(explicit, (0, layout.explicit - explicit.size))
    return np.sqrt(np.append(explicit, np.tile(lanes, _width(learner))))


def _rows(learner: Learner) -> int:
    return learner.students * block_count(options_of(learner.sgd))


def _width(learner: Learner) -> int:
    """More free columns slow each step, and fewer mean more folds. This is near the best."""
    return min(2 * _rows(learner) + 1, _widest(learner))


def _widest(learner: Learner) -> int:
    return _MOST_BLOCKS * learner.students + 1


def _fewest_modes(learner: Learner) -> int:
    return learner.teachers + _widest(learner) + 1


def _stored_columns(learner: Learner) -> int:
    """Room for any layout, so that seeds with different spectra have states of one shape."""
    assert learner.variances is not None
    fewest = _fewest_modes(learner)
    return min(learner.variances.size, most_shells(RATIO) * fewest) + WIDTH * fewest
