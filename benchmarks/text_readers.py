"""Time and memory of reading text: printed logs, hostile text, and tables.

    python benchmarks/text_readers.py [--megabytes 50] [--against OTHER_CHECKOUT/src]

Each reading runs in a fresh process, and the least CPU time of two counts. A printed log is
compared with `pandas.read_csv` on a table of as many bytes, in turns, and a table with another
version of sgdcurves. Each is read at a tenth of the size too, so that a ratio near 10 is linear.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

READ = """
import contextlib, json, re, sys, threading, time, warnings
import pandas as pd, sklearn.datasets, sgdcurves as sg
warnings.simplefilter("ignore")
with open(small := sys.argv[1] + ".log", "w", encoding="utf-8") as file:
    file.write("█ step 1 loss 2\\n█ step 2 loss 1\\n")
sg.read_log(small, "loss"), sg.read_features  # so that imports are not timed
def heap():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1000
sizes = [heap()]
def watch():
    while True:
        sizes.append(heap())
        time.sleep(0.02)
threading.Thread(target=watch, daemon=True).start()
path, start = sys.argv[1], time.process_time()
with contextlib.suppress(*[sg.InputError] * {refused}):
    {call}
print(json.dumps([time.process_time() - start, max(*sizes, heap()) - sizes[0]]))
"""
LOG, FEATURES = "sg.read_log(path, 'loss')", "sg.read_features(path)"
RANDOM = random.Random(0)
number = RANDOM.random


def word():
    return "".join(RANDOM.choices("abcdefghijklmnopqrstuvwxyz", k=RANDOM.randint(2, 9)))


def row(width):
    return ",".join(f"{RANDOM.gauss():.7f}" for _ in range(width))


def header(width):
    return "".join(f"f{i}," for i in range(width)) + "label\n"


PRINTED = {
    "pairs": lambda i: (
        f"step {i}: loss {number():.4f}, lr {number():.2e}, time {99 * number():.2f}ms\n"
    ),
    "bars": lambda i: (
        f" [2031-05-06 10:11:12] iteration {i:8d}/ 9000000 | consumed samples: {64 * i:12d} | "
        f"learning rate: {number():.1E} | lm loss: {number():.6E} | grad norm: {number():.3f} |\n"
    ),
    "dicts": lambda i: (
        f"{ {'loss': number(), 'learning_rate': number() / 1e4, 'epoch': i / 1e3} }\n"
    ),
    "triples": lambda i: f"{i} loss {number():.6f}\n",
    "with tqdm": lambda i: (
        f"\r {i % 100}%|{'█' * (i % 9):9}| {i}/9000000 [00:01<00:19, 1.52it/s]step {i} loss "
        f"{number():.4f}\n"
    ),
}
PRINTED["two wordings"] = lambda i: (
    PRINTED["pairs"](i) + f"step {i}: val loss {number():.4f}\nsaving step {i}\n" * (i % 100 == 0)
)
PRINTED["epochs"] = lambda i: (
    f"Epoch: [{i // 500}][{i % 500:3d}/500]  Time {number():.3f}  Loss {number():.4f}  "
    f"lr {number():.5f}\n" + f"Epoch {i // 500} done: Loss {number():.4f}\n" * (i % 500 == 499)
)
NO_METRIC = {
    "prose": lambda i: " ".join(word() for _ in range(12)) + "\n",
    "prose, numbers": lambda i: " ".join(word() for _ in range(12)) + f" {i}\n",
    "1 MB lines": lambda i: " ".join(f"{word()} {i}" for _ in range(120_000)) + "\n",
}
TABLES = {
    "log, 4 columns": (LOG, "step,loss,lr,time\n", lambda i: f"{i},{row(3)}\n"),
    "features, 8": (FEATURES, header(8), lambda i: f"{row(8)},{i % 3}\n"),
    "features, 768": (FEATURES, header(768), lambda i: f"{row(768)},{i % 3}\n"),
    "features, 8192": (FEATURES, header(8192), lambda i: f"{row(8192)},{i % 3}\n"),
    "lists of 768": (FEATURES, "x,label\n", lambda i: f'"[{row(768)}]",{i % 3}\n'),
    "libsvm, 768": (
        FEATURES,
        "",
        lambda i: f"{i % 3} " + " ".join(f"{j}:{number():.6f}" for j in range(768)) + "\n",
    ),
}


def write(path, line, megabytes, start=""):
    with path.open("wb") as file:
        file.write(start.encode())
        for i in itertools.takewhile(lambda _: file.tell() < megabytes * 1e6, itertools.count(1)):
            file.write(line(i).encode())
    return path


def measure(call, path, source=None, refused=False):
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    command = [sys.executable, "-c", READ.format(call=call, refused=refused), path]
    return min(json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--against", help="the src folder of another version")
    parser.add_argument("--only", nargs="+", default=[*PRINTED, *NO_METRIC, *TABLES])
    settings = parser.parse_args()
    sizes = settings.megabytes / 10, settings.megabytes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "text")
        _, start, line = TABLES["log, 4 columns"]
        table = write(Path(folder, "table"), line, sizes[1], start)
        print("text             CPU s  / a tenth  / pandas  heap MB at a tenth, and at all")
        for name in settings.only:
            call, start, line = TABLES.get(name) or (LOG, "", (PRINTED | NO_METRIC)[name])
            ours, theirs, (pandas, _) = [], [], measure("pd.read_csv(path)", table)
            for size in sizes:
                ours.append(
                    measure(call, write(path, line, size, start), refused=name in NO_METRIC)
                )
                if name in TABLES and settings.against:
                    theirs.append(measure(call, path, settings.against))
            for title, found in (name, ours), ("  other version", theirs):
                for (tenth, small), (seconds, large) in itertools.pairwise(found):
                    times = f"{seconds:6.2f}{seconds / tenth:11.1f}{seconds / pandas:10.1f}"
                    print(f"{title:16}{times}{small:9.0f}{large:6.0f}", flush=True)


if __name__ == "__main__":
    main()
