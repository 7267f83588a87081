"""The public runs that the forecasts' benchmarks read, from a folder with these in it.

- multipowerlaw/csv_{25,100,400}/: loss_curve_repo/ of github.com/thu-yao-01-luo/MultiPowerLaw at
  8da9f19 (Luo et al.), unchanged.
- lr-scheduling/: validation losses from data/ of github.com/fabian-sp/lr-scheduling at 8ace3a3,
  each cooldown joined to the constant run that it branches from. index.csv has a row for each
  run: file, kind, dataset, layers, width, peak_lr, iterations and decay_fraction.
- long-runs/: five runs from data/horizon_transfer of the same source.
- olmo-ladder/curves.csv: ladder-runs of github.com/allenai/OLMo-ladder at 67a3f44, with the
  columns run, params, batch_tokens and warmup. The loss is on C4's validation set.
- revisiting/vision.csv: 36 image curves of Alabdulmohsin, Neyshabur and Zhai (2022), from
  github.com/google-research/google-research.

Each run has the columns step, lr and loss.
"""

import pandas as pd
import xarray as xr


def as_curve(table):
    coords = {"step": table.step.to_numpy(float), "lr": ("step", table.lr.to_numpy())}
    return xr.DataArray(table.loss.to_numpy(), coords, "step", "loss")


def lr_scheduling(folder):
    """The index, with the column `tuning`, and the curves in its order."""
    index = pd.read_csv(folder / "lr-scheduling" / "index.csv")
    # Runs of one model and peak rate share their starts, so they stay on one side.
    one_model = (index.dataset == "slimpajama") & index.peak_lr.isin([1e-4, 1e-3, 3e-3])
    index["tuning"] = one_model | (index.layers == 10)
    return index, [as_curve(pd.read_csv(folder / "lr-scheduling" / name)) for name in index.file]


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
