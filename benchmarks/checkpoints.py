"""That a killed `run` ends in the numbers of an unbroken one, and what its checkpoints cost.

The command is killed with SIGKILL twenty times, each at a random moment in the three seconds after
it has begun to simulate, and then left to finish. The cost is the CPU time spent on checkpoints
(taking the runs' states, and writing them) over that of a whole run, and also the waiting for the
disk, which stops no run. Exits with 1 if the numbers differ, or if the cost is 2% or more.

    python benchmarks/checkpoints.py
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sgdcurves as sg
from sgdcurves import registry
from sgdcurves.questions.checkpoint import Checkpoint

KILLS, MOST_SHARE = 20, 0.02
MODEL, SGD = sg.Softmax(3, 100), sg.SGD(1, momentum=0.5)
FLAGS = "run softmax --dim 100 --momentum 0.5 --seeds 4 --threads 1"
# The command itself, which also says when it has loaded its code.
COMMAND = """
import os
import sgdcurves as sg
from sgdcurves.cli.main import main
from sgdcurves.questions import simulate
sg.simulate(sg.Softmax(3, 100), sg.SGD(1, momentum=0.5), at=[1], seeds=4, threads=1)
run_jobs = simulate.run_jobs
simulate.run_jobs = lambda *a, **k: (os.write(1, b"\\n"), run_jobs(*a, **k))
main()
"""


def unbroken(until, checkpoint):
    """The run, its CPU seconds, and the CPU and wall seconds of its checkpoints."""
    spent, originals = [0.0, 0.0], []

    def timed(owner, name):
        def call(*arguments):
            cpu, wall = time.thread_time(), time.perf_counter()
            found = original(*arguments)
            spent[0] += time.thread_time() - cpu
            spent[1] += time.perf_counter() - wall
            return found

        originals.append((owner, name, original := getattr(owner, name)))
        setattr(owner, name, call)

    for owner, name in (Checkpoint, "tend"), (Checkpoint, "finish"):
        timed(owner, name)
    for engine in (listing.load() for listing in registry.ENGINES.values()):
        timed(engine, "state")
    began = time.process_time()
    runs = sg.simulate(MODEL, SGD, until, seeds=4, threads=1, checkpoint=checkpoint)
    for owner, name, original in originals[::-1]:
        setattr(owner, name, original)
    return runs, time.process_time() - began, *spent


def main():
    sg.simulate(MODEL, SGD, 1, seeds=4, threads=1)
    began = time.perf_counter()
    sg.simulate(MODEL, SGD, 2e4, seeds=4, threads=1)
    until, rng = round(2e4 * 2 * KILLS / (time.perf_counter() - began)), random.Random(0)
    command = [sys.executable, "-c", COMMAND, *FLAGS.split(), "--until", str(until)]
    with tempfile.TemporaryDirectory() as folder:
        expected, seconds, cpu, wall = unbroken(until, Path(folder) / "own.npz")
        print(f"checkpoints: {cpu / seconds:.2%} of {seconds:.1f} CPU s; {wall:.2f} s with waiting")
        options, kept = {"cwd": folder, "stdout": subprocess.PIPE}, set()
        for _ in range(KILLS):
            with subprocess.Popen(command, **options, stderr=subprocess.DEVNULL) as process:
                assert process.stdout.readline(), "the command ended before it was killed"
                time.sleep(rng.uniform(0, 3))
                process.kill()
            kept |= {path.read_bytes() for path in Path(folder).glob("results/checkpoint-*")}
        subprocess.run(command, **options, check=True)
        same = sg.load(Path(folder) / "results/simulation.nc").identical(expected)
    print(
        f"{KILLS} kills, {len(kept)} different checkpoints: {'same' if same else 'OTHER'} numbers"
    )
    return int(not same or cpu / seconds >= MOST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
