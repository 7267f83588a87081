"""What is particular to NumPy's, idx, safetensors, PyTorch's and HDF5 files."""

import collections
import contextlib
import gzip
import pickle
import shutil
import struct
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from feature_files import (
    WORDS,
    X,
    Y,
    assert_reads,
    assert_refused,
    extra,
    idx_bytes,
    safetensors_bytes,
    written,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sgdcurves as sg
from sgdcurves.heads.files import feature_file, stored
from sgdcurves.heads.files.pt import describe
from sgdcurves.heads.files.readers import read_parts


class MakesAFolder:
    """Loading its pickle would leave a trace."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.os.mkdir, (str(self.path),)


def pt_with(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", content)
    return path


@pytest.fixture(scope="module")
def torch():
    return extra("torch")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@given(
    x=arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=2)
    ),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
)
def test_npz_agrees_with_numpy(scratch, x, order, save):
    save(scratch / "a.npz", x=np.asarray(x, order=order), y=np.arange(len(x)))
    assert_reads(scratch / "a.npz", x.reshape(len(x), -1), range(len(x)))


def test_what_needs_pickle_is_refused_and_never_run(tmp_path):
    trap = MakesAFolder(tmp_path / "ran")
    np.savez(tmp_path / "labels.npz", x=X, y=np.array([trap] * 24))
    np.savez(tmp_path / "dict.npz", {"x": trap})
    np.save(tmp_path / "dict.npy", {"x": trap})
    (tmp_path / "legacy.pt").write_bytes(pickle.dumps(trap, 2))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(trap))
    pt_with(tmp_path / "a.pt", pickle.dumps({"x": trap}, 2))
    for path in list(tmp_path.iterdir()):
        assert_refused(path, "needs pickle, which can run code")
    assert not trap.path.exists()


def test_objects_beside_the_features_do_no_harm(tmp_path):
    trap = MakesAFolder(tmp_path / "ran")
    np.savez(tmp_path / "a.npz", x=X, y=Y, paths=np.array([trap] * 24))
    assert_reads(tmp_path / "a.npz")
    assert_reads(pt_with(tmp_path / "a.pt", pickle.dumps({"x": X, "y": Y, "args": trap}, 2)))
    assert not trap.path.exists()


@pytest.mark.parametrize("mapped_from", [256, 2**26], ids=["mapped", "read"])
def test_a_flipped_bit_fails_the_checksum_of_an_npz(tmp_path, monkeypatch, mapped_from):
    monkeypatch.setattr("sgdcurves.heads.files.stored.MAPPED_FROM_BYTES", mapped_from)
    x = np.tile(X, (20, 1))  # more than zipfile reads with the header
    x[-1] = 1234
    path = written(tmp_path, "plain.npz", x, np.tile(Y, 20))
    path.write_bytes(path.read_bytes().replace(x[-1].tobytes(), (-x[-1]).tobytes()))
    assert_refused(path, "damaged")


def test_batches_appended_to_one_npy_are_not_cut_to_the_first(tmp_path):
    folder = written(tmp_path, "npy")
    with (folder / "X.npy").open("ab") as file:
        np.save(file, X)
    assert_refused(folder, "more arrays after its first")


def test_the_feature_file_is_an_aligned_npz_with_a_version(tmp_path, monkeypatch):
    path = tmp_path / feature_file.FILE_NAME
    feature_file.write_feature_file(path, {"y": WORDS, "x": X}, {"model": "m"})
    with np.load(path) as file:
        assert file["sgdcurves_format"] == 1
        assert file["settings"] == '{"model": "m"}'
        np.testing.assert_array_equal(file["x"], X)
    monkeypatch.setattr(stored, "MAPPED_FROM_BYTES", 256)
    x = assert_reads(tmp_path, X, WORDS)
    assert x.filename == path
    assert x.offset % 64 == 0
    np.savez(tmp_path / "later.npz", x=X, y=Y, sgdcurves_format=2)
    assert_refused(tmp_path / "later.npz", "format version 2.*upgrade")


def test_idx_labels_are_found_beside_the_images(tmp_path):
    folder = written(tmp_path, "idx-gzipped")
    images, labels = sorted(folder.iterdir())
    assert_reads(images)
    assert_refused(labels, "name the file of features")
    labels.unlink()
    assert_refused(folder, "no file of labels beside it")


def test_bad_idx_files_are_refused(tmp_path):
    folder = written(tmp_path, "idx")
    images = min(folder.iterdir())
    for content, message in [
        (b"<html>Not found</html>", "not an idx file"),
        (idx_bytes(X) + b"\0", "damaged"),
        (gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 24, 2**31, 2**31)), "no room"),
    ]:
        images.write_bytes(content)
        assert_refused(folder, message)
    shutil.copy(images, folder / "other-images-idx3-ubyte")
    assert_refused(folder, "keep one data set a folder")


def test_fashion_mnist_has_its_published_counts(fashion_mnist):
    (x, y), (x_test, y_test) = read_parts(fashion_mnist)
    assert (x.shape, x_test.shape) == ((60_000, 784), (10_000, 784))
    assert np.bincount(y).tolist() == [6000] * 10
    assert np.bincount(y_test).tolist() == [1000] * 10
    raw = gzip.decompress((fashion_mnist / "t10k-images-idx3-ubyte.gz").read_bytes())
    assert x_test.tobytes() == raw[16:]


@pytest.mark.parametrize(
    "kind", ["bfloat16", "float16", "float32", "float64", "int8", "uint8", "int16", "int32", "bool"]
)
def test_tensors_agree_with_their_own_libraries(tmp_path, torch, kind):
    x = (torch.rand(24, 6, generator=torch.manual_seed(0)) * 100).to(getattr(torch, kind))
    tensors = {"x": x, "y": torch.tensor(Y)}
    torch.save(tensors, tmp_path / "a.pt")
    extra("safetensors.torch").save_file(tensors, tmp_path / "a.safetensors", {"note": "x"})
    for name in "a.pt", "a.safetensors":
        assert_reads(tmp_path / name, x.double().numpy())


def test_bad_safetensors_are_refused(tmp_path):
    path, nested = tmp_path / "a.safetensors", b'{"x":' + b"[" * 100_000
    for content, message in [
        (safetensors_bytes(x=("F8_E4M3", X.astype("u1")), y=("I64", Y)), "F8_E4M3.*float32"),
        (safetensors_bytes(x=("F16", X), y=("I64", Y)), "damaged"),
        (struct.pack("<Q", len(nested)) + nested, "damaged"),
    ]:
        path.write_bytes(content)
        assert_refused(path, message)


@pytest.mark.parametrize("protocol", [2, 4])
def test_pt_files_as_people_arrange_them(tmp_path, torch, protocol):
    x, y = torch.tensor(X), torch.tensor(Y)
    tokens = torch.stack([-x, x, -x], dim=1)
    for content in [
        (x, y),
        [y, x],
        torch.utils.data.TensorDataset(x, y),
        collections.OrderedDict(features=torch.nn.Parameter(x), labels=Y.tolist(), epoch=3),
        {"train": {"x": x, "y": y}, "test": {"x": -x, "y": y}},
        {"x": tokens[:, 1], "y": y},  # a view: the whole storage is saved
        {"x": x.T.contiguous().T, "y": list(y)},
        {"x": list(x), "y": list(Y)},
        {"x": list(x.split(1)), "y": y},
        {"x": np.asfortranarray(X), "y": Y.astype(">i2")},
    ]:
        torch.save(content, tmp_path / "a.pt", pickle_protocol=protocol)
        assert_reads(tmp_path / "a.pt")
    torch.save({"emb": x, "labels": WORDS.tolist()}, tmp_path / "a.pt", pickle_protocol=protocol)
    assert_reads(tmp_path / "a.pt", X, WORDS)


def test_a_pt_file_of_one_tensor_takes_its_labels_from_another(tmp_path, torch):
    torch.save(torch.tensor(X), tmp_path / "x.pt")
    torch.save(torch.tensor(Y), tmp_path / "y.pt")
    assert_refused(tmp_path / "x.pt", "give --y the path")
    assert_reads(tmp_path / "x.pt", y=tmp_path / "y.pt")


def test_pt_files_that_cannot_be_read_say_why(tmp_path, torch):
    x, y = torch.tensor(X), torch.tensor(Y)
    for features, message in [
        (list(x.split(4)), "torch.cat"),
        (x[:, :1].expand(24, 10**9), "expanded view"),
        (x.to_sparse(), "needs pickle.*save plain tensors"),
        (x.to(torch.float8_e4m3fn), "save plain tensors"),
    ]:
        torch.save({"x": features, "y": y}, tmp_path / "a.pt")
        assert_refused(tmp_path / "a.pt", message)


def test_nesting_has_a_limit(tmp_path):
    endless, doubling = [], [[]]
    endless.append(endless)
    for _ in range(15):
        doubling = [doubling] * 4
    for content in endless, doubling:
        assert_refused(pt_with(tmp_path / "a.pt", pickle.dumps(content, 2)), "past the limit")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a/" * 20 + "x"] = X
    assert_refused(tmp_path / "a.h5", "16 levels of nesting")


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("aé😀\n"),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text("aé😀\n") | st.integers(), inner)
    ),
    max_leaves=20,
)


@given(value=PLAIN, protocol=st.integers(2, 5))
def test_plain_data_is_described_as_pickle_would_load_it(value, protocol):
    assert describe(pickle.dumps([value, value], protocol)) == [value, value]


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_pickle_gives_rows_or_one_line(scratch, edits):
    content = bytearray(pickle.dumps({"x": X[:3], "y": ["a", "b", "a"], "z": (np.int8(1),)}, 2))
    assert len(sg.read_features(pt_with(scratch / "a.pt", bytes(content)))[0]) == 3
    for place, byte in edits:
        content[place % len(content)] = byte
    with contextlib.suppress(sg.InputError):
        x, y = sg.read_features(pt_with(scratch / "a.pt", bytes(content)))
        assert len(x) == len(y)


@pytest.mark.parametrize("text", [h5py.string_dtype(), "S8"])
def test_hdf5_groups_and_text(tmp_path, text):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        for part, sign in ("train", 1), ("test", -1):
            file[f"{part}/embeddings"] = (sign * X).astype(">f2")
            file.create_dataset(f"{part}/labels", data=[w.encode() for w in WORDS], dtype=text)
    assert_reads(tmp_path / "a.h5", X, WORDS)
    np.testing.assert_array_equal(read_parts(tmp_path / "a.h5")[1][0], -X)


def test_hdf5_never_gives_zeros_for_what_is_absent(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = Y
        file.create_dataset("blank", X.shape, "f4")
        file.create_dataset("half", X.shape, "f4", chunks=(4, 6))[:12] = X[:12]
        layout = h5py.VirtualLayout(X.shape, "f4")
        layout[:] = h5py.VirtualSource("gone.h5", "x", X.shape)
        file.create_virtual_dataset("linked", layout)
    for name, message in ("blank", "never"), ("half", "never"), ("linked", "other files"):
        assert_refused(tmp_path / "a.h5", message, x=name)


def test_pandas_own_hdf5_layout_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = pd.DataFrame.__name__
    assert_refused(tmp_path / "a.h5", "to_parquet")
