"""Logs that are easy to misread. Those in faults/ are synthetic, and imitate common ones."""

import json
import struct
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from log_files import event, lines, masked_crc, nested, points, varint

import sgdcurves as sg

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FAULTS = Path(__file__).parents[2] / "faults"
STEPS = np.arange(10, 101, 10)
CURVE = dict(zip(STEPS.tolist(), (1 / STEPS).tolist(), strict=True))


def run(scale=1, **columns):
    return pd.DataFrame({**columns, "step": STEPS, "loss": scale / STEPS})


def record(content):
    size = struct.pack("<Q", len(content))
    return size + masked_crc(size) + content + masked_crc(content)


def events(tag, steps=(1, 2, 4), scale=1):
    return b"".join(event(step, tag, scale / max(step, 1)) for step in steps)


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize(
    ("name", "metric", "count", "first", "last", "value", "note"),
    [
        ("text_prose.log", "val loss", 15, 100, 1500, 1.1688, ""),
        ("text_pairs.log", "val_loss", 15, 100, 1500, 1.1688, ""),
        ("text_triples.txt", "val", 15, 100, 1500, 1.1688, ""),
        ("text_bars.log", "lm loss", 30, 50, 1500, 1.1688, "The step is iteration"),
        ("text_dicts.log", "loss", 30, 0.1, 3, 1.1688, "The step is epoch"),
        ("clock_name.jsonl", "loss", 30, 50, 1500, 1.1688, "The step is num_updates"),
        ("inner_step.jsonl", "train/loss", 30, 50, 1500, 1.1688, "running count of iter"),
        ("groups.csv", "small/loss", 30, 50, 1500, 1.7533, ""),
        ("phantom.jsonl", "loss", 30, 50, 1500, 1.1688, ""),
        ("wrapped.csv", "loss", 30, 1, 30, 2.6628, ""),
        ("subfolders", "validation/epoch_loss", 30, 1, 30, 2.6628, ""),
        ("score.csv", "metrics/mAP50(B)", 30, 1, 30, 1 - 0.8402, "becomes an error"),
        ("epochs_from_zero.csv", "loss", 12, 1, 12, 2 / 12**0.5, "epoch + 1"),
    ],
)
def test_right_readings(name, metric, count, first, last, value, note):
    curve = sg.read_log(FAULTS / name, metric)
    assert (curve.size, curve.step[0], curve.step[-1]) == (count, first, last)
    assert curve[-1] == pytest.approx(value, abs=5e-5)
    assert note in curve.notes


def test_columns_with_the_obvious_names_get_no_note(tmp_path):
    (tmp_path / "log.csv").write_text("Step,learning_rate,loss\n10,0.1,2.5\n20,0.05,1.5\n")
    curve = sg.read_log(tmp_path / "log.csv", "loss")
    assert (curve.notes, curve.lr.values.tolist()) == ("", [0.1, 0.05])


@pytest.mark.parametrize(
    ("name", "last", "warning"),
    [
        ("uneven_seeds.csv", 6000, "seeds span different steps"),
        ("null_tail.jsonl", 4900, "no values of loss from step 5000"),
        ("zeros.json", 600, "exactly 0 from step 610"),
    ],
)
def test_readings_with_a_warning(name, last, warning):
    with pytest.warns(UserWarning, match=warning):
        assert sg.read_log(FAULTS / name, "loss").step[-1] == last


@pytest.mark.parametrize(("name", "exponent"), [("epochs_from_zero", 0.5), ("uneven_seeds", 0.3)])
def test_exponents(name, exponent):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = sg.fit(sg.read_log(FAULTS / f"{name}.csv", "loss"))
    assert fit.exponent == pytest.approx(exponent, abs=0.005)


def test_refusals():
    with pytest.raises(sg.InputError, match=r"every step .* is 0; give --step row"):
        sg.read_log(FAULTS / "step_zero.jsonl", "val_loss")
    with pytest.raises(sg.InputError, match=r"'small/loss', 'base/loss', 'large/loss' \(30 values"):
        sg.read_log(FAULTS / "groups.csv", "loss")


@pytest.mark.parametrize("name", ["x", "tokens_seen", "Schritt", "train/step", "n"])
def test_the_step_may_have_any_name(read, name):
    table = run(epoch=STEPS // 50, time=1.7e9 + STEPS, acc=STEPS, memory=7)
    assert points(read(table.rename(columns={"step": name}))) == CURVE


@pytest.mark.parametrize(("inner", "name"), [([0, 10, 20], "step"), ([10, 20, 30], "i")])
@pytest.mark.parametrize("first", [0, 1])
def test_a_count_within_epochs_becomes_a_running_one(read, inner, name, first):
    epochs = np.repeat([0, 1, 2], 3)
    table = pd.DataFrame({"epoch": epochs + first, name: inner * 3, "lr": 0.5**epochs, "loss": 1})
    curve = read(table)
    assert curve.step.values.tolist() == list(range(inner[0], inner[0] + 90, 10))
    assert curve.lr.values.tolist() == table.lr.tolist()


def test_a_test_before_training_stays_at_epoch_zero(read):
    assert points(read("epoch,train_loss,val_loss\n0,,9\n1,3,2\n2,2,1\n", "val_loss"))[1] == 2


def test_keras_counts_epochs_from_zero_in_tensorboard_too(read):
    assert [*points(read(events("epoch_loss", (0, 1, 2)), "epoch_loss"))] == [1, 2, 3]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ([{"optimiser": "sgd"}, {"optimiser": "adam"}], "sgd/loss"),
        ([{"width": 64}, {"width": 128}], "width=64/loss"),
        ([{"net": n, "lr": lr} for n in "ab" for lr in (0.1, 0.01)], "a/lr=0.1/loss"),
    ],
)
def test_runs_in_one_table_are_several_curves(read, settings, name, interleaved):
    table = pd.concat(run(i + 1, **own) for i, own in enumerate(settings))
    table = table.sort_values("step", kind="stable") if interleaved else table
    for content in table, table.to_json(orient="records", lines=True, double_precision=15):
        assert points(read(content, name)) == pytest.approx(CURVE)
        with pytest.raises(sg.InputError, match=f"fits {len(settings)} columns"):
            read(content)


def test_a_job_that_resumes_with_other_settings_is_one_run(read):
    table = pd.concat([run(host="a", lr=0.1)[:7], run(host="b", lr=0.01)[4:]])
    with pytest.warns(UserWarning, match="restarts once"):
        assert points(read(table)) == CURVE


def test_each_run_has_its_own_rate(read):
    table = pd.concat([run(model="a", lr=STEPS), run(model="b", lr=None)])
    assert read(table, "a/loss").lr.values.tolist() == STEPS.tolist()
    assert "lr" not in read(table, "b/loss").coords
    chart = "Step,a - loss,a - lr,b - loss,b - lr\n1,2,5,2,7\n2,1,4,1,6\n"
    assert read(chart, "a - loss").lr.values.tolist() == [5, 4]


def test_a_short_run_in_a_chart_has_not_diverged(read):
    chart = pd.DataFrame({"Step": STEPS, "a - loss": [2, 1] + [None] * 8, "b - loss": 1})
    assert points(read(chart, "a")) == {10: 2, 20: 1}


def test_the_rate_of_several_groups_and_of_an_epoch(read):
    records = [{"step": s, "loss": 1, "lr": [s / 100, s]} for s in (1, 2)]
    assert read(lines(*records)).lr.values.tolist() == [1, 2]
    text = "epoch,lr,val_loss\n1,4,\n1,2,\n1,,9\n2,2,\n2,1,\n2,,8\n"
    assert read(text, "val_loss").lr.values.tolist() == [3, 1.5]


def test_runs_in_one_folder_are_several_curves(tmp_path):
    names = {"a/train/x.tfevents.1": events("lr", scale=8), "a/val/x.tfevents.1": events("loss")}
    path = folder(tmp_path / "1", names | {"b/x.tfevents.1": events("loss") + events("lr")})
    assert sg.read_log(path, "a/val/loss").lr.values.tolist() == [8, 4, 2]
    path = folder(tmp_path / "2", {"tfevents.1": events("loss"), "tfevents.2": events("loss")})
    with pytest.raises(sg.InputError, match="'1/loss', '2/loss'"):
        sg.read_log(path, "loss")
    files = {"a.csv": run().to_csv(), "b.csv": run(2).to_csv(), "notes.txt": "Two runs\n"}
    assert points(sg.read_log(folder(tmp_path / "3", files), "a/loss")) == CURVE
    states = {
        f"checkpoint-{n}/trainer_state.json": run()[:n].to_json(orient="records") for n in (9, 10)
    }
    assert points(sg.read_log(folder(tmp_path / "4", states), "loss")) == pytest.approx(CURVE)


def test_a_seed_that_ends_at_once_does_not_cut_the_others_short(read):
    with pytest.warns(UserWarning, match="has 2 of the 3"):
        curve = read(pd.concat([run(0.5, seed=1), run(9, seed=2)[:2], run(1.5, seed=3)]))
    assert points(curve) == pytest.approx(CURVE)


def test_purge_step_is_obeyed(read):
    start = record(b"\x10" + varint(3) + nested(7, b"\x08\x01"))
    with pytest.warns(UserWarning, match="purge_step"):
        assert [*points(read(events("loss", (1, 2, 4, 8)) + start + event(3, "lr", 1)))] == [1, 2]


@pytest.mark.parametrize(("code", "kind"), [(19, np.float16), (14, ml_dtypes.bfloat16)])
def test_half_precision_scalars(read, code, kind):
    bits = np.array([1.5], kind)
    packed = nested(13, varint(int(bits.view("u2")[0])))
    content = b""
    for step, body in enumerate([nested(4, bits.tobytes()), packed], 1):
        value = nested(1, b"loss") + nested(8, bytes([8, code]) + body)
        content += record(b"\x10" + varint(step) + nested(5, nested(1, value)))
    assert points(read(content)) == {1: 1.5, 2: 1.5}


def test_a_trainer_s_closing_evaluation_is_left_out(tmp_path, read):
    files = {
        "tfevents.1": events("eval/loss") + event(4, "train/train_runtime", 9),
        "tfevents.2": event(4, "eval/loss", 9),
    }
    history = [{"eval_loss": 1 / e, "epoch": e} for e in (1, 2, 4)]
    history += [{"train_runtime": 9, "train_loss": 1, "epoch": 4}, {"eval_loss": 9, "epoch": 4}]
    with pytest.warns(UserWarning, match="earlier checkpoint"):
        curves = [
            sg.read_log(folder(tmp_path / "run", files), "eval/loss"),
            read("".join(f"{entry}\n" for entry in history), "eval_loss"),
        ]
    assert [points(curve) for curve in curves] == [{1: 1, 2: 0.5, 4: 0.25}] * 2


@pytest.mark.parametrize("name", ["val_f1", "AUC", "mIoU", "eval/roc_auc", "recall@5", "Dice"])
def test_scores_become_errors_and_their_losses_do_not(read, name):
    text = f"step,{name},{name}_loss\n1,0.75,0.75\n2,0.875,0.875\n"
    assert points(read(text, name)) == {1: 0.25, 2: 0.125}
    assert points(read(text, f"{name}_loss")) == {1: 0.75, 2: 0.875}


def test_no_name_reaches_the_terminal_with_its_codes(command):
    name = "\x1b[31m\x1b]0;title\x07 loss"
    Path("a.json").write_text(json.dumps([{"step": s, name: 1 / s} for s in range(1, 30)]))
    for done in command("fit", "a.json", "--metric", "loss"), command("fit", "a.json"):
        assert "title" in done.out + done.err
        assert not {"\x1b", "\x07"} & {*done.out, *done.err}


def test_a_table_in_markdown(read):
    assert points(read("| step | loss |\n|---:|:---|\n| 1 | 2.5 |\n| 2 | 1.5 |\n")) == {
        1: 2.5,
        2: 1.5,
    }


def test_a_slip_in_a_label_is_no_run_of_its_own(read):
    table = pd.concat([run(split="train"), run(2, split="val")], ignore_index=True)
    table.loc[3, "split"] = "Train."
    assert points(read(table, "train/loss")) == CURVE
    table.loc[3, "split"] = None
    with pytest.raises(sg.InputError, match=r"'unlabelled/loss' \(1 value\)"):
        read(table)


def test_mlflow_keeps_the_rate_in_another_file(tmp_path):
    lines = "1700000000000 {} 1\n1700000000001 {} 2\n"
    path = folder(tmp_path, {"metrics/loss": lines.format(2, 1), "metrics/lr": lines.format(5, 4)})
    for name in path, path / "metrics" / "loss":
        curve = sg.read_log(name, "loss")
        assert (points(curve), curve.lr.values.tolist()) == ({1: 2, 2: 1}, [5, 4])


def test_a_saved_result_has_its_rate(read):
    assert read("alpha,rate,error\n1,5,2\n2,4,1\n", "error").lr.values.tolist() == [5, 4]
