"""Dot products and updates of rows whose length is a whole number of vectors."""

from sgdcurves.kernels.jit import inline
from sgdcurves.kernels.lanes import spread
from sgdcurves.kernels.memory import Pointer, load, shifted, store
from sgdcurves.kernels.vector_math import total
from sgdcurves.kernels.vector_types import WIDTH, Lanes


@inline
def dot(a: Pointer, b: Pointer, size: int) -> float:
    # Four sums, because each addition must wait for the one before it.
    first = second = third = fourth = spread(0.0)
    bulk = size - size % (4 * WIDTH)
    for i in range(0, bulk, 4 * WIDTH):
        first += load(a, i) * load(b, i)
        second += load(a, i + WIDTH) * load(b, i + WIDTH)
        third += load(a, i + 2 * WIDTH) * load(b, i + 2 * WIDTH)
        fourth += load(a, i + 3 * WIDTH) * load(b, i + 3 * WIDTH)
    for i in range(bulk, size, WIDTH):
        first += load(a, i) * load(b, i)
    return total((first + second) + (third + fourth))


@inline
def add_multiple(row: Pointer, factor: float, x: Pointer, size: int) -> None:
    """row += factor·x."""
    for i in range(0, size, WIDTH):
        store(row, i, load(row, i) + factor * load(x, i))


@inline
def mix(row: Pointer, keep: float, x: Pointer, add: float, size: int) -> None:
    """row = keep·row + add·x."""
    for i in range(0, size, WIDTH):
        store(row, i, keep * load(row, i) + add * load(x, i))


@inline
def listed_dots(
    rows: Pointer, listed: Pointer, count: int, x: Pointer, size: int, out: Pointer
) -> None:
    """out[i] = rows[listed[i]]·x, three rows to a pass so that x is read a third as often."""
    for i in range(0, count, 3):
        a = shifted(rows, size * int(listed[i]))
        b = shifted(rows, size * int(listed[min(i + 1, count - 1)]))
        c = shifted(rows, size * int(listed[min(i + 2, count - 1)]))
        even = odd = (spread(0.0), spread(0.0), spread(0.0))
        for j in range(0, size - WIDTH, 2 * WIDTH):
            even, odd = _accumulated(even, a, b, c, x, j), _accumulated(odd, a, b, c, x, j + WIDTH)
        if size % (2 * WIDTH):
            even = _accumulated(even, a, b, c, x, size - WIDTH)
        for j in range(3):
            out[i + j] = total(even[j] + odd[j])


@inline
def _accumulated(
    sums: tuple[Lanes, Lanes, Lanes], a: Pointer, b: Pointer, c: Pointer, x: Pointer, j: int
) -> tuple[Lanes, Lanes, Lanes]:
    part = load(x, j)
    return sums[0] + load(a, j) * part, sums[1] + load(b, j) * part, sums[2] + load(c, j) * part


@inline
def listed_updates(
    rows: Pointer, listed: Pointer, count: int, factors: Pointer, step: float, x: Pointer, size: int
) -> None:
    """rows[listed[i]] += step·factors[i]·x. The last rows go first: they are still in the cache."""
    while count >= 3:
        count -= 3
        a = shifted(rows, size * int(listed[count]))
        b = shifted(rows, size * int(listed[count + 1]))
        c = shifted(rows, size * int(listed[count + 2]))
        for_a, for_b = step * factors[count], step * factors[count + 1]
        for_c = step * factors[count + 2]
        for j in range(0, size, WIDTH):
            part = load(x, j)
            new = load(a, j) + for_a * part, load(b, j) + for_b * part, load(c, j) + for_c * part
            store(a, j, new[0])
            store(b, j, new[1])
            store(c, j, new[2])
    for i in range(count):
        add_multiple(shifted(rows, size * int(listed[i])), step * factors[i], x, size)
