"""The schedule law in plain units, one small step at a time, and logs that follow it."""

import math

import numpy as np
import xarray as xr

LAW = {"L0": 2.5, "A": 0.55, "B": 60.0, "p": 0.5, "q": 0.1, "r": 0.55}
LAW |= {"lambda": 25.0, "s": 2.2, "m": 0.68, "H0": 0.0}
PEAK, WARMUP, END = 3e-4, 500, 20_000
STEPS = np.arange(200.0, END + 1, 200)
SHAPES = {
    "constant": ([0, WARMUP], [0, 1]),
    "linear": ([0, WARMUP, END], [0, 1, 0.05]),
    "drop": ([0, WARMUP, 10_000, 10_200], [0, 1, 1, 0.3]),
    "cooldown": ([0, WARMUP, 16_000, END], [0, 1, 1, 0]),
    "restart": ([0, WARMUP, 9000, 9600, END], [0, 1, 0.1, 1, 0.2]),
}


def plain_law(law, knots, rates, at, is_error=False, every=2.0):
    edges = np.union1d(np.arange(0, at[-1], every), at)
    summed, noises, found = 0.0, [0.0, 0.0, 0.0], {}
    middles = np.interp((edges[1:] + edges[:-1]) / 2, knots, rates).tolist()
    for end, width, rate in zip(edges[1:].tolist(), np.diff(edges).tolist(), middles, strict=True):
        middle, summed = summed + rate * width / 2, summed + rate * width
        for j in range(3):
            pace = law["lambda"] * math.exp((j - 1) * law["s"]) * middle ** -law["r"]
            noises[j] += (rate ** law["m"] - noises[j]) * -math.expm1(-pace * rate * width)
        found[end] = summed + law["H0"], sum(noises) / 3
    summed, noise = np.transpose([found[step] for step in at])
    progress, size = law["A"] * summed ** -law["p"], law["B"] * summed ** -law["q"]
    if is_error:
        return law["L0"] + np.sqrt(progress**2 + size**2 * noise)
    return law["L0"] + progress + size * noise


def rates_of(shape):
    knots, shares = SHAPES[shape]
    return np.array(knots, float), PEAK * np.array(shares)


def logged(shape, law=LAW, scatter=3e-4, seed=0, steps=STEPS):
    knots, rates = rates_of(shape)
    values = plain_law(law, knots, rates, steps, every=10.0)
    values *= np.exp(scatter * np.random.default_rng(seed).standard_normal(steps.size))
    lr = np.interp(steps, knots, rates)
    return xr.DataArray(values, {"step": steps, "lr": ("step", lr)}, "step", name="loss")
