"""Features that are too many for memory, with the limits scaled down."""

import _thread
import errno
import itertools
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from row_reference import blobs

import sgdcurves as sg
from sgdcurves import progress
from sgdcurves.features import prepare, store
from sgdcurves.heads import chunks

X, Y = blobs(1000, 20)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(prepare, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(store, "BYTES_PER_SHARD", 70 * 24 * 4)
    monkeypatch.setattr(chunks, "_NUMBERS_PER_CHUNK", 2000)


def test_a_file_holds_the_same_table_as_memory(request, tmp_path):
    usual = sg.Features(X, Y, "teacher").prepared
    request.getfixturevalue("small_limits")
    np.save(tmp_path / "x.npy", X)
    spilled = sg.Features(np.load(tmp_path / "x.npy", mmap_mode="r"), Y, "teacher").prepared
    for ours, theirs in (spilled.train, usual.train), (spilled.test, usual.test):
        assert ours.store.on_disk
        assert not theirs.store.on_disk
        np.testing.assert_allclose(ours.rows, theirs.rows, atol=1e-6)
        np.testing.assert_array_equal(ours.labels, theirs.labels)


def test_a_pass_over_shards_has_every_row_once_and_mixes_sorted_classes(small_limits):
    x, y = np.arange(1000.0)[:, None] * np.ones(24), np.arange(1000) // 500
    stretches = sg.Features(x, y, test=(x, y), whiten=False).learner(sg.SGD(1), False).examples(0)
    passes = []
    for _ in range(2):
        one = [next(stretches) for _ in range(15)]
        passes.append(np.concatenate([s.rows[s.order, 0] for s in one]))
        assert all(0.15 < s.labels.mean() < 0.85 for s in one)
        np.testing.assert_array_equal(np.sort(passes[-1]), np.arange(1000))
        labels = np.concatenate([s.labels[s.order] for s in one])
        np.testing.assert_array_equal(labels, passes[-1] // 500)
    assert set(passes[0][:140]) != set(passes[1][:140])


def test_a_curve_is_the_same_without_a_temporary_folder(small_limits, monkeypatch, tmp_path):
    sgd, on_disk = sg.SGD(1.0, batch=9, momentum=0.5), sg.Features(X, Y)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    in_memory = sg.Features(X, Y)
    assert not in_memory.prepared.train.store.on_disk
    xr.testing.assert_identical(
        sg.simulate(on_disk, sgd, until=200, seeds=3, threads=3),
        sg.simulate(in_memory, sgd, until=200, seeds=3, threads=1),
    )
    monkeypatch.setenv("SGDCURVES_MEMORY_GB", "5e-5")
    with pytest.raises(sg.InputError, match="TMPDIR"):
        sg.Features(X, Y)


def test_a_full_disk_gets_one_line(small_limits, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store.Store, "_write", fail)
    with pytest.raises(sg.InputError, match="No space left on device; set TMPDIR"):
        sg.Features(X, Y)


def test_edits_to_a_copy_on_write_map_survive(small_limits, tmp_path):
    np.save(tmp_path / "x.npy", X)
    x = np.load(tmp_path / "x.npy", mmap_mode="c")
    x[900] = 7
    sg.Features(x, Y)
    assert (x[900] == 7).all()


def test_a_mapped_file_does_not_stay_in_the_process(tmp_path):
    maps = Path("/proc/self/smaps")
    if not maps.exists():
        pytest.skip("only Linux lists the pages of each mapping")
    np.save(tmp_path / "x.npy", X)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")

    def resident_kilobytes():
        return int(maps.read_text().split(str(tmp_path / "x.npy"))[1].split("Rss:")[1].split()[0])

    x.sum()
    assert resident_kilobytes() > 100
    sg.Features(x, Y)
    assert resident_kilobytes() == 0


def test_slow_preparation_shows_progress(small_limits, monkeypatch, capsys):
    slow_clock = SimpleNamespace(monotonic=itertools.count(step=0.6).__next__)
    monkeypatch.setattr(progress, "time", slow_clock)
    sg.Features(X, Y, "teacher", progress=True)
    shown = capsys.readouterr()
    for stage in "Checking", "covariance", "Preparing", "Shuffling", "Fitting", "Labelling":
        assert stage in shown.err
    assert not shown.out


def test_ctrl_c_does_not_wait_for_lapack(monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def endless(_):
        _thread.interrupt_main()
        released.wait(30)
        finished.set()

    monkeypatch.setattr(np.linalg, "eigh", endless)
    with pytest.raises(KeyboardInterrupt):
        sg.Features(X, Y)
    assert not finished.is_set()
    released.set()
