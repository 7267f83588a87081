"""The commands `probe` and `predict`, on features."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clouds import clouds, reworded

import sgdcurves as sg
from sgdcurves.cli.output import locked
from sgdcurves.heads import command as commands
from sgdcurves.heads.files.feature_file import write_feature_file

RECIPE = {"model": "mini", "revision": "1a", "pooling": "mean", "prefix": ""}


@pytest.fixture
def quick(command, monkeypatch):
    """Commands that succeed, and without the report, whose figure is slow to draw."""
    monkeypatch.setattr(commands, "_write_report", lambda *_: None)

    def run(line, *more):
        done = command(*line.split(), *more)
        assert done.status == 0, done.err
        return json.loads(done.out) if "--json" in line else done

    return run


@pytest.fixture
def refusal(command):
    def run(line):
        done = command(*line.split())
        assert (done.status, done.err.count("sgdcurves: error:")) == (2, 1)
        return done.err

    return run


def table_of(count=90, **columns):
    x, y = clouds(count, 3, gap=3)
    return pd.DataFrame(x, columns=[*"abc"]).assign(label=y, **columns)


def embedded(name, recipe):
    x, y = clouds(40, 4)
    write_feature_file(Path(name), {"x": x, "y": y}, recipe)


def test_from_a_file_to_labels_for_new_rows(command):
    names = np.array(["<b>$x^$</b>", "=1+1", "red\x1b[31m"])
    (x, y), new = clouds(100, gap=5), clouds(20, gap=5, seed=1)[0]
    np.savez("rows.npz", x=x, y=names[y])
    np.save("new.npy", new)
    done = command("probe", "rows.npz", "--target", "20%", "--class-weight", "=1+1=2")
    assert done.status == 0, done.err
    assert "An error of 20% takes" in done.out
    assert "precision  recall" in done.out
    page = Path("results/report.html").read_text("utf-8")
    assert "data:image/png" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page + sg.probe(x, names[y])._repr_html_()
    expected = sg.Head.load("results/head.safetensors").predict(new).tolist()
    assert json.loads(command("predict", "results", "new.npy", "--json").out)["labels"] == expected
    printed = command("predict", "results/head.safetensors", "new.npy").out
    labels = {row["label"] for row in csv.DictReader(io.StringIO(printed))}
    assert labels == {names[0], "'=1+1", r"red\x1b[31m"}
    assert "\x1b" not in done.out
    assert command("predict", "results", "new.npy", "--out", "labels.csv").out == ""
    assert Path("labels.csv").read_text("utf-8") == printed.replace(r"\x1b", "\x1b")

    np.save("narrow.npy", new[:, :5])
    new[3, 1] = math.nan
    np.save("holed.npy", new)
    np.savez("one.npz", x=x, y=0 * y)
    for words, arguments in {
        "has 5 columns of features, but the head was fitted to 40": "predict results narrow.npy",
        "row 3 ": "predict results holed.npy",
        "rows.npz is not a head": "predict rows.npz new.npy",
        "labels.csv exists": "predict results new.npy --out labels.csv",
        "head.safetensors exists": "probe rows.npz",
        "a single class": "probe one.npz --out other",
        "--target is an error between 0 and 1": "probe rows.npz --target 10",
        "--class-weight must be": "probe rows.npz --out other --class-weight cat=2",
    }.items():
        refused = command(*arguments.split())
        assert (refused.status, refused.err.count("\n")) == (2, 1)
        assert words in refused.err


def test_small_data_get_folds_and_the_json_has_the_librarys_numbers(quick, monkeypatch):
    x, y = clouds(80)
    np.savez("rows.npz", x=x, y=y)
    told, expected = quick("probe rows.npz --json"), sg.probe(x, y, folds=5)
    assert (told["error"], told["auc"], told["test_rows"]) == (expected.error, expected.auc, 80)
    assert told["forecast"] == {"rows": 320, **expected.forecast(320)._asdict()}
    assert quick("probe rows.npz --json --overwrite --test 0.1")["error"] == sg.probe(x, y).error
    monkeypatch.setattr(commands, "_MOST_ROWS_FOLDED", 79)
    assert quick("probe rows.npz --json --overwrite")["test_rows"] == 8


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_predict_matches_a_tables_columns_by_name(command, quick, save):
    if save == "to_parquet":
        pytest.importorskip("pyarrow")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b,c", "d"])
    labels = np.where(table.a > table.d, "up", "down")

    def predicted(rows, *flags, **options):
        getattr(rows, save)(f"new.{save[3:]}", index=False, **options)
        return command("predict", "head", f"new.{save[3:]}", *flags)

    getattr(table.assign(label=labels), save)(f"rows.{save[3:]}", index=False)
    assert command("probe", f"rows.{save[3:]}", "--out", "head").status == 0
    wanted = predicted(table).out
    assert np.mean(pd.read_csv(io.StringIO(wanted)).label == labels) > 0.95
    turned, renamed = table.iloc[:, ::-1], table.rename(columns={"a": "other"})
    assert predicted(turned.assign(spare=1.5)).out == wanted
    assert predicted(turned, "--x", "*").out == wanted
    assert predicted(renamed, "--x", "*").out == wanted
    assert save == "to_parquet" or predicted(table, header=False).out == wanted
    refused = predicted(renamed)
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert "lacks 'a'" in refused.err


def test_a_head_refuses_features_of_another_recipe(quick, refusal):
    embedded("rows.npz", RECIPE)
    quick("probe rows.npz")
    assert sg.Head.load("results/head.safetensors").recipe_ == RECIPE
    for key, changes in {
        "model": {"model": "e5", "revision": "2b"},
        "revision": {"revision": "2b"},
        "pooling": {"pooling": "cls"},
        "prefix": {"prefix": "query: "},
    }.items():
        embedded("other.npz", RECIPE | changes)
        message = refusal("predict results other.npz")
        assert f"embedded with the {key} {changes[key]!r}" in message
        assert "--model mini --revision 1a --pooling mean" in message
    older = {"model": "mini", "pooling": "mean", "prefix": None}  # as version 0.2 wrote it
    for same in older, RECIPE | {"model": "mini, renamed"}:
        embedded("other.npz", same)
        quick("predict results other.npz")
    embedded("rows.npz", older)
    embedded("other.npz", RECIPE | {"prefix": "query: "})
    quick("probe rows.npz --overwrite")
    assert "prefix 'query: '" in refusal("predict results other.npz")


def test_test_rows_of_another_recipe_are_refused(refusal):
    Path("parts").mkdir()
    embedded("parts/train.npz", RECIPE)
    embedded("parts/test.npz", RECIPE | {"pooling": "cls"})
    assert "pooling 'cls'" in refusal("probe parts")


def test_texts_need_a_head_that_knows_its_model(quick, refusal):
    sg.Head().fit(*clouds(30)).save("head")
    Path("new.csv").write_text("text\nThe app crashes\nSend an invoice\n")
    assert "run sgdcurves embed" in refusal("predict head new.csv")


def test_a_second_command_cannot_write_the_same_files(refusal):
    with locked(Path("results/head.safetensors")), locked(Path("labels.csv")):
        for line in "probe rows.npz", "predict head rows.npz --out labels.csv":
            assert "another command is writing" in refusal(line)


def test_minus_one_is_asked_about(quick, refusal):
    (table := table_of()).assign(label=table.label - 1).to_csv("rows.csv", index=False)
    message = refusal("probe rows.csv")
    assert "--ambiguous-labels keep" in message
    assert "--ambiguous-labels clean" in message
    for reading, labels in ("keep", [-1, 0, 1]), ("clean", [0, 1]):
        told = quick(f"probe rows.csv --json --overwrite --ambiguous-labels {reading}")
        assert sorted(entry["label"] for entry in told["classes"]) == labels


def test_a_column_that_gives_the_label_away_is_named(quick, refusal):
    (table := table_of()).assign(price=9.5 - table.label).to_csv("rows.csv", index=False)
    assert "--x '!price', or add --allow-leaks" in refusal("probe rows.csv")
    assert "'price'" in refusal("run features rows.csv")
    assert quick("probe rows.csv --json --x !price")["error"] > 0


def test_groups_come_from_a_column_or_an_array(quick):
    x, y, origins = reworded(*clouds(20, 60, gap=1), times=6, noise=1.3)
    np.savez("rows.npz", x=x, y=y, author=origins)
    pd.DataFrame(x).add_prefix("f").assign(y=y, author=origins).to_csv("rows.csv", index=False)
    expected = sg.probe(x, y, folds=5, groups=origins).error
    assert quick("probe rows.npz --json --groups author")["error"] == expected
    told = quick("probe rows.csv --json --groups author --out other")
    assert told["error"] == expected != sg.probe(x, y, folds=5).error


def test_the_doubtful_rows_are_those_of_the_source(quick):
    texts = [f"={i} said so" for i in range(90)]
    table = table_of(ticket_id=[f"T{i}" for i in range(90)], text=texts).astype({"label": "Int64"})
    worst = table.a.idxmax()
    table.loc[worst, "label"], table.loc[:4, "label"] = 2, None
    table.to_csv("rows.csv", index=False)
    quick("probe rows.csv")
    doubtful = pd.read_csv("results/doubtful.csv")
    assert sorted(doubtful.row) == [*range(5, 90)]
    first = doubtful.drop(columns="probability").iloc[0].tolist()
    assert first == [worst, f"T{worst}", 2, 0, f"'={worst} said so"]


def test_predict_gives_every_row_with_its_id_and_scores_each_part(quick):
    parts = np.resize(["train", "test", "train", "val", "train", "later"], 90)
    table = table_of(id=[f"{i:03}" for i in range(90)], split=parts)
    table.to_csv("rows.csv", index=False)
    probed = quick("probe rows.csv --json")
    assert (probed["train_rows"], probed["test_rows"]) == (45, 15)
    done = quick("predict results rows.csv --probabilities")
    found = pd.read_csv(io.StringIO(done.out), dtype={"id": str})
    head, rows = sg.Head.load("results/head.safetensors"), table[[*"abc"]]
    assert (found.row.tolist(), found.id.tolist()) == ([*range(90)], table.id.tolist())
    assert found.part[:6].tolist() == ["train", "test", "train", "validation", "train", "other"]
    assert found.label.tolist() == head.predict(rows).tolist()
    every_class = found.filter(like="probability_").to_numpy()
    assert every_class == pytest.approx(head.predict_proba(rows), rel=1e-5)
    assert "on 15 labelled test rows" in done.err
    scores = quick("predict results rows.csv --json")["scores"]["test"]
    assert all(scores[name] == probed[name] for name in ("error", "macro_f1", "auc"))


def test_predict_gives_every_part_of_arrays_and_of_folders(quick):
    (x, y), table = clouds(30, 3), table_of(30)
    sg.Head().fit(x, y).save("head")
    np.savez("rows.npz", x_train=x[:20], y_train=y[:20], x_val=x[20:24], x_test=x[24:])
    Path("parts").mkdir()
    for name, rows in ("train", table[:20]), ("val", table[20:24]), ("test", table[24:]):
        rows.to_csv(f"parts/{name}.csv", index=False)
    for path in "rows.npz", "parts":
        told = quick(f"predict head {path} --json")
        assert told["parts"] == ["train"] * 20 + ["test"] * 6 + ["validation"] * 4
        assert told["rows"] == [*range(20), *range(6), *range(4)]


def test_labels_are_scored_however_a_table_spells_them(quick):
    table = table_of()
    rows = table[[*"abc"]]
    for classes, spelt in ([0, 1, 2], ["0.0", "1.0", "2.0"]), ([*"pqr"], [*"PQR"]):
        head = sg.Head().fit(rows, labels := np.array(classes)[table.label])
        head.save("head")
        table.assign(label=np.array(spelt)[table.label]).to_csv("rows.csv", index=False)
        scores = quick("predict head rows.csv --json")["scores"]["train"]
        assert scores["error"] == pytest.approx(1 - head.score(rows, labels))


def test_users_text_stays_text(quick, refusal):
    names = np.array(["no\xa0break", "می\u200cخواهم", " =1+1"])
    x, y = clouds(60, 3, gap=5)
    np.savez("rows\x1b[2J.npz", x=x, y=names[y])
    probed = quick("probe rows\x1b[2J.npz --out out\x1b[2J")
    printed = quick("predict out\x1b[2J rows\x1b[2J.npz")
    written = quick("predict out\x1b[2J rows\x1b[2J.npz --out labels\x1b[2J.csv")
    for text in printed.out, *(file.read_text("utf-8") for file in Path().rglob("*.csv")):
        labels = {row["label"] for row in csv.DictReader(io.StringIO(text))}
        assert labels == {names[0], names[1], "' =1+1"}
    assert names[1] in probed.out
    assert "\x1b" not in probed.out + probed.err + written.err + refusal("probe absent\x1b[2J.csv")
