"""The averages of any signal: by quadrature, or on Sobol points that follow its thin layers.

An example is the orthonormal teacher fields u, the normals z of the students' residuals, and the
rule's own noise. Between two tunings the points are fixed, so the flow is a plain function.

Late in training a classifier learns only from the examples near a decision boundary. Such a layer
lies across a student, or across the difference of two, at an offset that a bias may set.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from sgdcurves.arrays import Floats
from sgdcurves.theory.overlap_flow import Averages, Moments, Point, spread

_FLOOR = 1e-20  # W/Q, at which the response can still be told from rounding

_ORDERS = {2: (100, 71), 3: (32, 25), 4: (13, 10)}  # of the quadratures, by the count of fields
_MOST_LAYERS = 10
_SHARES = np.array([0.9, 0.6, 0.4, 0.25, 0.17, 0.11, 0.06])[:, None]  # of the signal, in one layer
_STARTS = np.linspace(0.005, 0.995, 100)
# How many times its share of the examples a layer must hold of the signal. The first takes points
# from all the others, so they need less.
_FIRST_CONTRAST, _LATER_CONTRAST = 2.5, 1.3


class Examples(NamedTuple):
    u: Floats  # the teachers' own fields
    t: Floats
    noise: Floats
    clusters: Floats


class Signal(NamedTuple):
    """A rule, and the law of its examples."""

    table: Callable[[float, Point, Examples], tuple[Floats, Floats]]  # g and h, a row an example
    mixing: Floats
    noisy: bool
    means: Floats  # of u, a row a cluster
    shares: Floats = np.ones(1)
    drift: Moments | None = None  # in closed form, if only the noise needs points
    changes: tuple[float, ...] = ()  # the times at which the rule itself changes


class Layer(NamedTuple):
    """Points are drawn across it from Cauchy's law, whose tails also cover a misplaced layer."""

    normal: Floats
    blur: Floats  # the direction of the residuals' normals that moves the students across it
    centre: float
    width: float

    def across(self, uniforms: Floats) -> Floats:
        return self.centre + self.width * np.tan(np.pi * (uniforms - 0.5))

    def density(self, u: Floats) -> Floats:
        return self.width / np.pi / (self.width**2 + (u @ self.normal - self.centre) ** 2)


class PointMoments:
    """Averages over weighted points, which hold u and then the residuals' normals."""

    def __init__(self, signal: Signal, students: int) -> None:
        self._signal, self._students, self._teachers = signal, students, len(signal.mixing)

    def __call__(self, alpha: float, point: Point, noisy: bool = True) -> Averages:
        widths, variances, axes = spread(point, _FLOOR)
        lengths = np.sqrt(variances)
        self._rows = np.hstack([point.overlaps, widths[:, None] * (axes * lengths) @ axes.T])
        t = self._x @ self._rows.T
        g, h = self._signal.table(alpha, point, Examples(self._own, t, *self._labels))
        self._last, weights = (alpha, point, g, h), self._weights
        pull, along_z = np.hsplit(g.T @ self._weighted, [self._teachers])
        inverse = (axes / np.where(lengths > 0, lengths, np.inf)) @ axes.T
        response = along_z @ inverse / np.where(widths > 0, widths, np.inf)
        found = Averages(pull, response, (g.T * weights) @ g, weights @ h, weights @ (h * h))
        if self._signal.drift is None:
            return found
        exact = self._signal.drift(alpha, point, False)
        return found._replace(pull=exact.pull, response=exact.response, push=exact.push)

    def last_examples(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Those of the last call: their weights, u, the residual fields, g and h."""
        u, z = np.hsplit(self._x, [self._teachers])
        return self._weights, u, z @ self._rows[:, self._teachers :].T, *self._last[2:]

    def _place(self, x: Floats, weights: Floats, clusters: Floats) -> None:
        """Take up points whose last column is the noise, if the rule reads it."""
        self._x, self._weights = np.asfortranarray(x[:, : self._teachers + self._students]), weights
        self._weighted = self._x * weights[:, None]
        self._own = x[:, : self._teachers] @ self._signal.mixing.T
        self._labels = x[:, -1] * self._signal.noisy, clusters.astype(np.float64)


class Quadrature(PointMoments):
    """A product of Gauss-Hermite rules. For a smooth signal it keeps its relative accuracy."""

    def __init__(self, signal: Signal, students: int, order: int) -> None:
        super().__init__(signal, students)
        fields = students + self._teachers + signal.noisy
        nodes, weights = np.polynomial.hermite_e.hermegauss(order)
        places = np.indices((order,) * fields).reshape(fields, -1).T
        weights = (weights / weights.sum())[places].prod(axis=1)
        x, weights = nodes[places[weights > 1e-40]], weights[weights > 1e-40]
        means = np.pad(signal.means, [(0, 0), (0, fields - self._teachers)])
        clusters = np.repeat(np.arange(len(means), dtype=float), len(x))
        self._place(
            np.vstack(x + means[:, None]), np.outer(signal.shares, weights).ravel(), clusters
        )


def quadratures(
    signal: Signal, students: int, probes: list[tuple[float, Point]]
) -> list[Quadrature]:
    """Two rules of different orders, if the signal is so smooth that they agree at the probes."""
    if not (orders := _ORDERS.get(students + len(signal.mixing) + signal.noisy)):
        return []
    rules = [Quadrature(signal, students, order) for order in orders]
    for alpha, point in probes:
        fine, coarse = (rule(alpha, point).noise for rule in rules)
        if not np.abs(fine - coarse).max() <= 1e-6 * np.abs(fine).max():
            return []
        # Both could miss a narrow feature, which scattered points would hit.
        sampled = SampledMoments(signal, students, 2**13, 0)
        sampled(alpha, point)
        sizes = [
            weights @ np.abs(g)
            for weights, _, _, g, _ in (rules[0].last_examples(), sampled.last_examples())
        ]
        if (sizes[1] > 1.2 * sizes[0]).any():
            return []
    return rules


class SampledMoments(PointMoments):
    def __init__(self, signal: Signal, students: int, points: int, scramble: int) -> None:
        from scipy.stats import qmc  # which is slow to import

        super().__init__(signal, students)
        fields = students + self._teachers + signal.noisy
        each = max(points / (2 + 2 * signal.noisy) / len(signal.shares), 32 * fields, 256)
        cube = qmc.Sobol(fields, seed=scramble).random_base2(math.ceil(math.log2(each)) + 1)
        # Points drawn a little too wide reach the tails, and fade towards the cube's faces.
        self._cube, self._wide = cube + 2.0**-31, math.sqrt(1 + 0.7 / math.sqrt(fields))
        self._layers: list[Layer] = []
        self._tuned: tuple[float, float] | None = None  # the effective points, and W/Q
        self._draw()

    def kurtosis(self, alpha: float, point: Point) -> float:
        """The largest E[g⁴]/E[g²]² of a student."""
        self.tune(alpha, point)
        squares = self._last[2] ** 2
        return float(
            np.nan_to_num(self._weights @ squares**2 / (self._weights @ squares) ** 2).max()
        )

    def tune(self, alpha: float, point: Point) -> None:
        """Find the layers afresh. One that is too thin to be hit is neared from wider residuals."""
        for blur in 0.1 ** np.arange(1, 15):
            if blur > _thinness(point) and np.isfinite(point.q).all():
                self(alpha, point._replace(gram=point.gram + blur * point.q))
                self._follow_layers()
        self(alpha, point)
        self._follow_layers()

    def retune(self) -> bool:
        """Follow the layers, if they have changed much. Returns whether the points moved."""
        effective, thinness = self._health()
        if (
            self._tuned
            and effective >= 0.6 * self._tuned[0]
            and 0.1 < thinness / self._tuned[1] < 9
        ):
            return False
        return self._follow_layers()

    def _follow_layers(self) -> bool:
        alpha, point, *_ = self._last
        count, before = len(self._weights) // (2 + 2 * self._signal.noisy), self._layers
        u, weights = self._x[:count, : self._teachers], self._weights[:count]
        self._layers = find_layers(self._rows, u, weights / weights.sum(), self._importance())
        if moved := bool(before or self._layers):
            self._draw()
            self(alpha, point)
        self._tuned = self._health()
        return moved

    def _importance(self) -> Floats:
        """Each u's share of the signal, and of its response to the residual."""
        signals = np.hstack(self._last[2:])
        signals = signals.reshape(1 + self._signal.noisy, 2, -1, signals.shape[1])
        sizes = np.abs(signals).sum(axis=(0, 1)), np.abs(signals[:, 0] - signals[:, 1]).sum(axis=0)
        parts = [size.sum(axis=1) * np.abs(self._weights[: len(size)]) for size in sizes]
        return np.nan_to_num(np.mean([part / (part.sum() or 1.0) for part in parts], axis=0))

    def _health(self) -> tuple[float, float]:
        return 1 / (np.square(self._importance()).sum() or np.inf), _thinness(self._last[1])

    def _draw(self) -> None:
        signal, teachers = self._signal, self._teachers
        drawn = [self._cluster(mean) for mean in signal.means]
        clusters = np.repeat(np.arange(len(drawn)), [len(own) for own, _ in drawn])
        x, weights = (np.concatenate(part) for part in zip(*drawn, strict=True))
        # Mirroring z, and the noise, cancels false drifts that would not vanish with the residual.
        noises, sizes = (1, -1) if signal.noisy else (1,), [teachers, self._students, signal.noisy]
        mirrors = [np.repeat([1, z, noise], sizes) for noise in noises for z in (1, -1)]
        x, copies = np.vstack([x * mirror for mirror in mirrors]), len(mirrors)
        weights = np.tile(weights * signal.shares[clusters], copies) / copies
        self._place(x, weights, np.tile(clusters, copies))

    def _cluster(self, mean: Floats) -> tuple[Floats, Floats]:
        """Points and their weights: a block for the whole cluster, and one for each layer."""
        layers, wide, teachers = self._layers, self._wide, self._teachers
        count = len(self._cube) // 2
        each = 2 ** int(math.log2(1.1 * count / len(layers)) + 0.5) if layers else 0
        everywhere = count // 4 if layers else count
        x = wide * special.ndtri(self._cube[: everywhere + each * len(layers)])
        for i, layer in enumerate(layers):
            block = slice(everywhere + i * each, everywhere + (i + 1) * each)
            x[block, 0] = layer.across(self._cube[block, 0]) - mean @ layer.normal
            x[block] = x[block] @ self._axes(layer)
        x = x[np.abs(x).max(axis=1) < 8]
        squares, u = np.square(x).sum(axis=1), x[:, :teachers] + mean
        crowding = np.full(len(x), float(everywhere))
        for layer in layers:
            across = (x[:, :teachers] @ layer.normal / wide) ** 2
            crowding += each * layer.density(u) * wide * np.sqrt(2 * np.pi * np.exp(across))
        weights = wide ** x.shape[1] * np.exp(squares / 2 * (wide**-2 - 1)) / crowding
        return np.hstack([u, x[:, teachers:]]), self._calibrated(x, weights)

    def _axes(self, layer: Layer) -> Floats:
        """The directions that matter most come first, where Sobol's points are most even."""
        of_u, of_z = (np.linalg.svd(one[None])[2] for one in (layer.normal, layer.blur))
        of_u[0] = layer.normal
        axes = linalg.block_diag(of_u, of_z, np.eye(int(self._signal.noisy)))
        return np.insert(np.delete(axes, self._teachers, 0), 1, axes[self._teachers], 0)

    def _calibrated(self, x: Floats, weights: Floats) -> Floats:
        """Exact second moments make the averages exact for a linear rule."""
        kinds = np.repeat([0, 1, 2], [self._teachers, self._students, self._signal.noisy])
        first, second = np.nonzero(np.triu(kinds[:, None] == kinds))
        products = x[:, first] * x[:, second] - (first == second)
        features = np.hstack([np.ones((len(x), 1)), x[:, : self._teachers], products])
        weighted = features.T * weights
        exact = np.eye(1, features.shape[1])[0]
        return np.linalg.solve(weighted @ features, exact) @ weighted


def _thinness(point: Point) -> float:
    """About the least W/Q in any direction."""
    widths, variances, _ = spread(point, _FLOOR)
    shares = widths[widths > 0] ** 2 / np.abs(np.diag(point.q))[widths > 0]
    return max(shares.min(initial=1.0) * variances[variances > 0].min(initial=1.0), 1e-14)


def find_layers(rows: Floats, u: Floats, weights: Floats, signal: Floats) -> list[Layer]:
    """From weighted points, and the share of the signal that each carries.

    `rows` are the students, in terms of u and then of the residuals' normals.
    """
    first, second = np.triu_indices(len(rows), 1)
    views: list[tuple[Floats, Floats, Any, Floats, Floats]] = []
    rows = np.vstack([rows, rows[first] - rows[second]])
    for row, blur in zip(*np.hsplit(rows, [u.shape[1]]), strict=True):
        normal = row / (np.linalg.norm(row) or np.inf)
        if normal.any() and all(abs(normal @ seen) < 1 - 1e-12 for seen, *_ in views):
            order = np.argsort(u @ normal)
            views.append((normal, blur, order, (u @ normal)[order], weights[order].cumsum()))
    layers: list[Layer] = []
    while views and len(layers) < _MOST_LAYERS:
        least = _LATER_CONTRAST if layers else _FIRST_CONTRAST
        found = [_densest(x, below, signal[order].cumsum(), least) for *_, order, x, below in views]
        best = max(range(len(views)), key=found.__getitem__)
        gain, centre, width = found[best]
        if gain <= 0:
            break
        layers.append(Layer(*views[best][:2], centre, width))
        signal = signal * (np.abs(u @ views[best][0] - centre) > 2 * width)
    return layers


def _densest(
    x: Floats, examples: Floats, signal: Floats, least: float
) -> tuple[float, float, float]:
    """The stretch that gains most from points of its own, from two running sums along x."""
    low, high = np.searchsorted(signal, np.broadcast_arrays(_STARTS, _STARTS + _SHARES))
    whole = (high < x.size) & (high - low > 4)
    low, high = np.maximum(low - 1, 0) * whole, high * whole
    contrast = _SHARES / np.maximum(examples[high] - examples[low], 1e-300)
    gains = np.where(whole & (contrast > least), _SHARES * (contrast - 1), 0.0)
    start, end = x[low.flat[gains.argmax()]], x[high.flat[gains.argmax()]]
    return gains.max(), (start + end) / 2, (end - start) / 2
