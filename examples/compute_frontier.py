# %% [markdown]
# # The compute-optimal frontier
#
# A linear student sees its inputs through $d$ random features. A small one learns cheaply and soon
# meets its floor, and a large one has a lower floor and pays more for each step. For each budget of
# compute, which is $d$ times the steps, one size is best.

# %%
import matplotlib.pyplot as plt
import numpy as np

import sgdcurves as sg

a, b = 1.0, 0.7
j = np.arange(1.0, 200_001)
spectrum, teacher = j ** (-2 * a), j**-b
sgd = sg.SGD(0.5 / spectrum.sum())

sizes, compute = 50 * 2 ** np.arange(9), np.geomspace(1e5, 1e10, 51)
models = [sg.Linear(spectrum, teacher, features=size) for size in sizes]
risks = np.array([sg.solve(model, sgd, at=compute / model.features).risk for model in models])

# %% [markdown]
# The frontier is the lowest of these curves. Paquette, Paquette, Xiao and Pennington (2024) find
# that for these $a$ and $b$ it falls with the exponent $(2a + 2b - 1)/(2a + 2b)$.

# %%
frontier = risks.min(axis=0)
late = compute >= 1e7
slope = np.polyfit(np.log(compute[late]), np.log(frontier[late]), 1)[0]
print(f"The frontier's slope is {slope:.3f}, and {1 / (2 * a + 2 * b) - 1:.3f} in theory.")

# %% [markdown]
# `solve` gives the mean over the draws of the features and of the examples. Runs of one size, each
# with its own draws, scatter about it.

# %%
steps = np.geomspace(1e3, 1e6, 10)
runs = sg.simulate(models[1], sgd, at=steps, seeds=16)

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
ax.loglog(compute, frontier, color="0.8", linewidth=6, label="frontier")
for size, risk, colour in zip(sizes, risks, plt.cm.viridis(np.linspace(0, 0.9, 9)), strict=True):
    ax.loglog(compute, risk, color=colour, linewidth=1.1, label=f"d = {size:,}")
ax.loglog(steps * sizes[1], runs.risk.mean("seed"), "k.", label=f"runs at d = {sizes[1]}")
ax.set(xlabel="compute = d × steps", ylabel="risk")
ax.legend(fontsize=8, frameon=False, ncols=2)
plt.show()
