"""Running the recipes, and writing their figures, data, claims and report."""

import contextlib
import difflib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from threadpoolctl import threadpool_limits

import sgdcurves as sg
from sgdcurves import checks
from sgdcurves.atomic import write_atomically
from sgdcurves.engines.cuda.backend import torch_device
from sgdcurves.engines.threads import thread_count
from sgdcurves.errors import InputError
from sgdcurves.papers import classic, kuehn, ours, scaling, veiga
from sgdcurves.papers.recipe import Job, Lab, Page
from sgdcurves.papers.report import Section, html_report
from sgdcurves.papers.simulations import Simulations, forecast
from sgdcurves.progress import Progress
from sgdcurves.style import save_figure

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
    "classic-hermite-escapes": scaling.hermite_escapes,
    "classic-compute-optimal": scaling.compute_optimal,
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
    names: list[str],
    size: str,
    features: Path | None,
    out: Path,
    device: str = "cpu",
    threads: int | None = None,
) -> Iterator[Section]:
    """Yield a figure's section each time that it is written. The report is true after each.

    `size` is "quick", "full" or "long". A long reproduction is the full one, and then its longer
    runs, cheapest first. A figure is drawn again as each of those finishes.
    """
    progress, threads = Progress("Reproducing", shown=True), thread_count(threads)
    if checks.choice("device", device, ("cpu", "cuda")) == "cuda":
        if _ON_GPU not in names:
            raise InputError(f'only {_ON_GPU} runs on a GPU; name it too, or use device "cpu"')
        torch_device()
        if len(names) > 1:
            progress.say(f"Only {_ON_GPU} runs on the GPU. The other figures run on the CPU.")
    with threadpool_limits(1), contextlib.closing(Simulations(out / "runs", threads)) as runs:
        drafts = [
            _Draft(name, runs, size, features, device if name == _ON_GPU else "cpu")
            for name in names
        ]

        def draw(lacks: Callable[[_Draft], Any]) -> Iterator[Section]:
            while lacking := list(filter(lacks, drafts)):
                if not (draft := next(filter(_Draft.is_due, lacking), None)):
                    runs.wait(progress)
                elif section := draft.write(out):
                    _write_report(drafts, size, out)
                    yield section

        yield from draw(lambda draft: draft.section is None)
        if longer := [job for draft in drafts for job in draft.unfinished.values()]:
            progress.say(f"Longer runs to do: {len(longer)}. The report is rewritten after each.")
            runs.start(sorted(longer, key=forecast), checkpoints=True)
            yield from draw(lambda draft: draft.unfinished)


class _NotYet(Exception):
    """A recipe has asked for runs that have not finished."""


class _Draft:
    """A figure, and the runs that it waits for. Meanwhile the other figures go ahead."""

    def __init__(
        self, name: str, runs: Simulations, size: str, features: Path | None, device: str
    ) -> None:
        self.name, self._runs = name, runs
        self.section: Section | None = None
        self.unfinished: dict[Any, Job] = {}  # of its longer runs
        self._awaited: list[Job] = []
        self._horizons: list[str] = []
        longer = self._longer if size == "long" else None
        self._lab = Lab(size == "quick", features, self._simulate, device, longer)

    def is_due(self) -> bool:
        """Whether all its first runs have finished or, once it is drawn, one of its longer ones."""
        if self.section is None:
            return all(self._runs.result(job) is not None for job in self._awaited)
        return bool(self._finished(self.unfinished))

    def write(self, out: Path) -> Section | None:
        """Write the figure and its data, unless it has to wait for runs."""
        self.unfinished, self._horizons = {}, []
        try:
            with warnings.catch_warnings():  # a recipe does simulate, and the data keep the note
                warnings.filterwarnings("ignore", ".*check (it )?with simulate")
                page = RECIPES[self.name](self._lab)
        except _NotYet:
            return None
        for label, result in page.data.items():
            stem = re.sub(r"[^A-Za-z0-9.]+", "-", label)
            sg.save(result, out / "data" / self.name / f"{stem}.nc")
        png = None
        if page.figure is not None:
            for ending in "png", "pdf":
                save_figure(page.figure, out / f"{self.name}.{ending}")
            png = (out / f"{self.name}.png").read_bytes()
        caption = page.caption
        if self._horizons:
            caption += f" The longer runs are: {'; '.join(self._horizons)}."
        self.section = Section(self.name, title_of(self.name), caption, png, page.claims)
        return self.section

    def _simulate(self, jobs: Mapping[Any, Job]) -> dict[Any, xr.Dataset]:
        if any(job["model"].takes_rows for job in jobs.values()):  # settings do not identify rows
            return {key: sg.simulate(**job, progress=False) for key, job in jobs.items()}
        found = self._finished(jobs)
        self._awaited = [job for key, job in jobs.items() if key not in found]
        if self._awaited:
            self._runs.start(sorted(self._awaited, key=forecast, reverse=True))
            raise _NotYet
        return found

    def _longer(self, jobs: Mapping[Any, Job]) -> dict[Any, xr.Dataset]:
        found = self._finished(jobs)
        self.unfinished |= {key: job for key, job in jobs.items() if key not in found}
        for key, job in jobs.items():
            until, state = job.get("until") or job["at"][-1], " (unfinished)" * (key not in found)
            self._horizons.append(f"{key}, to α = {until:.3g}{state}")
        return found

    def _finished(self, jobs: Mapping[Any, Job]) -> dict[Any, xr.Dataset]:
        results = {key: self._runs.result(job) for key, job in jobs.items()}
        return {key: result for key, result in results.items() if result is not None}


def _write_report(drafts: list[_Draft], size: str, out: Path) -> None:
    sections = [draft.section for draft in drafts if draft.section]
    claims = [claim._asdict() for section in sections for claim in section.claims]
    write_atomically(out / "claims.json", json.dumps(claims, indent=1, ensure_ascii=False).encode())
    lacking = len(drafts) - len(sections), sum(len(draft.unfinished) for draft in drafts)
    write_atomically(out / "report.html", html_report(sections, size, *lacking).encode())
