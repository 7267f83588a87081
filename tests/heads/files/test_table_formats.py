"""Features in Parquet, CSV and libsvm files, and how their columns are picked."""

import warnings

import numpy as np
import pandas as pd
import pytest
from feature_files import WORDS, X, Y, assert_reads, assert_refused, extra, frame, written
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sklearn.datasets import dump_svmlight_file, load_digits

import sgdcurves as sg
from sgdcurves.heads.files.readers import read_parts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = frame().to_csv(index=False, lineterminator="\n")
EUROPEAN = frame().to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
TABLES = arrays.arrays(
    float,
    st.tuples(st.integers(3, 9), st.integers(2, 5)),
    elements=st.floats(allow_nan=False, allow_infinity=False),
)


@pytest.fixture(params=["csv", "parquet"])
def save(request, tmp_path):
    if request.param == "parquet":
        extra("pyarrow")

    def write(table, index=False):
        path = tmp_path / f"a.{request.param}"
        getattr(table, f"to_{request.param}")(path, index=index)
        return path

    return write


@pytest.fixture
def text(tmp_path):
    def write(content, encoding="utf-8"):
        (tmp_path / "a.txt").write_bytes(content.encode(encoding))
        return tmp_path / "a.txt"

    return write


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def test_an_index_is_not_a_feature(save):
    shuffled = frame().set_index(np.random.default_rng(0).permutation(24))
    with pytest.warns(UserWarning, match="Not taken as features"):
        assert_reads(save(shuffled, index=True))
    others = frame().assign(n=range(5, 29), image_id=Y * 7, note=WORDS, coarse_label=Y // 2)
    with pytest.warns(UserWarning, match="'n', 'image_id', 'note', 'coarse_label'"):
        assert_reads(save(others))


def test_a_stray_number_beside_numbered_features_is_asked_about(save):
    path = save(frame().assign(fold=Y[::-1]))
    assert_refused(path, r"'fold'.*--x 'f\[0-9\]\*'")
    assert_reads(path, x="f[0-9]*")
    assert_reads(path, X[:, [3, 0]], Y[::-1], x="F3, f0", y="fold")
    assert_reads(path, np.c_[X, Y[::-1]], x="*", y="label")
    assert_refused(path, r"--x names 'g\*'.*'f0'", x="g*")
    assert_refused(path, "pick one column", y="f*")


def test_labels_without_a_usual_name(save):
    table = frame().drop(columns="label").assign(species=WORDS)
    assert_refused(save(table), "among 'species'; pick the column with --y")
    path = save(table.assign(site=Y))
    assert_refused(path, "among 'species', 'site'; pick the column with --y")
    assert_reads(path, X, WORDS, x="f*", y="species")
    assert_refused(path, "pick only numbers", x="species", y="site")


def test_a_column_of_lists(save):
    table = pd.DataFrame({"text": "a, b", "embedding": X.tolist(), "year": 2020, "label": WORDS})
    assert_reads(save(table), X, WORDS)
    path = save(pd.DataFrame({"cls": X.tolist(), "mean": (-X).tolist(), "label": Y}))
    assert_refused(path, "among 'cls', 'mean'; pick the column with --x")
    assert_reads(path, -X, x="mean")
    table.at[9, "embedding"] = [1.0]
    assert_refused(save(table), "(row 9|line 11) .*one length")


def test_a_gap_is_refused_with_its_place(save):
    table = frame()
    table.loc[9, "f2"] = None
    assert_refused(save(table), "row 9 |line 11 ")


def test_parquet_s_other_column_types(tmp_path):
    arrow, parquet = extra("pyarrow"), extra("pyarrow.parquet")
    for column in [
        arrow.FixedSizeListArray.from_arrays(X.astype("f2").ravel(), 6),
        arrow.array(X.tolist(), arrow.large_list(arrow.float64())),
        arrow.array(X.reshape(24, 2, 3).tolist()),
        arrow.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(24, 2, 3)),
    ]:
        table = arrow.table({"v": column, "label": arrow.array(WORDS).dictionary_encode()})
        parquet.write_table(table, tmp_path / "a.parquet", row_group_size=5)
        assert_reads(tmp_path / "a.parquet", X, WORDS)


def test_a_folder_of_parquet_shards(tmp_path):
    extra("pyarrow")
    for shard in range(12):
        frame()[2 * shard : 2 * shard + 2].to_parquet(tmp_path / f"train-{shard}.parquet")
    frame()[:5].iloc[:, ::-1].to_parquet(tmp_path / "test-0.parquet")
    assert_reads(tmp_path)
    np.testing.assert_array_equal(read_parts(tmp_path)[1][0], X[:5])
    frame().drop(columns="f3").to_parquet(tmp_path / "train-12.parquet")
    assert_refused(tmp_path, "train-12.parquet lacks the column 'f3'")
    frame().to_parquet(tmp_path / "other.parquet")
    assert_refused(tmp_path, "different tables")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("table", [CLEAN, EUROPEAN], ids=["commas", "semicolons"])
@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.replace("\n", "\r\n"),
        lambda table: "Embeddings, März 2024\n\n" + table,
        lambda table: table.replace("\n", "\n\n"),
        lambda table: table + table[table.index("0") + 1] * 6 + "\n",
        lambda table: table.upper(),
        lambda table: table.replace("\n", table[table.index("0") + 1] + "\n"),
    ],
    ids=["crlf", "title", "blank rows", "empty cells", "capitals", "trailing delimiter"],
)
def test_a_table_as_people_save_it(text, table, change, encoding):
    assert_reads(text(change(table), encoding))


@given(x=TABLES, marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]), quoting=st.integers(0, 1))
def test_csv_returns_every_digit(scratch, x, marks, quoting):
    x[0, 0], labels = 0.5, np.arange(len(x)) % 2  # one number proves the decimal mark
    table = frame(x, labels).map(lambda value: str(value).replace(".", marks[1]))
    table.to_csv(scratch / "a.csv", index=False, sep=marks[0], quoting=quoting)
    assert_reads(scratch / "a.csv", x, labels, x="f*")


def test_tables_without_names(text, tmp_path):
    np.savetxt(tmp_path / "a.txt", np.c_[Y, X])
    assert_reads(tmp_path / "a.txt", y="0")
    path = text(pd.DataFrame(np.c_[8 * X, Y].astype(int)).to_csv(index=False, header=False))
    assert_refused(path, "pick the column with --y")
    assert_reads(path, 8 * X, y="last")
    assert_reads(text(pd.DataFrame(X).assign(label=Y).to_csv(index=False)))


def test_a_header_of_numbers_is_not_a_row(text):
    table = pd.DataFrame(X, columns=range(400, 460, 10)).assign(label=WORDS)
    assert_reads(text(table.to_csv(index=False)), X, WORDS)


def test_a_last_line_with_no_line_end(text):
    with pytest.warns(UserWarning, match="no line end. It is kept"):
        assert_reads(text(CLEAN[:-1]))
    for cut in "1.5,2", "1,2,3,4,5,6,", '1,2,"3':
        with pytest.warns(UserWarning, match="incomplete, and is left out"):
            assert_reads(text(CLEAN + cut))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,3", "3 fields where the table has 7"),
        ("1,2,3,4,5,6,0,8", "8 fields"),
        ("1,2,oops,4,5,6,0", "'oops' in column 'f2'"),
        ("1,2,1_0,4,5,6,0", "'1_0' in column 'f2'"),
        ("1,2,inf,4,5,6,0", "'inf' in column 'f2'"),
        ('1,2,"3"x,4,5,6,0', "stray quote"),
        ("1,2,3,4,5,6,0.5", "label '0.5'"),
        ("1,2,3,4,5,6,NA", "label 'NA'"),
        ("1,2,3,4,5,6,Total", "label 'Total'"),
    ],
)
@pytest.mark.parametrize("copies", [1, 20], ids=["early", "late"])
def test_a_bad_row_is_named_by_its_line(text, row, message, copies):
    path = text(CLEAN * copies + row + "\n")  # joined files repeat the header
    assert_refused(path, f"line {25 * copies + 1} .*{message}")


def test_a_decimal_mark_that_first_shows_late(text):
    start = "a;b;label\n" + "1;1;0\n5;7;1\n" * 300
    x, _ = sg.read_features(text(start + "0,5;1,234;1\n"))
    assert x[-1].tolist() == [0.5, 1.234]
    assert_refused(text(start + "1;1,234;1\n"), "line 602 .*decimals or thousands")


def test_labels_that_look_like_something_else(text):
    labels = np.array(["#tag", "none", "7"])[Y]
    assert_reads(text(frame(X, labels).iloc[:, ::-1].to_csv(index=False)), X[:, ::-1], labels)


@given(x=TABLES, zero_based=st.booleans())
def test_libsvm_agrees_with_scikit_learn_s_writer(scratch, x, zero_based):
    x, labels = x.clip(-1e300, 1e300), np.arange(len(x)) % 2 * 2 - 1
    x[0, 0] = x[0, -1] = 1
    dump_svmlight_file(x, labels, str(scratch / "a"), zero_based=zero_based, comment="a note")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        read, y = sg.read_features(scratch / "a")
    np.testing.assert_allclose(read, x, rtol=1e-15)  # the writer keeps 16 digits
    np.testing.assert_array_equal(y, labels)


def test_libsvm_says_that_it_cannot_show_columns_of_zeros(tmp_path):
    x, y = load_digits(return_X_y=True)
    dump_svmlight_file(x, y, str(tmp_path / "digits"))
    with pytest.warns(UserWarning, match="read as 63 columns.*--x FIRST-LAST"):
        assert_reads(tmp_path / "digits", x[:, 1:], y)
    assert_reads(tmp_path / "digits", x, y, x="0-63")
    assert_refused(tmp_path / "digits", "leave out --y", y="label")


def test_bad_libsvm_lines(text, tmp_path):
    good = written(tmp_path, "rows.svm").read_text()
    for line in "1 2:", "1 2:1 2:3", "0,1 1:1", "1 1:nan", "1:1 2:1", "1 -1:1":
        assert_refused(text(f"{good}{line}\n"), "line 25 .*index:value")
    assert_refused(text(f"{good}1 99999999999:1\n"), "line 25 .*limit of 100,000")
    with pytest.warns(UserWarning, match="left out"):
        assert_reads(text(f"{good}1 1:2 2:"))
    with pytest.warns(UserWarning, match="It is kept"):
        assert_reads(text(good[:-1]))
