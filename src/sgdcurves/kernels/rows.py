"""SGD on explicit weights, with stored rows as the examples."""

import numpy as np
from numpy.typing import NDArray

from sgdcurves.kernels.jit import kernel
from sgdcurves.kernels.lanes import lane, spread
from sgdcurves.kernels.linear import add_multiple, dot
from sgdcurves.kernels.memory import load, pointer, shifted, store, vectors
from sgdcurves.kernels.rates import Rate, step_sizes
from sgdcurves.kernels.rule import Rule, call_signal
from sgdcurves.kernels.vector_types import WIDTH


def scratch_size(classes: int, width: int) -> int:
    return width + WIDTH * (3 * classes + 2)


@kernel
def train_on_rows(
    weights: NDArray[np.float64],
    rows: NDArray[np.float32],
    labels: NDArray[np.int64],
    order: NDArray[np.int64],
    rule: Rule,
    rate: Rate,
    clocks: NDArray[np.int64],
    scratch: NDArray[np.float64],
    halt: NDArray[np.bool_],
) -> None:
    """Step through rows[order], counting in `clocks[0]`. A label is a one-hot teacher field.

    `weights` and `rows` are padded by zeros to the same whole number of vectors.
    """
    classes, width = weights.shape
    x = pointer(scratch)
    u = vectors(shifted(x, width))
    t = shifted(u, classes)
    g = shifted(t, classes + 1)
    for index in order:
        if halt[0]:
            return
        for i in range(0, width, WIDTH):
            store(x, i, load(pointer(rows), index * width + i))
        for a in range(classes):
            u[a] = spread(a == labels[index])
            t[a] = spread(dot(shifted(pointer(weights), a * width), x, width))
        call_signal(rule.signal, pointer(rule.settings), u, classes, t, classes, g)
        step = lane(step_sizes(rate, spread(clocks[0])), 0)
        for a in range(classes):
            add_multiple(shifted(pointer(weights), a * width), step * lane(g[a], 0), x, width)
        clocks[0] += 1
