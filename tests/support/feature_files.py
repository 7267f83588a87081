"""One small data set, and a writer of it for each format."""

import gzip
import json
import os
import struct
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import sgdcurves as sg
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.readers import every_part

# Eighths, which every type down to bfloat16 holds exactly.
X = np.random.default_rng(0).integers(-40, 40, (24, 6)).astype(np.float32) / 8
Y = np.random.default_rng(1).permutation(24) % 3
WORDS = np.array(["cat", "élan", "=1+1"])[Y]


def extra(module):
    """An optional library. Its tests are skipped without it, unless all tests must run."""
    if os.environ.get("SGDCURVES_FULL_TESTS"):
        return import_module(module)
    return pytest.importorskip(module)


def assert_reads(path, features=X, labels=Y, **picks):
    x, y = sg.read_features(path, **picks)
    np.testing.assert_array_equal(x, features)
    assert y.tolist() == list(labels)
    return x


def read_rows(path):
    """Every row of a file that needs no labels, as `predict` reads it."""
    return np.concatenate([part.x for part in every_part(Path(path), Picks(labelled=False))])


def assert_refused(path, message, **picks):
    with pytest.raises(sg.InputError, match=message) as caught:
        sg.read_features(path, **picks)
    assert "\n" not in str(caught.value)


def frame(x=X, y=Y):
    return pd.DataFrame(x).add_prefix("f").assign(label=y)


def idx_bytes(array):
    code = {"u1": 0x08, "i4": 0x0C, "f4": 0x0D}[array.dtype.str[1:]]
    head = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return head + array.astype(array.dtype.newbyteorder(">")).tobytes()


def safetensors_bytes(**tensors):
    """From (type, array) pairs, without the library, so that a bare install tests the format."""
    header, body = {}, b""
    for name, (kind, array) in tensors.items():
        span = [len(body), len(body) + array.nbytes]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        body += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def _npy(path, x, y):
    path.mkdir()
    np.save(path / "X.npy", x)
    np.save(path / "y.npy", y)


def _idx(path, x, y, pack=bytes, suffix=""):
    path.mkdir()
    (path / f"train-images-idx2-float{suffix}").write_bytes(pack(idx_bytes(x)))
    (path / f"train-labels-idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(y.astype("u1"))))


def _hdf5(path, x, y, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", data=x, **options)
        file["labels"] = y


def _pt(path, x, y, dtype="float32"):
    torch = extra("torch")
    torch.save({"x": torch.tensor(x, dtype=getattr(torch, dtype)), "y": torch.tensor(y)}, path)


def _parquet(path, table):
    extra("pyarrow")
    table.to_parquet(path)


def _libsvm(path, x, y):
    rows = (" ".join(f"{i}:{value}" for i, value in enumerate(row, 1)) for row in x)
    path.write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))


WRITERS = {
    "npy": _npy,
    "idx": _idx,
    "idx-gzipped": lambda path, x, y: _idx(path, x, y, gzip.compress, ".gz"),
    "plain.npz": lambda path, x, y: np.savez(path, x=x, y=y),
    "fortran.npz": lambda path, x, y: np.savez(path, x=np.asfortranarray(x), y=y),
    "packed.npz": lambda path, x, y: np.savez_compressed(path, np.asfortranarray(x), y),
    "f32.safetensors": lambda path, x, y: path.write_bytes(
        safetensors_bytes(labels=("I64", y), embeddings=("F32", x))
    ),
    "bf16.safetensors": lambda path, x, y: path.write_bytes(
        safetensors_bytes(x=("BF16", x.view("<u2")[:, 1::2]), y=("I64", y))
    ),
    "f32.pt": _pt,
    "bf16.pt": lambda path, x, y: _pt(path, x, y, "bfloat16"),
    "plain.h5": _hdf5,
    "packed.h5": lambda path, x, y: _hdf5(path, x, y, compression="gzip"),
    "columns.parquet": lambda path, x, y: _parquet(path, frame(x, y)),
    "lists.parquet": lambda path, x, y: _parquet(path, pd.DataFrame({"v": list(x), "label": y})),
    "table.csv": lambda path, x, y: frame(x, y).to_csv(path, index=False),
    "table.tsv.gz": lambda path, x, y: frame(x, y).to_csv(path, index=False, sep="\t"),
    "rows.svm": _libsvm,
}


def written(folder, name, x=X, y=Y):
    WRITERS[name](folder / name, x, y)
    return folder / name
