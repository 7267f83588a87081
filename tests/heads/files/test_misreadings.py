"""Feature files that are easy to misread. Those in faults/ are synthetic."""

import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from feature_files import WORDS, WRITERS, X, Y, assert_reads, assert_refused, extra, frame, written

import sgdcurves as sg
from sgdcurves.heads.files.readers import read_parts, read_split
from sgdcurves.heads.labelled import checked
from sgdcurves.questions.flags import parse_matrix
from sgdcurves.tables import reader

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.* is read as")

FAULTS = Path(__file__).parents[2] / "faults"


@pytest.fixture
def csv(tmp_path):
    def write(table, encoding="utf-8", **options):
        text = table if isinstance(table, str) else table.to_csv(index=False, **options)
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return tmp_path / "a.csv"

    return write


def assert_parts(path, train=slice(16), test=slice(16, None)):
    for (x, y), rows in zip(read_parts(path), (train, test), strict=True):
        np.testing.assert_array_equal(x, X[rows])
        np.testing.assert_array_equal(y, Y[rows])


@pytest.mark.parametrize(
    ("name", "y", "shape", "classes"),
    [
        ("hash_labels.csv", None, (60, 3), ["#00ff00", "blue", "red"]),
        ("numeric_header.csv", "last", (60, 3), ["cat", "dog"]),
        ("cyrillic.csv", None, (60, 3), ["кошка", "лошадь", "собака"]),
        ("uint16_labels.pt", None, (60, 3), [0, 1, 2]),
        ("wrapped_rows.csv", None, (40, 8), [0, 1, 2]),
        ("split", None, (200, 8), [0, 1, 2]),
    ],
)
def test_right_readings(name, y, shape, classes):
    x, y = sg.read_features(FAULTS / name, y=y)
    assert (x.shape, np.unique(y).tolist()) == (shape, classes)


def test_held_out_files():
    assert read_parts(FAULTS / "split")[1][0].shape == (50, 8)
    extra("pyarrow")
    with pytest.warns(UserWarning, match="test rows .* are unlabelled"):
        _, (_, y) = read_parts(FAULTS / "unlabelled")
    expected = pd.read_parquet(next((FAULTS / "unlabelled").glob("validation*")))
    assert y.tolist() == expected.label.tolist()


def test_labels_that_are_spelt_alike(csv):
    with pytest.warns(UserWarning, match="'01', '1'"):
        _, y = sg.read_features(FAULTS / "merged_labels.csv")
    assert np.unique(y).tolist() == ["01", "02", "1"]
    assert_reads(csv(frame(X, [f"{y}{'.0' * (i % 2)}" for i, y in enumerate(Y)])))
    mixed = [unicodedata.normalize(("NFC", "NFD")[i % 2], word) for i, word in enumerate(WORDS)]
    assert_reads(csv(frame(X, mixed)), X, WORDS)
    assert checked(X, mixed).y.tolist() == WORDS.tolist()


@pytest.mark.parametrize(
    "classes", [["#1", "#2", "#3"], ["#000000", "#FFFFFF", "a"], ["1", "2", "#3"]]
)
@pytest.mark.parametrize("header", [True, False])
def test_labels_that_start_with_a_hash(csv, classes, header):
    labels = np.array(classes)[Y]
    path = csv(frame(X, labels).iloc[:, ::-1], header=header)
    if header or classes[0] != "1":
        assert_reads(path, X[:, ::-1], labels, y="label" if header else "0")
    else:
        with pytest.warns(UserWarning, match="left out as comments: 8"):
            sg.read_features(path, y="0")


@pytest.mark.parametrize("width", [2, 3, 6])
def test_pandas_own_header_is_no_row(csv, width):
    table = pd.DataFrame(X[:, :width])
    table[width] = Y
    assert_reads(csv(table), X[:, :width], y="last")


@pytest.mark.parametrize(
    "show",
    [
        lambda row: str(list(row)),
        lambda row: np.array2string(row, max_line_width=20),
        lambda row: f"tensor({row.tolist()}, device='cuda:0')",
        lambda row: repr(row[None]),
    ],
)
def test_lists_as_python_prints_them(csv, show):
    table = pd.DataFrame({"embedding": map(show, X), "label": Y})
    assert_reads(csv("My vectors\n" + table.to_csv(index=False)))
    assert_reads(csv(table, sep="\t"))
    table.loc[3, "embedding"] = "[1 2 ... 5 6]"
    assert_refused(csv(table), "cut short with")


def test_blocks_join_without_a_seam(csv, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_CHARACTERS", 100)
    assert_reads(csv(frame(X, WORDS).assign(f2=[f"tensor({v})" for v in X[:, 2]])), X, WORDS)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_western_letters(csv, encoding):
    labels = np.array(["Äpfel", "café", "5 µm"])[Y]
    assert_reads(csv(frame(X, labels), encoding), X, labels)


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
@pytest.mark.parametrize("files", [("train_{}", "dev_{}"), ("Train/{}", "Test/{}")])
def test_a_file_for_each_part(tmp_path, name, files):
    for file, rows in zip(files, (slice(16), slice(16, None)), strict=True):
        (path := tmp_path / file.format(name)).parent.mkdir(exist_ok=True)
        WRITERS[name](path, X[rows], Y[rows])
    assert_parts(tmp_path)


def test_files_of_labels_beside_tables(tmp_path):
    for part, rows in ("train", slice(16)), ("test", slice(16, None)):
        frame()[rows].drop(columns="label").to_csv(tmp_path / f"X_{part}.csv", index=False)
        frame()[rows].label.to_csv(tmp_path / f"y_{part}.csv", index=False)
    assert_parts(tmp_path)
    assert_reads(tmp_path / "X_train.csv", X[:16], Y[:16], y=tmp_path / "y_train.csv")


@pytest.mark.parametrize(
    "marks", [{"split": ["train"] * 16 + ["Valid"] * 8}, {"is_test": np.arange(24) >= 16}]
)
def test_a_column_that_divides_the_rows(tmp_path, csv, marks):
    np.savez(tmp_path / "a.npz", x=X, y=Y, **marks)
    for path in csv(frame().assign(**marks)), tmp_path / "a.npz":
        with pytest.warns(UserWarning, match="divides the rows .* 16 train, 8"):
            assert_parts(path)


@pytest.mark.parametrize("mark", [-1, -100, np.nan])
@pytest.mark.parametrize("name", ["plain.npz", "table.csv", "columns.parquet"])
def test_unlabelled_rows_are_left_out(tmp_path, name, mark):
    path = written(tmp_path, name, X, np.where(np.arange(24) < 20, Y, mark))
    if mark < 0:
        assert_refused(path, f"4 of the train rows .* label {mark}; .* keep, .* clean")
        assert_reads(path, X, [*Y[:20], *[mark] * 4], ambiguous_labels="keep")
    with pytest.warns(UserWarning, match="4 of the 24 train rows .* unlabelled"):
        assert_reads(path, X[:20], Y[:20], ambiguous_labels="clean" if mark < 0 else "refuse")


@pytest.mark.parametrize("mark", [-1, -100])
def test_a_whole_part_of_marks_is_unlabelled(tmp_path, mark):
    np.savez(tmp_path / "a.npz", x=X, y=Y, x_test=X, y_test=0 * Y + mark)
    with pytest.warns(UserWarning, match="test rows .* are unlabelled"):
        assert read_parts(tmp_path / "a.npz")[1] is None


@pytest.mark.parametrize("other", ["Big Cat", "big\xa0cat", "big  cat", "big\u2009cat"])
def test_labels_that_differ_only_in_case_or_spaces(tmp_path, csv, other):
    labels = np.where(Y > 0, "dog", "big cat").astype("U9")
    mixed = np.where(np.arange(24) == Y.argmin(), other, labels)
    for path in csv(frame(X, mixed)), written(tmp_path, "plain.npz", X, mixed):
        assert_refused(path, "differ only in letter case or in their spaces; .* keep, .* clean")
        assert_reads(path, X, mixed, ambiguous_labels="keep")
        assert_reads(path, X, labels, ambiguous_labels="clean")


@pytest.mark.parametrize("values", [[2, 0, 1], [0.5, 9.75, -3.0]])
def test_a_column_that_maps_one_to_one_to_the_labels(csv, values):
    table = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(c=np.array(values)[Y], label=WORDS)
    assert_refused(csv(table), r"'c' .* one to one .* --x '!c', or add --x \+c")
    assert_reads(csv(table), X[:, :2], WORDS, x="!c")
    assert_reads(csv(table), table.iloc[:, :3], WORDS, x="+c")


def test_a_column_that_may_be_a_feature_is_asked_about(csv):
    table = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(label=Y)
    path = csv(table.assign(sex=["f", "m"] * 12))
    assert_refused(path, "if 'sex' .* is a feature; .* --x '!sex', .*get_dummies")
    assert_reads(path, X[:, :2], x="!sex")
    for name in "heat_index", "passenger_class":
        path = csv(table.assign(**{name: (values := np.arange(24) * 7 % 10)}))
        assert_refused(path, rf"--x '!{name}', or use it with --x \+{name}")
        assert_reads(path, np.c_[X[:, :2], values], x=f"+{name}")
    assert_reads(csv(table.assign(heat_index=X[:, 2])), X[:, :3])


def test_minus_one_may_be_a_class(tmp_path):
    assert_reads(written(tmp_path, "plain.npz", X, Y % 2 * 2 - 1), X, Y % 2 * 2 - 1)
    path = written(tmp_path, "plain.npz", X, Y - 1)
    assert_reads(path, X, Y - 1, keep_minus_one=True)
    (_, y), _ = read_split(path, None, None, None, ["-1", "1"])
    assert y.tolist() == (Y - 1).tolist()


def test_held_out_rows_that_cannot_be_scored(tmp_path):
    frame().to_csv(tmp_path / "train.csv", index=False)
    frame().drop(columns="label").to_csv(tmp_path / "test.csv", index=False)
    with pytest.warns(UserWarning, match="test rows .* are unlabelled"):
        assert read_parts(tmp_path)[1] is None
    frame(X, Y + 3).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(sg.InputError, match=r"no label of the test rows .* is a training label"):
        read_parts(tmp_path)


def test_an_entry_that_cannot_be_read_is_not_replaced(tmp_path):
    torch = extra("torch")
    x, y = torch.tensor(X), torch.tensor(Y)
    for labels in y.to(torch.float8_e5m2), y.to_sparse(), pd.Series(Y), Y.astype(object), [1, None]:
        torch.save({"x": x, "y": labels, "fold": y}, tmp_path / "a.pt")
        assert_refused(tmp_path / "a.pt", "'y' in")
    torch.save({"features": x.to_sparse(), "logits": x, "y": y}, tmp_path / "a.pt")
    assert_refused(tmp_path / "a.pt", "'features' in")
    np.savez(tmp_path / "a.npz", x=X, y={"a": 1}, fold=Y)
    assert_refused(tmp_path / "a.npz", "'y' in")


@pytest.mark.parametrize("chunks", [None, X.shape])
def test_hdf5_that_was_half_written(tmp_path, chunks):
    scattered = X * (np.arange(24) % 5 > 0)[:, None]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"], file["scattered"] = Y, scattered
        file.create_dataset("half", X.shape, "f4", chunks=chunks)[:12] = X[:12]
    assert_refused(tmp_path / "a.h5", "never written", x="half")
    assert_reads(tmp_path / "a.h5", scattered, x="scattered")


def test_libsvm_indices_in_any_order(csv):
    assert_reads(csv("1 2:4 1:3\n-1 qid:7 1:5 2:6\n"), [[3, 4], [5, 6]], [1, -1])


def test_a_matrix_that_a_spreadsheet_saved(csv):
    path = csv("1,5;0\r\n0;2,5\r\n", "utf-16")
    assert parse_matrix("--teacher", str(path)).tolist() == [[1.5, 0], [0, 2.5]]
