"""The loops that users write today. Every speed in the manual is a ratio to one of these."""

import math
import time

import numba
import numpy as np


def numpy_softmax(classes, dim, steps, rng):
    teachers, students = rng.standard_normal((2, classes, dim))
    for _ in range(steps):
        x = rng.standard_normal(dim) / math.sqrt(dim)
        t = students @ x
        p = np.exp(t - t.max())
        g = -p / p.sum()
        g[np.argmax(teachers @ x)] += 1
        students += g[:, None] * x
    return students


def torch_softmax(classes, dim, steps, rng):
    import torch

    torch.set_num_threads(1)
    teachers, head = torch.randn(classes, dim), torch.nn.Linear(dim, classes, bias=False)
    sgd = torch.optim.SGD(head.parameters(), lr=1 / dim)
    for _ in range(steps):
        x = torch.randn(1, dim)
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(head(x), (x @ teachers.T).argmax(dim=1)).backward()
        sgd.step()
    return head


@numba.njit(fastmath=True)
def _fresh_input(rng, x):
    scale = x.size**-0.5
    for i in range(x.size):
        x[i] = scale * rng.standard_normal()


@numba.njit(fastmath=True)
def _project(rows, x, out):
    for a in range(out.size):
        field = 0.0
        for i in range(x.size):
            field += rows[a, i] * x[i]
        out[a] = field


@numba.njit(fastmath=True)
def _update(rows, g, x):
    for a in range(g.size):
        size = g[a]
        for i in range(x.size):
            rows[a, i] += size * x[i]


@numba.njit(fastmath=True)
def compiled_softmax(classes, dim, steps, rng):
    teachers, students = rng.standard_normal((classes, dim)), rng.standard_normal((classes, dim))
    x, u, t = np.empty(dim), np.empty(classes), np.empty(classes)
    for _ in range(steps):
        _fresh_input(rng, x)
        _project(teachers, x, u)
        _project(students, x, t)
        peak, total = t.max(), 0.0
        for a in range(classes):
            t[a] = math.exp(t[a] - peak)
            total += t[a]
        for a in range(classes):
            t[a] /= -total
        t[u.argmax()] += 1
        _update(students, t, x)
    return students


@numba.njit(fastmath=True)
def compiled_committee(width, teacher_width, dim, steps, rng):
    teachers, students = (
        rng.standard_normal((teacher_width, dim)),
        rng.standard_normal((width, dim)),
    )
    x, u, t = np.empty(dim), np.empty(teacher_width), np.empty(width)
    for _ in range(steps):
        _fresh_input(rng, x)
        _project(teachers, x, u)
        _project(students, x, t)
        miss = 1e-3**0.5 * rng.standard_normal()
        for field in u:
            miss += math.erf(field * 0.5**0.5) / teacher_width
        for field in t:
            miss -= math.erf(field * 0.5**0.5) / width
        for j in range(width):
            t[j] = miss * (2 / math.pi) ** 0.5 * math.exp(-0.5 * t[j] * t[j])
        _update(students, t, x)
    return students


def seconds_per_example(loop, *shape, steps=50_000):
    """CPU time, the best of three, after a call that compiles."""
    rng = np.random.default_rng(0)
    loop(*shape, 1, rng)

    def once():
        start = time.process_time()
        loop(*shape, steps, rng)
        return time.process_time() - start

    return min(once() for _ in range(3)) / steps
