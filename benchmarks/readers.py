"""Time and memory of `read_features`, beside the loader that each format comes with.

    python benchmarks/readers.py [--rows 50000] [--only npz parquet] [--no-baseline]

Each reading runs in a fresh process and ends by summing every value, so a map pays for its pages.
Memory is the growth of the heap (RssAnon, so Linux only), sampled every 5 ms: pages of a mapped
file do not count, because the system can drop them.
"""

import argparse
import io
import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from sgdcurves.heads.files.feature_file import write_feature_file
from sgdcurves.heads.files.readers import read_features

COLUMNS, BLOCK_ROWS = 768, 1000
BLOCK = np.random.default_rng(0).standard_normal((BLOCK_ROWS, COLUMNS), np.float32)
LABELS = np.arange(BLOCK_ROWS) % 3


def write_npz(path, blocks):
    with tempfile.TemporaryFile() as file:
        for _ in range(blocks):
            file.write(BLOCK.tobytes())
        file.flush()
        x = np.memmap(file, np.float32, "r").reshape(-1, COLUMNS)
        write_feature_file(path, {"x": x, "y": np.tile(LABELS, blocks)}, {})


def write_hdf5(path, blocks):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (blocks * BLOCK_ROWS, COLUMNS), "f4", chunks=(250, COLUMNS))
        for block in range(blocks):
            x[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS] = BLOCK
        file["y"] = np.tile(LABELS, blocks)


def write_parquet(path, blocks):
    table = pa.table({"x": pa.array(list(BLOCK)), "y": LABELS})
    pq.write_table(pa.concat_tables([table] * blocks), path, use_dictionary=False)


def write_csv(path, blocks):
    table = pd.DataFrame(BLOCK).add_prefix("f").assign(y=LABELS)
    header, rows = table.to_csv(index=False).split("\n", 1)
    with path.open("w") as file:
        file.writelines([header, "\n", *[rows] * blocks])


def write_libsvm(path, blocks):
    dump_svmlight_file(BLOCK, LABELS, rows := io.BytesIO())
    with path.open("wb") as file:
        file.writelines([rows.getvalue()] * blocks)


FORMATS = {
    "npz": (write_npz, lambda path: np.load(path)["x"]),
    "hdf5": (write_hdf5, lambda path: h5py.File(path)["x"][()]),
    "parquet": (write_parquet, lambda path: np.stack(pd.read_parquet(path)["x"])),
    "csv": (write_csv, lambda path: pd.read_csv(path).drop(columns="y").to_numpy()),
    "libsvm": (write_libsvm, lambda path: load_svmlight_file(str(path))[0].toarray()),
}


def heap_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(name, path, baseline):
    heap = [heap_megabytes()]

    def watch():
        while True:
            heap.append(heap_megabytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    x = FORMATS[name][1](path) if baseline else read_features(path)[0]
    mean = x.mean(dtype=float)
    seconds = time.process_time() - start
    np.testing.assert_allclose(mean, BLOCK.mean(dtype=float), atol=1e-8)
    return seconds, max(heap) - heap[0]


def in_fresh_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--no-baseline", action="store_true", help="for files past the memory")
    settings = parser.parse_args()
    print("format   file MB   CPU s  heap MB  CPU / baseline  heap / baseline")
    for name in settings.only:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"features.{name}")
            FORMATS[name][0](path, settings.rows // BLOCK_ROWS)
            seconds, heap = in_fresh_process(name, path, False)
            line = f"{name:8}{path.stat().st_size / 1e6:8,.0f}{seconds:8.1f}{heap:9,.0f}"
            if not settings.no_baseline:
                base_seconds, base_heap = in_fresh_process(name, path, True)
                line += f"{seconds / base_seconds:16.2f}{heap / base_heap:17.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
