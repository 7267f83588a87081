"""Speed and memory, as ratios to plain loops and to release 400b363, timed in the same run.

    python benchmarks/speed.py [PART ...]

A part is speed, merging, wide, times, threads or growth.
ONLY=PATTERN in the environment picks rows of the first part, which takes the release from git.

Every timed run is checked against the exact theory, and the exit status says whether all agreed.
"""

import importlib.util
import json
import os
import re
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import baselines
import numpy as np
import xarray as xr
from cases import CASES, STOPPED, UNSTOPPED, sloped, timed

import sgdcurves as sg
from sgdcurves.engines.choice import cumulative_seconds
from sgdcurves.engines.driver import Job
from sgdcurves.engines.shells import RATIO
from sgdcurves.engines.state import Trace
from sgdcurves.kernels.variates import Stream, draw_normal, generators
from sgdcurves.models.softmax.boundary_layer import gap_density
from sgdcurves.models.softmax.sampler import onset_of
from sgdcurves.progress import Progress
from sgdcurves.questions.simulate import checked_setup, run_seeds
from sgdcurves.theory.spectrum import shells_of

HERE, RELEASE, TURNS = Path(__file__).resolve().parent, "400b363", 3
SHELLS_OVER_THE_LOOP = 500
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def baseline_seconds(case):
    model = case.model
    sizes = {"softmax": ["classes"], "committee": ["students", "teachers"], "custom": []}[
        model.kind
    ]
    return baselines.seconds_per_example(case.loop, *(getattr(model, n) for n in sizes), model.dim)


def seconds_per_normal():
    state, out, times = generators([0], Stream.EXAMPLES), np.empty(2**15), []
    for _ in range(200):
        start = time.perf_counter()
        draw_normal(state, out)
        times.append(time.perf_counter() - start)
    return min(times) / out.size


def normals_per_example(case, runs):
    """The fewest that the engine could draw, with the skipped share estimated from the runs."""
    learner, kept = case.model.learner(case.sgd, bool(runs.skip)), 1.0
    if getattr(learner, "skips", False):
        alpha, mean = np.linspace(0, case.until, 1001)[1:], runs.mean("seed")
        gap = (1 + onset_of(mean.residual)) / np.maximum(mean.alignment, 1e-9)
        kept = -np.expm1(-gap_density(learner.teachers) * np.interp(alpha, runs.alpha, gap)).mean()
    if runs.engine == "shells":
        single, shells = shells_of(learner.variances, RATIO, 2 * learner.teachers + 1)
        return kept * (single.size + len(shells) * (learner.teachers + learner.students + 1))
    chain = learner.teachers + learner.free_students + 1
    return kept * (chain if runs.engine == "overlaps" else learner.dim)


def miss(runs, model, sgd):
    """How far the mean over the seeds and the last decade lies from the theory."""
    late = runs.sel(alpha=slice(runs.alpha[-1] / 10, None))
    with warnings.catch_warnings(action="ignore"):  # that a wide model is far from the limit
        # A run of ten α has not forgotten its random start. With a spectrum, no point tells it.
        is_short = runs.alpha[-1] <= 10 and model.spectrum is None
        start = runs.isel(alpha=[0]) if is_short else None
        deviation = sg.compare(
            late, sg.solve(model, sgd, at=late.alpha, start=start, check=False)
        ).deviation
    return abs(deviation.mean("alpha")).max().item()


def compile_for(model, sgd, until, engine):
    """A run of a few examples, on the very loop that the long one will choose."""
    setup = checked_setup(model, sgd, until, None, engine, True)
    job = Job(
        setup.engine,
        True,
        np.array([9]),
        [],
        cumulative_seconds(setup.engine, setup.learner, until),
    )
    run_seeds(model, sgd, job, {0: Trace()}, 1, Progress("", False))


def started_release():
    """A process that times the release's code."""
    folder = HERE.parent / "build" / RELEASE
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=HERE.parent)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    own = os.environ | {"PYTHONPATH": str(folder / "src")}
    return subprocess.Popen([sys.executable, HERE / "cases.py"], env=own, **PIPES)


def in_turns(name, release):
    """The median seconds of the loop, of the release and of this code; and this code's runs."""
    case, seconds, runs = CASES[name], [], []
    for turn in range(1 + TURNS):
        earlier = np.nan
        if case.in_release:
            print(json.dumps([name, turn]), file=release.stdin, flush=True)
            earlier = float(release.stdout.readline())
        ours, found = timed(name, turn)
        if turn:
            seconds.append([baseline_seconds(case), earlier, ours])
            runs.append(found)
    return *np.median(seconds, axis=0), xr.concat(runs, "seed", data_vars="minimal")


def speed():
    columns = "Case", "Loop, ns", "Ours, ns", "Over the loop", "Limit", f"Over {RELEASE}", "Target"
    print("|", " | ".join([*columns, "Off the theory"]), "|\n" + "|---" * 8 + "|")
    normal, misses, only = seconds_per_normal(), [], os.environ.get("ONLY", "")
    with started_release() as release:
        for name, case in CASES.items():
            if not re.search(only, name):
                continue
            loop, earlier, ours, runs = in_turns(name, release)
            limit = loop / (normal * normals_per_example(case, runs))
            misses.append(miss(runs, case.model, case.sgd))
            against = f"{earlier / ours:.2f} | {case.target or ''}"
            against = against if case.in_release else f" | {SHELLS_OVER_THE_LOOP} over the loop"
            print(
                f"| {name} | {loop * 1e9:,.0f} | {ours * 1e9:,.1f} | {loop / ours:,.1f} "
                f"| {limit:,.0f} | {against} | {misses[-1]:.1%} |",
                flush=True,
            )
    loops = {"NumPy": baselines.numpy_softmax}
    if importlib.util.find_spec("torch"):
        loops["PyTorch"] = baselines.torch_softmax
    for name, loop in () if only else loops.items():
        compiled = baseline_seconds(next(iter(CASES.values())))
        ratio = compiled / (slow := baselines.seconds_per_example(loop, 3, 500, steps=5000))
        cells = f"{compiled * 1e9:,.0f} | {slow * 1e9:,.0f} | {ratio:.2g} | | | |"
        print(f"| a plain {name} loop, K = 3, dim = 500 | {cells} |")
    if re.search(only, STOPPED):
        for until in 100, 1000:
            turns = [[timed(name, 1, until)[0] for name in (UNSTOPPED, STOPPED)] for _ in range(7)]
            added = np.median([stopped / free - 1 for free, stopped in turns])
            print(f"To α = {until}, the `stop` adds {added:.0%}; the target is under 20%.")
    return max(misses) < 0.05


def merging():
    """The exact mean risk of linear regression, with each mode at its own rate and its shell's."""

    def risks(variances, rates):
        parts, size = variances.copy(), 0.5 * rates / variances.sum()
        for _ in range(3000):
            parts = parts * (1 - 2 * size + 2 * size**2) + size**2 * parts.sum()
            yield parts.sum()

    print(
        "| β | Largest over least variance | Shells | Worst error of the risk |\n"
        + "|---" * 4
        + "|"
    )
    for beta in 0.7, 1.5:
        variances = sg.power_spectrum(100_000, beta, 1)
        exact = np.array([*risks(variances, variances)])
        for ratio in RATIO**4, RATIO**2, RATIO, RATIO**0.5:
            rates, shells = variances.copy(), shells_of(variances, ratio, 9)[1]
            for modes in shells:
                rates[modes] = variances[modes].mean()
            error = np.abs([*risks(variances, rates)] / exact - 1).max()
            print(f"| {beta} | {ratio:.2f} | {len(shells)} | {error:.1e} |", flush=True)
    return True


def in_children(*jobs):
    """Run each job in a process of its own, all at once, and return what they measured."""
    command = [sys.executable, __file__, "child"]
    children = [subprocess.Popen([*command, json.dumps(job)], **PIPES) for job in jobs]
    for one in children:
        one.stdout.readline()  # it has compiled
    for one in children:
        one.stdin.close()
    found = [json.loads(one.stdout.read()) for one in children]
    assert all(one.wait() == 0 for one in children)
    return found


def child(job):
    if job == "baseline":
        rng = np.random.default_rng(0)

        def work(size):
            return baselines.compiled_softmax(3, 500, int(1 + 1e6 * size), rng)
    else:
        classes, dim, sgd = job.pop("classes"), job.pop("dim"), sg.SGD(1)
        model = sloped(dim) if job.pop("sloped", False) else sg.Softmax(classes, dim)

        def work(size):
            if size:
                return sg.simulate(model, sgd, **job)
            sg.simulate(model, sgd, at=[1], seeds=1)  # a first result imports much
            return compile_for(model, sgd, job["until"], "auto")

    work(0)
    print(flush=True)
    sys.stdin.read()
    wall, cpu = time.perf_counter(), time.process_time()
    runs = work(1)
    found = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    found["mb"] = peak_megabytes()
    print(json.dumps(found | {"miss": 0 if job == "baseline" else miss(runs, model, sgd)}))


def peak_megabytes():
    if sys.platform == "linux":  # there, getrusage counts the parent's memory too
        with open("/proc/self/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def times():
    model, sgd = sg.Committee(2, 2, 1000), sg.SGD(1)

    def seconds(at):
        start = time.process_time()
        sg.simulate(model, sgd, at=at, seeds=256, threads=1)
        return time.process_time() - start

    rounds = [[seconds([100]), seconds(np.linspace(0.5, 100, 200))] for _ in range(4)]
    one, many = np.min(rounds, axis=0)
    print(f"256 committees measured at 200 times take {many / one:.2f} times as long as at one.")
    return True


def wide():
    """A head of 1,000 classes in batches of 256, against the same loop in PyTorch."""
    import torch

    torch.set_num_threads(1)
    rng, steps = np.random.default_rng(0), 200
    x = rng.standard_normal((256 * steps, 1024), dtype=np.float32)
    y = x[:, :1000].argmax(axis=1)
    model = sg.Features(x, y, test=(x[:2000], y[:2000]), whiten=False)
    rows, labels = torch.from_numpy(x), torch.from_numpy(y)

    def ours():
        return sg.simulate(
            model, sg.SGD(1024, 256), at=[len(x) / 1024], seeds=1, threads=1
        ).loss.item()

    def theirs():
        head = torch.nn.Linear(1024, 1000, bias=False)
        sgd = torch.optim.SGD(head.parameters(), lr=1.0)
        for batch in torch.randperm(len(x)).split(256):
            sgd.zero_grad()
            torch.nn.functional.cross_entropy(head(rows[batch]), labels[batch]).backward()
            sgd.step()
        with torch.no_grad():
            head(rows[:5000]).argmax(dim=1)  # as our train_error does
            return torch.nn.functional.cross_entropy(head(rows[:2000]), labels[:2000]).item()

    def timed(work):
        start, loss = time.process_time(), work()
        return time.process_time() - start, loss

    (own, loss), (other, reference) = np.min(
        [[timed(ours), timed(theirs)] for _ in range(3)], axis=0
    )
    print(f"1,000 classes in batches of 256: {other / own:.2f} times as fast as PyTorch.")
    return abs(loss / reference - 1) < 0.05


def threads():
    return all([_threads(1e5, 16), _threads(30, 128)])


def _threads(until, seeds):
    job = {"classes": 3, "dim": 500, "until": until, "seeds": seeds}
    groups = [job | {"threads": 1}], [job | {"threads": 2}], ["baseline"], ["baseline"] * 2
    rounds = [[in_children(*group) for group in groups] for _ in range(3)]
    walls = [[max(found["wall"] for found in group) for group in one] for one in rounds]
    one, two, alone, together = np.min(walls, axis=0)
    gains = f"two threads gain {one / two:.2f}; two baselines gain {2 * alone / together:.2f}"
    print(f"For {seeds} seeds to α = {until:g}, {gains}.")
    return all(found["miss"] < 0.05 for one in rounds for group in one for found in group)


def growth():
    start = {"classes": 3, "dim": 500, "until": 1e4, "seeds": 8, "threads": 1}
    for classes in 3, 30:  # so that no measured process has had to compile
        compile_for(sg.Softmax(classes, 500), sg.SGD(1), start["until"], "auto")
    (first,) = in_children(start)
    print("| Ten times the | CPU time grows | Peak memory, MB |\n|---|---|---|")
    print(f"| (K = 3, dim = 500, α = 1e4, 8 seeds) | 1 | {first['mb']:.0f} |")
    misses = [first["miss"]]
    for name in "dim", "until", "classes", "seeds":
        (found,) = in_children(start | {name: 10 * start[name]})
        misses.append(found["miss"])
        print(f"| `{name}` | {found['cpu'] / first['cpu']:.1f} | {found['mb']:.0f} |", flush=True)
    print("\n| One seed of | α | Peak memory, MB | To ten times that α |\n|---|---|---|---|")
    for name, job in {
        "K = 100, dim = 200": {"classes": 100, "dim": 200, "until": 1e3},
        "K = 1,000, dim = 2,048": {"classes": 1000, "dim": 2048, "until": 1},
        "K = 3, dim = 200,000, in shells": {"classes": 3, "dim": 200_000, "until": 1, "sloped": 1},
    }.items():
        job |= {"seeds": 1, "threads": 1}
        in_children(job)  # which compiles
        short, long = (in_children(job | {"until": n * job["until"]})[0]["mb"] for n in (1, 10))
        print(f"| {name} | {job['until']:g} | {short:.0f} | {long:.0f} |", flush=True)
    return max(misses) < 0.05


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(json.loads(sys.argv[2]))
        sys.exit()
    parts = {
        "speed": speed,
        "merging": merging,
        "wide": wide,
        "times": times,
        "threads": threads,
        "growth": growth,
    }
    agreed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(agreed) else "A timed run disagreed with the theory by 5% or more.")
