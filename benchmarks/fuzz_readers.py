"""Damage small files at random, and check that each is read or refused, in time and in memory.

    python benchmarks/fuzz_readers.py [--seconds 60] [--seed 0]

The samples are the tests'. A reading may take 5 s of CPU, and the process 4 GB (so Unix only).
"""

import argparse
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # its own reserves 2 GB of the cap
sys.path.insert(0, str((TESTS := Path(__file__).parents[1] / "tests") / "support"))

from log_files import FORMS
from printed_logs import STYLES, printed
from script_logs import SCRIPTS

import sgdcurves as sg
from sgdcurves.heads.files.readers import read_parts

PIECES = [
    *"\n\r\t ,;:=|\"'#[](){}/.-+%e0\0\x1bµ█٣",
    *("nan", "inf", "1e999", "-1", "9" * 40, "step ", "epoch ", "seed", "lr ", "split", "null"),
    *("tensor(", "val ", "50%|", "[=====]", "1/0 ", "run=", "\n\n", "train_runtime"),
]


def samples():
    def log(metric):
        return lambda path: sg.read_log(path, metric)

    found = [(printed(style).encode(), log(metric)) for style, metric in STYLES.items()]
    found += [(c if isinstance(c, bytes) else c.encode(), log("loss")) for c in FORMS.values()]
    found += [(own.text().encode(), log(name)) for own in SCRIPTS.values() for name in own.curves]
    for path in sorted(path for path in (TESTS / "faults").rglob("*") if path.is_file()):
        names = {*re.findall(rb"[\w/-]*[Ll]oss", content := path.read_bytes())}
        readers = [log(name.decode()) for name in sorted(names)] or [read_parts] * 3
        found += [(content, read) for read in readers]
    return [*found, *[(b"1 1:2 3:4\n0 2:1\n2 1:5\n", read_parts)] * 3]


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        start = rng.randrange(min(len(content), rng.choice([60, 10**6])) + 1)
        old = content[start : start + rng.choice([0, 1, 1, 4, 40, 10**6])]
        new = rng.choice([rng.choice(PIECES).encode(), rng.randbytes(1), b"", old * 2])
        if rng.random() < 0.02:
            new = new[:8] * 20_000  # what makes a careless pattern quadratic
        if old and len(old) < 5 and len(new) < 50 and rng.random() < 0.3:
            content = content.replace(old, new)[: 10**6]
        else:
            content = content[:start] + new + content[start + len(old) :]
    return content


def too_slow(*_):
    raise KeyboardInterrupt("the reading took too long")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
    signal.signal(signal.SIGPROF, too_slow)
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", category=UserWarning)
    rng, cases, folder = random.Random(settings.seed), samples(), Path(tempfile.mkdtemp())
    counts, end = (
        dict.fromkeys(["read", "refused", "failed"], 0),
        time.process_time() + settings.seconds,
    )
    while time.process_time() < end:
        content, read = rng.choice(cases)
        (path := folder / str(counts["failed"])).write_bytes(damaged(content, rng))
        signal.setitimer(signal.ITIMER_PROF, 5)
        try:
            read(path)
            counts["read"] += 1
        except sg.InputError:
            counts["refused"] += 1
        except (Exception, KeyboardInterrupt) as error:
            counts["failed"] += 1
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "sgdcurves" in f.filename
            ]
            print(f"{path}: {error!r:.100} at {Path(frames[-1].filename).name}:{frames[-1].lineno}")
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(counts)
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
