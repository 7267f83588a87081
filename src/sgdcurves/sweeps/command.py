"""`sgdcurves sweep`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sgdcurves.cli.flags import OptionalCount, reads_text
from sgdcurves.cli.output import (
    claim,
    mean_cells,
    print_json,
    print_notes,
    print_table,
    room_for_matplotlib,
)
from sgdcurves.progress import duration
from sgdcurves.results.labels import describe, quantities_of
from sgdcurves.results.statistics import least_mean_stop, mean_and_stderr
from sgdcurves.sweeps.spec import label_in_words
from sgdcurves.sweeps.sweep import Sweep, damage_note

SOME_FAILED = 1
_MOST_ROWS = 40


@reads_text
def sweep(
    file: Path,
    /,
    *,
    out: Path = Path("results"),
    dry_run: bool = False,
    scheduler: str | None = None,
    timeout: float = 10,
    threads: OptionalCount = None,
    device: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> int:
    """Simulate a grid of settings. Running it again does only what is missing.

    The exit status is 1 if a point failed or diverged.

    Args:
        file: A TOML file with the tables model, sgd, run and grid.
        out: The folder for the finished runs, the result and its figure.
        dry_run: Check every point and estimate the time, but write nothing.
        scheduler: Run on the Dask scheduler at this address, such as tls://127.0.0.1:8786.
        timeout: How many seconds the scheduler has to answer.
        threads: How many threads to use on this machine; by default, all cores.
        device: cpu, or cuda for an NVIDIA GPU; by default, the file's, or cpu.
        overwrite: Replace sweep.nc and its figure in a folder that is not a sweep's.
        json: Print JSON in place of the table.
    """
    claim(out, (), overwrite)

    work = Sweep(file, out, threads, overwrite, progress=True, device=device)
    if work.store.damaged:
        print(damage_note(work.store.damaged), file=sys.stderr)
    counts = {
        "points": len(work.points),
        "seeds": len(work.spec.seeds),
        "runs": work.runs,
        "reused": work.reused,
        "missing": work.runs - work.reused,
        "damaged": work.store.damaged,
    }
    if dry_run:
        _report_estimate(counts, *work.estimate(), work.threads, json)
        return 0
    try:
        with room_for_matplotlib(out):
            result = work.finish(scheduler, timeout, plot=True)
    except KeyboardInterrupt:
        kept = f"{work.stored:,} of {work.runs:,} runs are stored in {out}"
        print(f"{kept}; the same command continues from there.", file=sys.stderr)
        raise
    _report(result, counts, work.files, json)
    if result.failed:
        print(
            f"sgdcurves: {result.failed:,} of {len(work.points):,} points failed", file=sys.stderr
        )
    return SOME_FAILED if result.failed else 0


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _size(counts: dict[str, int]) -> str:
    return f"{_counted(counts['points'], 'point')} × {_counted(counts['seeds'], 'seed')}"


def _report_estimate(
    counts: dict[str, int], core_seconds: float, seconds: float, threads: int, json: bool
) -> None:
    if json:
        print_json(counts | {"core_seconds": core_seconds, "seconds": seconds, "threads": threads})
        return
    print(f"{_size(counts)}, all valid: {counts['reused']:,} stored, {counts['missing']:,} to run.")
    if counts["missing"]:
        print(
            f"Estimated time: {duration(max(seconds, 1))} on {_counted(threads, 'thread')} "
            f"({duration(max(core_seconds, 1))} of one core like this machine's)."
        )


def _report(result: Any, counts: dict[str, int], files: list[Path], json: bool) -> None:

    rows, notes = final_rows(result), result.notes.splitlines()
    if json:
        print_json(
            counts | {"failed": result.failed, "table": rows, "notes": notes, "files": files}
        )
        return
    print(describe([result])[0])
    print(f"{_size(counts)}: {counts['reused']:,} stored before, {counts['missing']:,} run now\n")
    names = [name for name, cell in rows[0].items() if isinstance(cell, dict) and name != "at"][:2]
    names = [name for name in names if any(mean_cells(**row[name])[0] != "-" for row in rows)]
    table = [
        [*map(label_in_words, row["at"].values()), f"{row['alpha']:g}"]
        + [cell for name in names for cell in mean_cells(**row[name])]
        + ["failed" if row["failure"] else _stopped(row, counts["seeds"])]
        for row in rows[:_MOST_ROWS]
    ]
    titles = [title for name in names for title in (name, "std. error")]
    print_table([*rows[0]["at"], "alpha", *titles, ""], table, left=())
    if len(rows) > _MOST_ROWS:
        print(f"... and {len(rows) - _MOST_ROWS:,} more; --json prints them all")
    print()
    print_notes([*notes, f"Wrote to {files[0].parent}: {', '.join(file.name for file in files)}"])


def _stopped(row: dict[str, Any], seeds: int) -> str:
    return f"{row['stopped']} of {seeds} stopped" if row.get("stopped", seeds) < seeds else ""


def final_rows(result: xr.Dataset) -> list[dict[str, Any]]:
    """For each point: its settings, its `failure`, and its main quantities at its last `alpha`.

    With `stop`, a row has the count of runs that `stopped`, and begins with `stopped_at`, whose
    `at_least` bounds the mean where some did not.
    """
    names = ["stopped_at"] * ("stopped_at" in result) + quantities_of(result)
    last = (result.rate.notnull() * (1 + result.alpha)).argmax("alpha")
    ends, dims = result[names].isel(alpha=last, missing_dims="ignore"), last.dims
    flat = {
        name: [part.transpose(*dims).values.ravel() for part in mean_and_stderr(ends[name])]
        for name in names
    }
    times = result.alpha.values[last.values].ravel()
    columns = json.loads(result.points), times, np.ravel(result.failure)
    rows = [
        {"at": point["at"], "alpha": alpha, "failure": failure or None}
        | {name: {"mean": means[i], "stderr": errors[i]} for name, (means, errors) in flat.items()}
        for i, (point, alpha, failure) in enumerate(zip(*columns, strict=True))
    ]
    if "stopped_at" in result:
        counts, bounds = result.stopped_at.count("seed"), least_mean_stop(result)
        for row, count, bound in zip(rows, counts.values.flat, bounds.values.flat, strict=True):
            row["stopped"], row["stopped_at"]["at_least"] = int(count), bound
    return rows
