"""Speed and memory, as ratios to plain loops timed in the same run. It takes about eight minutes.

    python benchmarks/speed.py [PART ...]      where a part is speed, wide, times, threads or growth

ONLY=PATTERN in the environment picks rows of the first part.

Every timed run is checked against the exact theory, and the exit status says whether all agreed.
"""

import importlib.util
import json
import math
import os
import re
import resource
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import baselines
import numpy as np

import sgdcurves as sg
from sgdcurves.engines.choice import cumulative_seconds
from sgdcurves.engines.driver import Job
from sgdcurves.engines.state import Trace
from sgdcurves.kernels.variates import Stream, draw_normal, generators
from sgdcurves.progress import Progress
from sgdcurves.questions.simulate import checked_setup, run_seeds

MAIN, COMMITTEE = sg.Softmax(3, 500), sg.Committee(8, 4, 1000, 1e-3, init="teacher-span")
SPECTRUM = sg.Softmax(3, 200, spectrum=sg.power_spectrum(200, 1))


def logistic(teacher_fields, student_fields, noise, out, context):
    label = 1.0 if context.cluster == 0 else -1.0
    out[0] = label / (1 + math.exp(label * (student_fields[0] + context.scalars[0])))
    context.scalar_out[0] = out[0]


class Case(NamedTuple):
    name: str
    model: Any
    sgd: Any
    until: float
    seeds: int
    loop: Any = baselines.compiled_softmax
    options: tuple = ()


def cases():
    plain, explicit = sg.SGD(1), (("engine", "weights"), ("skip", False))
    layers = replace(COMMITTEE, second_layer_lr=1)
    clusters, length = sg.Mixture([[1], [-1]], [0.3, 0.7]), {"length": lambda q, m, p: q[0, 0]}
    mixture = sg.Custom(logistic, 1, 1, 1000, metrics=length, scalars=[0], inputs=clusters)
    committee = "committee, p = 8, k = 4, dim = 1000, 8 seeds, α = 1e4"
    return [
        Case("softmax, K = 3, dim = 500, 8 seeds, α = 1e6", MAIN, plain, 1e6, 8),
        Case("the same, one seed", MAIN, plain, 1e6, 1),
        Case("weights, no skipping, α = 1e4", MAIN, plain, 1e4, 1, options=explicit),
        Case(
            "Adam, K = 3, dim = 500, α = 1e3", MAIN, sg.Adam(0.1), 1e3, 6, baselines.compiled_adam
        ),
        Case("K = 20, dim = 200, 6 seeds, α = 1e5", sg.Softmax(20, 200), plain, 1e5, 6),
        Case("K = 100, dim = 200, 6 seeds, α = 1e5", sg.Softmax(100, 200), plain, 1e5, 6),
        Case("K = 1,000, dim = 2,048, one seed, α = 10", sg.Softmax(1000, 2048), plain, 10, 1),
        Case("K = 3, dim = 200, β = 1, η = 0.5, 6 seeds, α = 1e5", SPECTRUM, sg.SGD(0.5), 1e5, 6),
        Case(committee, COMMITTEE, sg.SGD(8), 1e4, 8, baselines.compiled_committee),
        Case("the same, one seed", COMMITTEE, sg.SGD(8), 1e4, 1, baselines.compiled_committee),
        Case(
            "with a trained second layer, 8 seeds",
            layers,
            plain,
            1e4,
            8,
            baselines.compiled_two_layers,
        ),
        Case(
            "a mixture with a bias, dim = 1000, 8 seeds",
            mixture,
            plain,
            1e4,
            8,
            baselines.compiled_mixture,
        ),
    ]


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
    """The fewest that the engine could draw, with the skipped share estimated from the law."""
    learner = case.model.learner(case.sgd, bool(runs.skip))
    kept = learner.kept_share(np.linspace(0, case.until, 1001)[1:]).mean()
    chain = learner.teachers + learner.free_students + 1
    return kept * (chain if runs.engine == "overlaps" else learner.dim)


def miss(runs, model, sgd):
    """How far the mean over the seeds and the last decade lies from the theory."""
    late = runs.sel(alpha=slice(runs.alpha[-1] / 10, None))
    with warnings.catch_warnings(action="ignore"):  # that a wide model is far from the limit
        # A run of ten α has not forgotten its random start.
        start = runs.isel(alpha=[0]) if runs.alpha[-1] <= 10 else None
        deviation = sg.compare(late, sg.solve(model, sgd, at=late.alpha, start=start)).deviation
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


def speed():
    print("| Case | Baseline, ns | Ours, ns | Times as fast | Limit | Off the theory |")
    print("|---|---|---|---|---|---|")
    normal, misses = seconds_per_normal(), []
    for case in cases():
        if not re.search(os.environ.get("ONLY", ""), case.name):
            continue
        sgd, options = case.sgd, dict(case.options)
        compile_for(case.model, sgd, case.until, options.get("engine", "auto"))
        before, start = baseline_seconds(case), time.process_time()
        runs = sg.simulate(case.model, sgd, case.until, seeds=case.seeds, threads=1, **options)
        ours = (time.process_time() - start) / (case.seeds * case.until * case.model.dim)
        theirs = min(before, baseline_seconds(case))
        limit = theirs / (normal * normals_per_example(case, runs))
        misses.append(miss(runs, case.model, sgd))
        print(
            f"| {case.name} | {theirs * 1e9:,.0f} | {ours * 1e9:.3g} | {theirs / ours:,.1f} "
            f"| {limit:,.0f} | {misses[-1]:.1%} |",
            flush=True,
        )
    if os.environ.get("ONLY"):
        return max(misses) < 0.05
    loops = {"NumPy": baselines.numpy_softmax}
    if importlib.util.find_spec("torch"):
        loops["PyTorch"] = baselines.torch_softmax
    compiled = baseline_seconds(cases()[0])
    for name, loop in loops.items():
        ratio = compiled / (slow := baselines.seconds_per_example(loop, 3, 500, steps=5000))
        cells = f"{compiled * 1e9:,.0f} | {slow * 1e9:,.0f} | {ratio:.2g} | |"
        print(f"| a plain {name} loop, K = 3, dim = 500 | {cells} |")
    return max(misses) < 0.05


def in_children(*jobs):
    """Run each job in a process of its own, all at once, and return what they measured."""
    command = [sys.executable, __file__, "child"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([*command, json.dumps(job)], **pipes) for job in jobs]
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
        model, sgd = sg.Softmax(job.pop("classes"), job.pop("dim")), sg.SGD(1)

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
    return max(misses) < 0.05


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(json.loads(sys.argv[2]))
        sys.exit()
    parts = {"speed": speed, "wide": wide, "times": times, "threads": threads, "growth": growth}
    agreed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(agreed) else "A timed run disagreed with the theory by 5% or more.")
