"""Reading texts: no row is lost, merged or changed."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from feature_files import extra
from hypothesis import given, settings
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves.heads.embedding.texts import read_texts
from sgdcurves.heads.files.columns import Picks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FAULTS = Path(__file__).parents[2] / "faults"
TEXTS = ["Good, and cheap", 'He said "no"', "NA", "#1 in\ntown", "Très bien"]
LABELS = ["pos", "neg", "neg", "pos", "pos"]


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
    texts, labels, _, details = read_texts(path, Picks())
    assert details == {"id": [*"01234"]}
    assert (texts, labels.tolist()) == (TEXTS, LABELS)
    with pytest.raises(sg.InputError, match=r"'body'.*Text"):
        read_texts(path, Picks("body"))


def test_texts_come_from_lines(tmp_path):
    (tmp_path / "a.txt").write_text("one, two\n\nthree\n")
    (tmp_path / "y.txt").write_text("1\n0\n")
    assert read_texts(tmp_path / "a.txt", Picks())[:2] == (["one, two", "three"], None)
    assert read_texts(tmp_path / "a.txt", Picks(y=str(tmp_path / "y.txt")))[1].tolist() == [1, 0]


def test_a_first_line_that_may_be_a_text_is_asked_about():
    with pytest.raises(sg.InputError, match=r"--x NAME, .* --x 0"):
        read_texts(FAULTS / "noheader.csv", Picks())
    assert len(read_texts(FAULTS / "noheader.csv", Picks("0")).texts) == 3


def test_ids_are_not_taken_for_texts(tmp_path):
    (tmp_path / "a.csv").write_text("id,label\n1,a\n2,b\n")
    with pytest.raises(sg.InputError, match="cannot tell which are the texts"):
        read_texts(tmp_path / "a.csv", Picks())


def test_quotes_stay_as_typed():
    typed = ['"Great" app', 'it said ""', '"open quote', "fine", 'end" ok']
    assert read_texts(FAULTS / "quote.tsv", Picks()).texts == typed


def test_a_title_or_a_note_of_the_separator_is_no_row(tmp_path):
    texts = read_texts(FAULTS / "title_rows.csv", Picks()).texts
    assert (len(texts), texts[4]) == (6, "Refund me, please")
    (tmp_path / "a.csv").write_text("sep=;\ntext;label\none, two;a\nthree;b\n")
    assert read_texts(tmp_path / "a.csv", Picks()).texts == ["one, two", "three"]


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('"Hello,\nit crashes",a\nfine,b\n', ["Hello,\nit crashes", "fine"]),
        ('"open,a\nfine,b\nshut",a\nok,b\n', ['"open', "fine", 'shut"', "ok"]),
    ],
)
def test_a_text_of_two_lines_is_told_from_stray_quotes(tmp_path, rows, texts):
    (tmp_path / "a.csv").write_text(f"text,label\n{rows}")
    assert read_texts(tmp_path / "a.csv", Picks()).texts == texts


def test_a_row_that_is_not_whole_is_named(tmp_path):
    for row in "one, two,a", '"open,a':
        (tmp_path / "a.csv").write_text(f"text,label\nfine,b\n{row}\nfine,b\n")
        with pytest.raises(sg.InputError, match=r"line 3 .* not a whole row"):
            read_texts(tmp_path / "a.csv", Picks())


@settings(max_examples=80)
@given(
    texts=st.lists(st.text('xy ,;"\n#', max_size=8).map(str.strip), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.sampled_from([["text", "label"], ["label", "text"], ["id", "text", "label"]]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, texts, separator, quoting, order):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table = pd.DataFrame({"id": range(len(texts)), "text": texts, "label": LABELS[: len(texts)]})
    table[order].to_csv(path, index=False, sep=separator, quoting=quoting)
    found = read_texts(path, Picks())
    assert (found.texts, found.labels.tolist()) == (texts, table.label.tolist())
