"""Rows without labels, and texts."""

import numpy as np
import pandas as pd
import pytest
from feature_files import WRITERS, X, extra, frame, written

import sgdcurves as sg
from sgdcurves.heads.embedding.texts import read_texts
from sgdcurves.heads.files.readers import read_rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TEXTS = ["Good, and cheap", 'He said "no"', "NA", "#1 in\ntown", "Très bien"]
LABELS = ["pos", "neg", "neg", "pos", "pos"]


@pytest.mark.parametrize("name", WRITERS)
def test_labels_beside_the_rows_are_passed_over(tmp_path, name):
    np.testing.assert_array_equal(read_rows(written(tmp_path, name)), X)


def test_rows_need_no_labels(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.savetxt(tmp_path / "a.txt", X)
    frame().drop(columns="label").to_csv(tmp_path / "a.csv", index=False)
    frame().assign(label=None).to_csv(tmp_path / "b.csv", index=False)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_rows(path), X)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet"])
def test_texts_come_from_a_column(tmp_path, name):
    table, path = pd.DataFrame({"id": range(5), "Text": TEXTS, "label": LABELS}), tmp_path / name
    if name == "a.parquet":
        extra("pyarrow")
        table.to_parquet(path)
    elif name == "a.jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.to_csv(path, index=False, sep="\t" if name == "a.tsv" else ",")
    texts, labels = read_texts(path)
    assert (texts, labels.tolist()) == (TEXTS, LABELS)
    with pytest.raises(sg.InputError, match=r"--x names 'body'.*'Text'"):
        read_texts(path, "body")


def test_texts_come_from_lines(tmp_path):
    (tmp_path / "a.txt").write_text("one, two\n\nthree\n")
    (tmp_path / "y.txt").write_text("1\n0\n")
    assert read_texts(tmp_path / "a.txt") == (["one, two", "three"], None)
    assert read_texts(tmp_path / "a.txt", y=str(tmp_path / "y.txt"))[1].tolist() == [1, 0]
