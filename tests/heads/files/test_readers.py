"""What holds for every format, and how the arrays in a file are picked."""

import gc
import shutil
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from feature_files import WORDS, WRITERS, X, Y, assert_reads, assert_refused, written
from hypothesis import given
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.heads.files import stored
from sgdcurves.heads.files.readers import read_parts

MAPPED_IN_PLACE = {
    *("npy", "idx", "plain.npz", "fortran.npz", "f32.safetensors", "f32.pt", "plain.h5")
}
TEXT = {"table.csv", "rows.svm"}


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(stored, "MAPPED_FROM_BYTES", 256)
    monkeypatch.setattr(stored, "CHUNK_BYTES", 100)


def file_of_features(path):
    return min(path.iterdir()) if path.is_dir() else path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    x = assert_reads(written(tmp_path, name))
    assert type(x) is np.ndarray
    assert x.flags.writeable


@pytest.mark.parametrize("name", WRITERS)
def test_large_features_are_mapped_and_leave_nothing_behind(tmp_path, name, all_large, monkeypatch):
    path, scratch = written(tmp_path, name), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    x = assert_reads(path)
    assert isinstance(x, np.memmap)
    assert not x.flags.writeable
    if name in MAPPED_IN_PLACE:
        with file_of_features(path).open("r+b") as file:
            file.write(bytes(file_of_features(path).stat().st_size))
        assert not x.any()
    del x
    gc.collect()
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("name", ["packed.npz", "bf16.safetensors", "packed.h5", "idx-gzipped"])
def test_unpacking_never_holds_the_features(tmp_path, name, monkeypatch):
    x, y = np.ones((2000, 1000), np.float32), np.arange(2000) % 3
    path = written(tmp_path, name, x, y)
    monkeypatch.setattr(stored, "MAPPED_FROM_BYTES", 2**17)
    monkeypatch.setattr(stored, "CHUNK_BYTES", 2**17)
    sg.read_features(path)  # imports
    tracemalloc.start()
    read, _ = sg.read_features(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(read, x)


def test_a_full_disk_is_named_before_unpacking(tmp_path, all_large, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert_refused(written(tmp_path, "packed.npz"), "no room.*TMPDIR")


@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_file_is_refused(tmp_path, name):
    path = written(tmp_path, name)
    file_of_features(path).write_bytes(b"")
    assert_refused(path, "empty|truncated")


@pytest.mark.parametrize("name", sorted({*WRITERS} - TEXT))
def test_a_truncated_file_is_refused(tmp_path, name):
    path = written(tmp_path, name)
    content = file_of_features(path).read_bytes()
    for length in 12, len(content) // 2, len(content) - 1:
        file_of_features(path).write_bytes(content[:length])
        assert_refused(path, "truncated")


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_rows_or_one_line(tmp_path, name):
    path = written(tmp_path, name)
    content = file_of_features(path).read_bytes()
    places = st.integers(0, len(content) - 1)

    @given(st.lists(st.tuples(places, st.binary(max_size=3), st.integers(0, 3)), max_size=3))
    def check(edits):
        damaged = bytearray(content)
        for place, new, length in edits:
            damaged[place : place + length] = new
        file_of_features(path).write_bytes(damaged)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                x, y = sg.read_features(path)
        except sg.InputError:
            assert damaged != content
            return
        assert x.ndim == 2
        assert len(x) == len(y)

    check()


@pytest.mark.parametrize("name", ["plain.npz", "f32.safetensors", "plain.h5", "rows.svm"])
def test_the_contents_tell_the_format_when_the_name_does_not(tmp_path, name):
    assert_reads(written(tmp_path, name).rename(tmp_path / "data.bin"))


@pytest.mark.parametrize(
    ("x", "y"),
    [("X", "Y"), ("embeddings", "targets"), ("train_feats", "trainLabels"), ("a", "b")],
)
def test_usual_names_are_found(tmp_path, x, y):
    np.savez(tmp_path / "a.npz", **{x: X, y: Y[:, None], "ids": np.arange(24), "seed": 1})
    assert_reads(tmp_path / "a.npz")


def test_candidates_are_listed_with_the_flag_that_picks(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, cls=X, pooled=-X, fine=WORDS, coarse=Y)
    assert_refused(path, r"'cls' \(24, 6\), 'pooled' \(24, 6\).*--x")
    assert_refused(path, r"labels.*'fine' \(24,\), 'coarse'.*--y", x="cls")
    assert_refused(path, "--y names 'kind'.*'fine'", x="cls", y="kind")
    assert_refused(path, "save rows of real numbers", x="fine", y="coarse")
    assert_reads(path, -X, WORDS, x="Pooled", y="fine")


def test_identifiers_are_not_taken_for_labels(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, image_ids=np.arange(24))
    assert_refused(tmp_path / "a.npz", "cannot tell which are the labels")


def test_a_list_of_classes_is_not_taken_for_labels(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, labels=Y, classes=["a", "b", "c"])
    assert_reads(tmp_path / "a.npz")


@pytest.mark.parametrize("part", ["test", "val"])
def test_a_file_s_own_test_rows_follow_the_picked_arrays(tmp_path, part):
    arrays = {"cls_train": X, "avg_train": -X, "y_train": Y}
    arrays |= {f"cls_{part}": X[:5], f"avg_{part}": -X[:5], f"y_{part}": Y[:5]}
    np.savez(tmp_path / "a.npz", **arrays)
    train, test = read_parts(tmp_path / "a.npz", x="avg_train")
    np.testing.assert_array_equal(train[0], -X)
    np.testing.assert_array_equal(test[0], -X[:5])
    np.testing.assert_array_equal(test[1], Y[:5])


def test_rows_and_labels_of_different_lengths_are_refused(tmp_path):
    assert_refused(written(tmp_path, "plain.npz", X.T), r"\(6, 24\) but 'y' has \(24,\)")
    assert_refused(written(tmp_path, "plain.npz", X[:0], Y[:0]), "no rows")


@pytest.mark.parametrize("order", "CF")
def test_images_become_rows(tmp_path, order, all_large):
    images = np.asarray(X.reshape(24, 2, 3), order=order)
    assert isinstance(assert_reads(written(tmp_path, "plain.npz", images)), np.memmap)


def test_labels_may_be_in_a_file_of_their_own(tmp_path):
    folder = written(tmp_path, "npy")
    assert_refused(folder / "X.npy", "give --y the path")
    assert_refused(folder / "X.npy", "cannot read absent.npy", y="absent.npy")
    assert_reads(folder / "X.npy", y=folder / "y.npy")
    (tmp_path / "y.txt").write_text("\n".join(["Label", *WORDS, ""]), "utf-8")
    assert_reads(folder / "X.npy", X, WORDS, y=tmp_path / "y.txt")
    np.savetxt(tmp_path / "y.txt", Y)
    assert_reads(folder / "X.npy", y=tmp_path / "y.txt")
    (tmp_path / "y.txt").write_text("".join(f"{i},{label}\n" for i, label in enumerate(Y)))
    assert_refused(folder / "X.npy", "several columns", y=tmp_path / "y.txt")


def test_what_is_no_feature_file_is_refused(tmp_path):
    assert_refused(tmp_path / "absent.npz", "cannot read.*No such file")
    assert_refused(tmp_path, "has no idx, .npy or Parquet files")
    assert_refused(X, "path must name a file")
    assert_refused(written(tmp_path, "plain.npz"), "x and y must be text", x=["a"])
    (tmp_path / "a.bin").write_bytes(bytes(range(256)))
    assert_refused(tmp_path / "a.bin", "binary")


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    Path(tmp_path / "a.parquet").write_bytes(b"PAR1")
    assert_refused(tmp_path / "a.parquet", r'pip install "\.\[parquet\]"')
