"""Given overlaps, and the frame in which engines and flows read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sgdcurves import checks
from sgdcurves.arrays import Floats
from sgdcurves.errors import InputError
from sgdcurves.kernels.twins import find_twins, made_exact
from sgdcurves.kernels.variates import Stream, numpy_generator
from sgdcurves.models.base import MAX_DIM, State, gaussian_start
from sgdcurves.models.inputs.spectrum import checked_spectrum

MAX_WIDTH = 4096
STARTS = ("gaussian", "teacher-span")
# Overlaps typed to ten digits or more pass as symmetric and semidefinite.
_ROUNDING = 1e-9

Rows = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Overlaps:
    """A start given by its overlaps. They may be singular.

    Args:
        Q: The students with each other, JJᵀ/dim.
        M: The students with the teachers, JTᵀ/dim: a row for each student.

    >>> import sgdcurves as sg
    >>> model = sg.Committee(1, 1, dim=100, init=sg.Overlaps(Q=[[1.0]], M=[[0.5]]))
    >>> round(sg.solve(model, sg.SGD(1.0), at=[0, 1]).M[0].item(), 6)
    0.5
    """

    Q: Any
    M: Any

    def __post_init__(self) -> None:
        q, m = _gram("Q", self.Q), checked_matrix("M", self.M)
        if len(m) != len(q):
            raise InputError(f"Q is for {len(q)} students but M has {len(m)} rows; give one each")
        checks.assign(self, Q=_rows(q), M=_rows(m))


def checked_layout(model: Any) -> dict[str, Any]:
    """The settings that `Committee` and `Custom` share, in their plain types."""
    found: dict[str, Any] = {
        "students": checks.count("students", model.students, least=1, most=MAX_WIDTH),
        "teachers": checks.count("teachers", model.teachers, least=1, most=MAX_WIDTH),
        "dim": checks.count("dim", model.dim, least=1, most=MAX_DIM),
    }
    students, teachers, dim = found.values()
    if dim < teachers:
        raise InputError(f"dim ({dim}) must be at least teachers ({teachers})")
    if model.teacher_overlap is not None:
        overlap = _gram("teacher_overlap", model.teacher_overlap)
        if len(overlap) != teachers:
            raise InputError(f"teacher_overlap must be {teachers} × {teachers}, a row a teacher")
        found["teacher_overlap"] = _rows(overlap)
    if model.spectrum is not None:
        found["spectrum"] = checked_spectrum(model.spectrum, teachers, dim)
    if not isinstance(model.init, Overlaps):
        checks.choice("init (unless it is Overlaps)", model.init, STARTS)
    elif np.shape(model.init.M) != (students, teachers):
        rows, columns = np.shape(model.init.M)
        raise InputError(
            f"init is for {rows} students and {columns} teachers, but the model has {students} "
            f"and {teachers}"
        )
    return found


def layout_settings(model: Any) -> dict[str, Any]:
    """Those settings as results record them."""
    found = {name: getattr(model, name) for name in ("students", "teachers", "dim", "init")}
    if isinstance(model.init, Overlaps):
        found["init"] = {"kind": "Overlaps", "Q": model.init.Q, "M": model.init.M}
    for name in "teacher_overlap", "spectrum":
        if getattr(model, name) is not None:
            found[name] = getattr(model, name)
    return found


class Frame:
    """The teachers as `mixing` times orthonormal directions, and the start in those directions."""

    def __init__(self, model: Any) -> None:
        self._model = model
        given = model.teacher_overlap
        self.teacher_overlap = np.eye(model.teachers) if given is None else np.array(given)
        self.mixing = self.teacher_overlap if given is None else root(self.teacher_overlap)
        self._fixed_start = None
        if isinstance(model.init, Overlaps):
            self._fixed_start = self._given_start(np.array(model.init.Q), np.array(model.init.M))
        elif model.init == "teacher-span":
            # Eq. 43, with the very A of the authors' figures.
            a = np.random.RandomState(0).standard_normal((model.students, model.teachers))
            a /= np.linalg.norm(a, axis=1, keepdims=True)
            self._fixed_start = State(a @ self.mixing, np.zeros((model.students, 0)))

    def start(self, seed: int) -> State:
        model, rng = self._model, numpy_generator(seed, Stream.START)
        return self._fixed_start or State(
            *gaussian_start(model.students, model.teachers, model.dim, rng)
        )

    def q_and_m(self, overlaps: Floats, gram: Floats) -> dict[str, Floats]:
        """Q and M from a state, or from a stack of them."""
        return {"Q": overlaps @ overlaps.swapaxes(-1, -2) + gram, "M": overlaps @ self.mixing}

    def _given_start(self, q: Floats, m: Floats) -> State:
        whole = np.block([[q, m], [m.T, self.teacher_overlap]])
        tolerance = _ROUNDING * np.abs(whole).max()
        if np.linalg.eigvalsh(whole)[0] < -tolerance:
            raise InputError(
                "no weights have these overlaps: [[Q, M], [Mᵀ, P]] is not positive semidefinite; "
                "make M smaller or Q larger"
            )
        overlaps = m @ np.linalg.pinv(self.mixing, rcond=1e-7, hermitian=True)
        variances, axes = np.linalg.eigh(q - overlaps @ overlaps.T)
        room, kept = self._model.dim - self._model.teachers, variances > 1e-14 * np.abs(q).max()
        if (needed := np.count_nonzero(variances > tolerance)) > room:
            raise InputError(
                f"these overlaps need dim of at least {self._model.teachers + needed}, "
                f"not {self._model.dim}"
            )
        columns = (axes[:, kept] * np.sqrt(variances[kept]))[:, ::-1][:, :room]
        rows = np.hstack([overlaps, np.transpose(np.linalg.qr(columns.T, mode="r"))])
        rows[np.diag(q) == 0] = 0.0
        rows = made_exact(rows, find_twins(np.hstack([q, m])))
        return State(rows[:, : m.shape[1]], rows[:, m.shape[1] :])


def root(gram: Floats) -> Floats:
    """The symmetric square root of a matrix that is semidefinite but for rounding."""
    variances, axes = np.linalg.eigh(gram)
    return (axes * np.sqrt(np.maximum(variances, 0.0))) @ axes.T


def checked_matrix(name: str, values: Any) -> Floats:
    try:
        matrix = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a matrix of numbers, with rows of one length") from None
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{name} must be a matrix, but its shape is {matrix.shape}")
    if not (np.abs(matrix) < 1e30).all():
        raise InputError(f"{name} must hold finite numbers below 1e30")
    return matrix


def _gram(name: str, values: Any) -> Floats:
    matrix = checked_matrix(name, values)
    tolerance = _ROUNDING * np.abs(matrix).max()
    if matrix.shape[0] != matrix.shape[1] or np.abs(matrix - matrix.T).max() > tolerance:
        raise InputError(f"{name} must be square and symmetric")
    if (lowest := np.linalg.eigvalsh(matrix)[0]) < -tolerance:
        raise InputError(
            f"{name} must be positive semidefinite, but has an eigenvalue {lowest:.3g}"
        )
    return (matrix + matrix.T) / 2


def _rows(matrix: Floats) -> Rows:
    return tuple(map(tuple, matrix.tolist()))
