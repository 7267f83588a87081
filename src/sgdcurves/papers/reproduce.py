"""Running the recipes, and writing their figures, data, claims and report."""

import contextlib
import difflib
import hashlib
import json
import queue
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import sgdcurves as sg
from sgdcurves import checks
from sgdcurves.atomic import write_atomically
from sgdcurves.engines.choice import choose_engine, cumulative_seconds
from sgdcurves.engines.cuda.backend import torch_device
from sgdcurves.engines.threads import cores
from sgdcurves.errors import InputError
from sgdcurves.papers import classic, kuehn, ours, veiga
from sgdcurves.papers.recipe import Lab, Page
from sgdcurves.papers.report import Section, html_report
from sgdcurves.progress import Progress
from sgdcurves.style import save_figure
from sgdcurves.version import STREAM_VERSION

RECIPES: dict[str, Callable[[Lab], Page]] = {
    "kuehn-boundary-layer": kuehn.boundary_layer,
    "kuehn-fixed-rates": kuehn.fixed_rates,
    "kuehn-schedules": kuehn.schedules,
    "kuehn-correlated-inputs": kuehn.correlated_inputs,
    "kuehn-class-counts": kuehn.class_counts,
    "kuehn-perceptron": kuehn.perceptron,
    "kuehn-teacher-labels": kuehn.teacher_labels,
    "kuehn-real-labels": kuehn.real_labels,
    "veiga-diagram": veiga.diagram,
    "veiga-three-odes": veiga.three_odes,
    "veiga-plateau": veiga.plateau,
    "veiga-perfect-learning": veiga.perfect_learning,
    "veiga-cost-in-steps": veiga.cost_in_steps,
    "veiga-bad-learning": veiga.bad_learning,
    "veiga-growing-width": veiga.growing_width,
    "veiga-gaussian-start": veiga.gaussian_start,
    "classic-optimal-rule": classic.optimal_rule,
    "classic-exit-times": classic.exit_times,
    "classic-xor-mixture": classic.xor_mixture,
    "classic-both-layers": classic.both_layers,
    "ours-four-exponents": ours.four_exponents,
    "ours-batch-size": ours.batch_size,
    "ours-three-losses": ours.three_losses,
    "ours-adam": ours.adam,
}
_ON_GPU = "kuehn-class-counts"  # the others have a few narrow runs, which suit a CPU


def chosen_recipes(names: Sequence[str]) -> list[str]:
    """The recipes with these names, where a first word such as "kuehn" stands for its set."""
    groups = {name: [key for key in RECIPES if name in (key, key.split("-")[0])] for name in names}
    for name in (name for name, members in groups.items() if not members):
        nearest = difflib.get_close_matches(name, RECIPES, n=1, cutoff=0)[0]
        raise InputError(
            f"there is no figure {name!r}; did you mean {nearest}? --list names them all"
        )
    return [key for key in RECIPES if not names or any(key in group for group in groups.values())]


def title_of(name: str) -> str:
    return RECIPES[name].__doc__ or name


def reproduce(
    names: list[str], quick: bool, features: Path | None, out: Path, device: str = "cpu"
) -> Iterator[Section]:
    """Yield each figure's section once its files are written. The report is whole after each."""
    if checks.choice("device", device, ("cpu", "cuda")) == "cuda":
        if _ON_GPU not in names:
            raise InputError(f'only {_ON_GPU} runs on a GPU; name it too, or use device "cpu"')
        torch_device()
    sections = []
    for number, name in enumerate(names, start=1):
        progress = Progress(f"{name} ({number} of {len(names)})", shown=True)
        if device == "cuda" and number == 1 and len(names) > 1:
            progress.say(f"Only {_ON_GPU} runs on the GPU. The other figures run on the CPU.")
        simulate = partial(simulate_all, store=out / "runs", progress=progress)
        lab = Lab(quick, features, simulate, device if name == _ON_GPU else "cpu")
        with warnings.catch_warnings():  # a recipe does simulate, and the data keep the note
            warnings.filterwarnings("ignore", ".*check (it )?with simulate")
            page = RECIPES[name](lab)
        for label, result in page.data.items():
            sg.save(result, out / "data" / name / f"{re.sub(r'[^A-Za-z0-9.]+', '-', label)}.nc")
        png = None
        if page.figure is not None:
            for ending in "png", "pdf":
                save_figure(page.figure, out / f"{name}.{ending}")
            png = (out / f"{name}.png").read_bytes()
        sections.append(Section(name, title_of(name), page.caption, png, page.claims))
        claims = [claim._asdict() for section in sections for claim in section.claims]
        write_atomically(
            out / "claims.json", json.dumps(claims, indent=1, ensure_ascii=False).encode()
        )
        write_atomically(out / "report.html", html_report(sections, quick).encode())
        yield sections[-1]


def simulate_all(
    jobs: Mapping[Any, dict[str, Any]], store: Path, progress: Progress
) -> dict[Any, xr.Dataset]:
    """One thread to a chain, since its seeds share lanes. The longest jobs start first."""
    plans = {key: _plan(job) for key, job in jobs.items()}
    waiting = sorted(jobs, key=lambda key: plans[key][0])
    finished: queue.Queue[tuple[Any, Any]] = queue.Queue()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                key = waiting.pop()
                try:
                    finished.put((key, _stored_run(jobs[key], plans[key][1], store)))
                except Exception as failure:  # raised again on the calling thread
                    finished.put((key, failure))

    for _ in range(1 if any("device" in job for job in jobs.values()) else cores()):
        threading.Thread(target=work, daemon=True).start()
    results: dict[Any, xr.Dataset] = {}
    try:
        while len(results) < len(jobs):
            progress.count(len(results), len(jobs), "simulations")
            with contextlib.suppress(queue.Empty):
                key, outcome = finished.get(timeout=0.2)
                if isinstance(outcome, Exception):
                    raise outcome
                results[key] = outcome
    finally:
        waiting.clear()
        progress.close()
    return {key: results[key] for key in jobs}


def _plan(job: dict[str, Any]) -> tuple[float, int]:
    """About how long a job takes, and how many threads it can use well."""
    learner, until = job["model"].learner(job["sgd"], True), job.get("until") or job["at"][-1]
    engine = choose_engine("auto", learner, until)
    seconds = job["seeds"] * cumulative_seconds(engine, learner, until)[1][-1]
    return seconds, min(cores(), -(-job["seeds"] // engine.most_runs))


def _stored_run(job: dict[str, Any], threads: int, store: Path) -> xr.Dataset:
    if isinstance(job["model"], sg.Features):  # its settings do not identify its rows
        return sg.simulate(**job, threads=threads, progress=False)
    settings = [STREAM_VERSION, job["model"].settings(), job["sgd"].settings(), job["seeds"]]
    settings += [job[name] for name in ("device", "stop") if name in job]
    text = json.dumps([*settings, job.get("until"), np.ravel(job.get("at", [])).tolist()])
    path = store / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.nc"
    with contextlib.suppress(sg.InputError):
        return sg.load(path)
    result = sg.simulate(**job, threads=threads, progress=False)
    sg.save(result, path)
    return result
