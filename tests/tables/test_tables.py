import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sgdcurves as sg
from sgdcurves import InputError
from sgdcurves.schedule_text import read_schedule
from sgdcurves.tables import text as text_files
from sgdcurves.tables.dialect import sniff
from sgdcurves.tables.reader import read_table

CLEAN = "step,loss\n500,2.5\n1000,1.25\n1500,0.5\n"
VALUES = [[500, 1000, 1500], [2.5, 1.25, 0.5]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "grouped with points": EUROPEAN.replace("1000", "1.000").replace("1500", "1.500"),
    "grouped with commas": CLEAN.replace("1000", '"1,000"').replace("1500", '"1,500"'),
    "quoted decimal commas": 'step,loss\n500,"2,5"\n1000,"1,25"\n1500,"0,5"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " step   loss\n  500    2.5\n 1000   1.25 \n 1500    0.5\n",
    "long title": "The log of my run\n" + CLEAN.replace(",", " "),
    "settings over text": "seed,3\n" + "".join(f"a,{row}\n" for row in CLEAN.split()),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows": ("Läufe\n" + CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Run 7, March 2024\n,\n" + CLEAN,
    "settings above": "lr,0.1\nseed,3\n\n" + CLEAN,
    "comments": "# made: today\n" + CLEAN + "# done\n",
    "excel hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,\n"),
    "letter case": CLEAN.replace("step,loss", "STEP , Loss"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "units": CLEAN.replace("loss\n", "loss\n-,nats\n"),
    "repeated header": CLEAN.replace("1500", "step,loss\n1500"),
    "tensors": CLEAN.replace("2.5", "tensor(2.5000)"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def columns(table):
    return [table.numbers(table.column(name)).tolist() for name in ("step", "loss")]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, form):
    table = read_table(saved(SAVED[form]))
    assert columns(table) == VALUES
    assert table.notes == []


@pytest.mark.parametrize("label", [None, ["cat", "big dog", "cat"], [0, 1, 0]])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("width", [3, 800])
def test_the_header_of_a_feature_table_is_found(saved, label, header, index, width):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, width)))
    frame = frame if label is None else frame.assign(label=label)
    dialect = sniff(saved(frame.to_csv(header=header, index=index)))
    assert dialect.names == ((*[""] * index, *map(str, frame.columns)) if header else None)
    assert (dialect.width, dialect.skipped_lines) == (frame.shape[1] + index, int(header))


def test_one_column_with_decimal_commas_is_not_two_columns(saved):
    assert read_table(saved("loss\n2,5\n1,25\n")).numbers(0).tolist() == [2.5, 1.25]


@pytest.mark.parametrize("ending", ["2000", '2000,"0.2'])
def test_a_last_line_that_lacks_fields_is_dropped(saved, ending):
    table = read_table(saved(CLEAN + ending))
    assert columns(table) == VALUES
    assert "left out" in table.notes[0]


def test_a_full_last_line_with_no_line_end_is_kept_with_a_note(saved):
    table = read_table(saved(CLEAN.rstrip()))
    assert columns(table) == VALUES
    assert "no line end" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("step,loss\n", "no rows of numbers"),
        ("step;loss\n1;1,234\n2;1,100\n", "line 2 .* decimals or thousands"),
        ("step,loss\n1,2,5\n2,1,25\n", "names 2 columns, but the rows have 3"),
        (CLEAN.replace("1000,1.25", "1000"), "line 3 .* 1 fields"),
        (CLEAN.replace("1.25", "1,25"), "line 3 .* 3 fields"),
        (CLEAN.replace("2.5", "2.5x"), "line 2 .* '2.5x'"),
        (CLEAN.replace("1.25", '"1.25'), "line 3 .* stray quote"),
        (CLEAN + "Total,4.25\n", "line 5 .* 'Total'"),
        ("step,loss,Loss\n1,2,3\n", "2 columns named loss"),
        (b"PK\x03\x04\x00\x00", "workbook"),
        (bytes(range(256)), "binary"),
        (CLEAN.encode("utf-16")[:-1], "cut inside a character"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        columns(read_table(saved(content)))


def test_a_table_past_the_size_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(text_files, "MOST_CHARACTERS", 20)
    with pytest.raises(InputError, match="past the limit"):
        read_table(saved(CLEAN))


@given(
    values=st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    title=st.sampled_from(["", "My run\n\n"]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, values, marks, encoding, title):
    frame = pd.DataFrame({"step": range(len(values) + 1), "loss": [0.5, *values]})
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(title + frame.to_csv(index=False, sep=marks[0], decimal=marks[1]), encoding)
    assert columns(read_table(path)) == frame.to_numpy().T.tolist()


@given(st.text('0123456789,;."\t\n #ae-', max_size=60))
@example(CLEAN)
def test_any_text_is_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(content)
    try:
        table = read_table(path)
        sizes = {table.numbers(i).size for i in range(table.dialect.width)}
    except InputError:
        assert content != CLEAN
        return
    assert sizes == {len(table.lines)}


def test_a_schedule_file_ignores_other_columns(saved):
    schedule = read_schedule(saved("Plan\nnote;LR;Alpha\nstart;2,0;0\nend;0,5;100\n"))
    assert schedule(np.array([0.0, 50.0, 200.0])).tolist() == [2, 1.25, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1\n5,2\n", "names the columns alpha and lr"),
        ("alpha,lr\n0,1\n5,\n", "line 3 .* must have a number"),
        ("alpha,lr\n5,1\n0,2\n", "alpha must increase"),
    ],
)
def test_a_bad_schedule_file_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_schedule(saved(content))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", ["训练损失", "验证集的准确率", "学习速度"]),
        ("shift_jis", ["学習の損失", "検証データの精度", "学習率です"]),
        ("cp1250", ["ztráta při učení", "přesnost ověření", "rychlost učení"]),
        ("cp1251", ["потери обучения", "точность проверки", "скорость обучения"]),
        ("cp1253", ["απώλεια εκπαίδευσης", "ακρίβεια ελέγχου", "ρυθμός μάθησης"]),
    ],
)
def test_a_code_page_is_detected_and_named(saved, encoding, words):
    path = saved(f"{','.join(words)}\n1,2,3\n4,5,6\n".encode(encoding))
    with pytest.warns(UserWarning, match="is read as .* --encoding"):
        assert read_table(path).names == tuple(words)


def test_the_encoding_can_be_named(saved, command):
    rows = "".join(f"{10 * n},{n**-0.5}\n" for n in range(1, 30))
    path = saved(f"step,é\n{rows}".encode("cp850"))
    assert sg.read_log(path, "é", encoding="cp850").size == 29
    assert command("fit", path, "--metric", "é", "--encoding", "cp850").status == 0
    assert "not an encoding" in command("fit", path, "--encoding", "klingon").err


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        ("a b\n4541 -1,0695\n3960 -0,586\n", " "),
        ("a;b\n1,8925;o'neil\n-4,471;o'neil\n", ";"),
        ("a;b\n-0,633;cat\n2,989;a, b\n2,242;a, b\n", ";"),
        ("name,step\nrun 1,250\nrun 2,500\nrun 3,750\n", ","),
    ],
)
def test_decimal_commas_do_not_mislead_the_sniffer(saved, content, delimiter):
    assert sniff(saved(content)).delimiter == delimiter


def test_a_printable_name_keeps_its_letters_and_loses_its_codes():
    letters = "val\u00a0loss می\u200cشود"
    assert text_files.printable(letters) == letters
    assert text_files.printable("\x1b[31ma\tb\x07\u202e\ud800") == r"a b\x07\u202e\ud800"
