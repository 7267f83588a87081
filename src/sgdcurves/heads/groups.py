"""Rows that must stay on one side of a split: copies, near copies and the user's groups.

A head recognises a copy of a training row, so a copy among the test rows hides the error on new
rows, and rewards too low a penalty. Groups are numbers from 0, one for each row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sgdcurves.arrays import Floats
from sgdcurves.heads.chunks import Indices, chunks
from sgdcurves.heads.loss import Singles, units_of

_ROWS_SAMPLED, _MOST_ROWS_COMPARED, _ROWS_PER_BLOCK = 500, 10_000, 128
_CHANCE_OF_A_COPY = 0.01
# Bounds on a near copy's squared distance, as shares: of the usual one within the class, and of
# that to the next row outside the clump.
_OF_USUAL, _OF_NEXT = 0.4, 0.55
_CHANCE_OF_A_GAP = 0.02
# A clump that is a large share of its class is a kind of example, not copies of one.
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 6, 30, 8
_AXES_REMOVED, _ROWS_PER_AXIS, _FEWEST_COLUMNS = 8, 15, 100
_SMALL_CLASS, _LARGE_CLASS, _FEWEST_FOUND = 12, 1000, 3


def exact_copies(x: NDArray[Any], places: Indices) -> Indices:
    """Groups of equal rows, numbered along a fixed direction, which no order or rounding moves."""
    kind, rng = np.promote_types(x.dtype, np.float32), np.random.default_rng(0)
    direction, heights = rng.standard_normal((x.shape[1],)).astype(kind), np.empty(len(places))
    for place, chunk in chunks(x, places):
        # Unlike BLAS, einsum sums every row in the same order.
        heights[place] = np.einsum("ij,j->i", np.ascontiguousarray(chunk, kind), direction)
    _, levels, counts = np.unique(heights, return_inverse=True, return_counts=True)
    tied, hashes = np.flatnonzero(counts[levels] > 1), np.zeros(len(places), np.uint64)
    factors = rng.integers(2**64, size=x.shape[1] * kind.itemsize // 4, dtype=np.uint64)
    for place, chunk in chunks(x, places[tied]):
        values = np.add(chunk, 0, dtype=kind, order="C")  # adding zero turns −0 into 0
        hashes[tied[place]] = np.einsum("ij,j->i", values.view(np.uint32), factors)
    ranks = np.unique(hashes, return_inverse=True)[1]
    return np.unique(levels * len(places) + ranks, return_inverse=True)[1]


def repeat_by_chance(x: NDArray[Any], distinct: Indices) -> bool:
    """Whether the columns take so few values that new rows, too, would repeat old ones."""
    sample = x[distinct[:_ROWS_SAMPLED]]
    chance = float(len(distinct))
    for column in sample.T:
        chance *= np.square(np.unique(column, return_counts=True)[1] / len(sample)).sum()
        if chance < _CHANCE_OF_A_COPY:
            return False
    return True


def copies(x: NDArray[Any], places: Indices, labels: Indices) -> Indices:
    """Groups of equal rows, and of near copies within a class."""
    same = exact_copies(x, places)
    first = np.unique(same, return_index=True)[1]
    if repeat_by_chance(x, places[first]):
        return np.arange(len(places))
    return near_copies(x, places[first], labels[first])[same]


def near_copies(x: NDArray[Any], places: Indices, labels: Indices) -> Indices:
    """Groups among distinct rows: small clumps of one class, with a clear gap around them."""
    by_class = np.argsort(labels, kind="stable")
    beside = np.flatnonzero(np.diff(labels[by_class]) == 0)
    if not beside.size:
        return np.arange(len(places))
    view = _view(x, places)
    beside = beside[:: -(len(beside) // -_ROWS_SAMPLED)]
    one, other = (view(places[by_class[side]]) for side in (beside, beside + 1))
    low, usual, high = np.percentile(np.square(one - other).sum(axis=1), [25, 50, 75])
    # In D dimensions, squared distances have the relative variance 2/D, and the ratio of the two
    # shortest is under r with the chance r^(D/2).
    relative_variance = ((high - low) / 1.35 / max(usual, 1e-30)) ** 2
    of_next = min(_OF_NEXT, _CHANCE_OF_A_GAP**relative_variance)
    links = []
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        members = members[np.argsort(places[members])] if len(members) > _LARGE_CLASS else members
        for run in np.array_split(members, -(len(members) // -_MOST_ROWS_COMPARED)):
            links.append(run[_links(view(places[run]), usual, of_next)])
    return _components(np.concatenate(links, axis=1), len(places))


def _view(x: NDArray[Any], places: Indices) -> Callable[[Indices], Singles]:
    """What gives rows in the form in which they are compared.

    A shared affix, such as "Re:", moves short texts far, but all of them the same way. So an
    embedding is compared by cosine, without its leading principal axes.
    """
    plain = partial(units_of(x, places, equalise=True).applied, x)
    count = min(_AXES_REMOVED, len(places) // _ROWS_PER_AXIS)
    if x.shape[1] < _FEWEST_COLUMNS or not count:
        return plain
    rng = np.random.default_rng(0)
    sample = plain(np.sort(rng.permutation(places)[:_ROWS_SAMPLED]))
    sample -= (mean := sample.mean(axis=0))
    axes = rng.standard_normal((x.shape[1], count), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(sample.T @ (sample @ axes)).Q
    if np.square(sample @ axes).sum() >= np.square(sample).sum() / 2:  # the rest says too little
        return plain

    def without_axes(chosen: Indices) -> Singles:
        rows = plain(chosen) - mean
        rows -= rows @ axes @ axes.T
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

    return without_axes


def _links(rows: Singles, usual: float, of_next: float) -> Indices:
    """The pairs of rows of one class that each lie in the other's clump, as two rows of numbers."""
    count, none = len(rows), np.empty((2, 0), np.intp)
    if count < 2:
        return none
    rows -= rows.mean(axis=0)
    lengths = np.einsum("ij,ij->i", rows, rows)
    most = int(np.clip(count // _ROWS_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))
    blocks, pairs = -(count // -_ROWS_PER_BLOCK), []
    for start in range(blocks):
        own = np.arange(start, count, blocks)
        distances = np.maximum(lengths[own, None] + lengths - 2 * rows[own] @ rows.T, 0)
        distances[np.arange(len(own)), own] = np.inf
        if start == 0 and count > _SMALL_CLASS:
            usual = float(np.median(distances[:, :: 1 + count // _ROWS_SAMPLED]))
        radii = _radii(distances, most, _OF_USUAL * usual, of_next)
        if start == 0 and count > _LARGE_CLASS and np.sum(radii >= 0) < _FEWEST_FOUND:
            return none  # too few to matter, and a full search is slow
        row, neighbour = np.nonzero(distances <= radii[:, None])
        pairs.append(np.array([own[row], neighbour]))
    links = np.concatenate(pairs, axis=1)
    return links[:, np.isin(links[0] * count + links[1], links[1] * count + links[0])]


def _radii(distances: Singles, most: int, farthest: float, of_next: float) -> Floats:
    """For each row, the last of its `most` shortest distances that a gap follows; or else −1."""
    most = min(most, distances.shape[1] - 1)
    nearest = np.sort(np.partition(distances, most, axis=1)[:, : most + 1], axis=1)
    nearest[np.isinf(nearest)] = farthest  # where the class has no more rows
    inner, outer = nearest[:, :-1], nearest[:, 1:]
    return np.where((inner < of_next * outer) & (inner < farthest), inner, -1).max(axis=1)


def joined(one: Indices, other: Indices) -> Indices:
    """The smallest groups that keep together whatever either of these does."""
    count = one.max() + 1
    found = _components(np.array([one, count + other]), count + other.max() + 1)[one]
    return np.unique(found, return_inverse=True)[1]


def _components(links: Indices, count: int) -> Indices:
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


class Strata:
    """The groups in a random order within their classes. A group counts for its rarest class.

    Attributes:
        place: For each row, the place of its group when the classes are laid end to end.
        rank: For each row, the place of its group within its class.
        size: For each row, the groups in its group's class.
        stratum: For each row, its group's class.
    """

    def __init__(self, labels: Indices, groups: Indices, rng: np.random.Generator) -> None:
        rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
        _, first, groups = np.unique(groups[rarest_first], return_index=True, return_inverse=True)
        own = np.empty_like(groups)
        own[rarest_first] = groups
        classes = rng.permutation(labels.max() + 1)[labels[rarest_first[first]]]
        places = np.argsort(np.lexsort((rng.random(len(first)), classes)))
        sizes = np.bincount(classes)
        self.place, self.stratum = places[own], classes[own]
        self.rank = self.place - (np.cumsum(sizes) - sizes)[self.stratum]
        self.size = sizes[self.stratum]

    def share(self, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Rows to hold out: this share of each class's groups, rounded up or down by chance.

        A class that is due half a group gets one, and at least one group is held out.
        """
        marks = rng.random() + share * self.place
        chosen = np.floor(marks + share) > np.floor(marks)
        passed_over = np.bincount(self.stratum, chosen)[self.stratum] == 0
        chosen |= passed_over & (self.rank == 0) & (self.size > 1) & (share * self.size >= 0.5)
        return chosen if chosen.any() else self.place == 0

    def mixed(self, rng: np.random.Generator) -> Indices:
        """An order of the rows in which every stretch has each class in its share."""
        offsets = rng.random(self.stratum.max() + 1)[self.stratum]
        return np.argsort((self.rank + offsets) / self.size, kind="stable")
