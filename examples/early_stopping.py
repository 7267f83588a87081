# %% [markdown]
# # Overfitting and early stopping
#
# With `rows`, each run draws a training set once, and passes over it again and again. A linear
# student learns the directions of large variance first, where the teacher's signal is strong. In
# the weak directions it later fits mostly the noise on the labels.

# %%
import matplotlib.pyplot as plt
import numpy as np

import sgdcurves as sg

j = np.arange(1.0, 301)
model, sgd, rows = sg.Linear(j**-1.5, j**-0.5, noise_variance=0.2), sg.SGD(0.03), 200
runs = sg.simulate(model, sgd, until=1e6, seeds=16, rows=rows)

# %% [markdown]
# The training risk goes on falling. The risk on fresh examples has a lowest point, which is where
# to stop.

# %%
mean = runs.mean("seed")
best = mean.isel(alpha=mean.risk.argmin("alpha"))
print(f"The risk is lowest after {best.alpha / rows:.0f} epochs, at {best.risk:.3f}.")
print(f"At the end it is {mean.risk[-1]:.3f}, and the training risk is {mean.train_risk[-1]:.3f}.")

# %% [markdown]
# For the first epoch every example is new, so the runs follow the theory of fresh examples.

# %%
fresh = sg.solve(model, sgd, until=1e6)
figure = sg.plot(
    runs.assign_attrs(label=f"{rows} rows"), fresh.assign_attrs(label="fresh examples")
)
plt.show()
