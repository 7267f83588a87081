"""Logs whose lines cannot be read alone: several curves under a name, stray lines, sparse rates."""

import json
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from log_files import event, lines, points
from script_logs import SCRIPTS, SOURCE, held_out, loss, rate

import sgdcurves as sg

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FAULTS = Path(__file__).parents[2] / "faults"
STEPS = range(20, 401, 20)
CURVE = {s: loss(s) for s in STEPS}


def each(layout, steps=STEPS):
    values = ({"s": s, "e": s // 20, "v": loss(s), "w": held_out(s), "r": rate(s)} for s in steps)
    return "".join(layout.format(**own) + "\n" for own in values)


def quietly(read, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return read(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "metric", "count", "last", "value", "warning"),
    [
        ("script_above.log", "val_loss", 21, 2000, 2.2893, ""),
        ("rate_announced.log", "Validation-loss", 30, 30, 2.0614, ""),
        ("header_grows.csv", "train_loss", 20, 20, 4.1727, ""),
        ("header_grows.csv", "eval_loss", 14, 20, 4.3727, ""),
        ("current_steps.jsonl", "loss", 40, 800, 2.474, ""),
        ("rate_multiplier.log", "loss", 54, 2700, 2.24056, ""),
        ("abandoned_start.log", "Loss", 45, 1760, 2.3117, "restarts once"),
        ("sample_text.log", "validation loss", 13, 1200, 2.435, ""),
        ("epoch_summary.log", "loss", 40, 702, 2.50542, ""),
        ("epoch_summary.log", "loss#2", 8, 8, 2.5133, ""),
        ("step_reset_on_resume.csv", "train_loss", 40, 1199, 2.3851, ""),
        ("two_stages.log", "loss#1", 80, 1975, 2.2915, ""),
        ("two_stages.log", "loss#2", 12, 12, 1.0667, ""),
        ("models_within_tasks.csv", "speech/large/loss", 10, 512000, 2.9875, ""),
        ("rounded_rate.log", "loss", 64, 6400, 2.1258, "written as 0 after step 5800"),
        ("batch_ranges.log", "train loss", 24, 480, 2.605, ""),
        ("batch_ranges.log", "train loss#2", 8, 480, 2.624, ""),
        ("batch_ranges.log", "valid loss", 8, 480, 2.705, ""),
        ("models_within_tasks.csv", "vision/loss", 10, 512000, 4.5875, ""),
        ("rounded_epoch.log", "loss", 90, 900, 1.5336, ""),
        ("eval_batches.log", "Test Loss", 14, 14, 1.4074, ""),
        ("ema_pass.log", "Test loss", 20, 20, 1.4091, ""),
        ("ema_pass.log", "Test loss#2", 20, 20, 1.6824, ""),
        ("rate_by_epoch.csv", "holdout_loss", 15, 2999, 1.2237, ""),
        ("pipeline_ranks.log", "loss", 40, 800, 1.5687, "also given as -1"),
        ("source_line.log", "Acc@1", 15, 15, 0.27847, ""),
        ("lr_cell.csv", "val_loss", 30, 3000, 2.4109, "line 21 .* '#DIV/0!'"),
        ("cut.log", "val_loss", 40, 2000, 2.1007, "incomplete"),
    ],
)
def test_right_readings(name, metric, count, last, value, warning):
    with pytest.warns(UserWarning, match=warning) if warning else warnings.catch_warnings():
        curve = sg.read_log(FAULTS / name, metric)
    assert (curve.size, curve.step[-1]) == (count, last)
    assert curve[-1] == pytest.approx(value)


def test_right_rates():
    def rates(name, metric):
        return quietly(sg.read_log, FAULTS / name, metric).coords.get("lr")

    assert rates("script_above.log", "val_loss") is None
    assert [*rates("rate_announced.log", "Validation-loss")] == [*np.repeat([0.2, 0.02, 0.002], 10)]
    assert [*rates("rate_by_epoch.csv", "holdout_loss")] == [*np.repeat([0.2, 0.1, 0.05], 5)]
    assert [*rates("rate_multiplier.log", "loss")[[0, -1]]] == [1, 0.33]
    clean = rates("lr_clean.csv", "val_loss")
    np.testing.assert_allclose(rates("lr_cell.csv", "val_loss"), clean, rtol=1e-3)


@pytest.mark.parametrize("name", SCRIPTS)
def test_well_known_scripts(read, name):
    script = SCRIPTS[name]
    for metric in script.curves:
        curve = quietly(read, script.text(), metric)
        assert points(curve) == script.points(metric)
        assert ("lr" in curve.coords) == ("{r" in script.each + script.end)
        if "lr" in curve.coords and script.curves[metric] == "v on steps":
            assert curve.lr.values.tolist() == [rate(s) for s in script.points(metric)]


@pytest.mark.parametrize(
    "layout",
    [
        "[rank0] step {s} loss {v}\n[rank1] step {s} loss {w}",
        "rank=0 step={s} loss={v}\nrank=1 step={s} loss={w}",
        "step {s} loss {v}\nstep {s} loss {w}",
        "Epoch {s}\nstudent | loss {v}\nteacher | loss {w}",
        "Epoch {s}\nloss {v}\nloss {w}",
        '{{"step": {s}, "loss": {v}}}\n{{"step": {s}, "loss": {w}}}',
    ],
)
def test_two_values_at_each_step_are_two_curves(read, layout):
    with pytest.raises(sg.InputError, match=r"2 curves .* 'loss#1' .* \(20 values.* 'loss#2'"):
        read(each(layout))
    assert points(read(each(layout), "loss#1")) == CURVE
    assert points(read(each(layout), "loss#2")) == {s: held_out(s) for s in STEPS}
    with pytest.raises(sg.InputError, match="no loss#3"):
        read(each(layout), "loss#3")


@pytest.mark.parametrize("blank", ["0.0", "-1", "nan"])
def test_ranks_without_a_loss_are_left_out_in_any_order(read, blank):
    rows = [[f"step {s} loss {own}\n" for own in (blank, blank, loss(s))] for s in STEPS]
    text = "".join(row for own in rows for row in random.Random(own[0]).sample(own, 3))
    with pytest.warns(UserWarning, match="40 values are left out"):
        assert points(read(text)) == CURVE


def test_wordings_that_take_turns_are_two_curves_even_with_no_step(read):
    curve = quietly(read, each("Test: loss {v}\nTest (EMA): loss {w}"))
    assert curve.values.tolist() == [*CURVE.values()]


def test_wordings_whose_steps_continue_are_one_curve(read):
    text = each("step {s} loss {v}", STEPS[:8]) + each("step {s} | loss {v} | mem 3", STEPS[8:])
    assert points(read(text)) == CURVE
    rows = (f"step {s} loss {loss(s)} sample: {'ab'[s % 3 % 2] * (s // 20)}\n" for s in STEPS)
    assert points(read("".join(rows))) == CURVE


def test_the_last_of_an_epoch_s_lines_is_its_value(read):
    layout = (
        "".join(f"epoch {{s}} loss {n}.{{e}}\n" for n in (9, 8, 7)) + "epoch {s} loss {v} acc 3"
    )
    assert points(quietly(read, each(layout))) == CURVE


def test_steps_that_begin_again_are_a_stage_only_if_the_loss_goes_on(read):
    first = "step,loss,lr\n" + each("{s},{v},{r}")
    with pytest.warns(UserWarning, match="restarts once"):
        assert read(first + each("{s},{w},{r}", STEPS[:9])).size == 9
    text = first + each("{s},1.6,{s}", STEPS[:9])
    with pytest.raises(sg.InputError, match=r"stage 1 \(20 values.* stage 2 \(9 .* --step row"):
        read(text)
    assert points(curve := read(text, "loss#1")) == CURVE
    assert curve.lr.values.tolist() == [*map(rate, STEPS)]
    assert read(text, step="row").size == 29


@pytest.mark.parametrize(
    "text",
    [
        each("epoch {s} loss {v}\nsaving, with loss {v:.2f}"),
        each("Epoch {s} loss {v}\nbest epoch {s} loss {w}"),
        each("step {s} loss {v}") + each("step {s} loss {v}", STEPS[10:11]),
        each("step {s} loss {w}", STEPS[:9]) + each("step {s} loss {v} norm 1"),
        each("step {s} loss 0\nstep {s} loss nan\nstep {s} loss {v}"),
        each("\r 5%|█ | {s}/400 [00:01, loss={w}]\r 5%|█ | {s}/400 [00:01, loss={v}]"),
        each("{{'step': {s}, 'loss': {v}, 'train_runtime': {s}.5}}"),
        each("epoch {s} train error 3\nTest [9/9] loss {w} ({v})"),
    ],
    ids=["rounded", "best", "recalled", "edited", "ranks", "bar", "run time", "running mean"],
)
def test_echoes_of_a_curve_do_not_replace_it(read, text):
    assert points(quietly(read, text)) == CURVE


def test_folds_are_stages(read):
    text = each("fold 1 epoch {s} loss {v}") + each("fold 2 epoch {s} loss {w}")
    assert points(read(text, "loss#1")) == CURVE


def test_a_finished_run_is_not_undone_by_one_of_another_length(read):
    text = each("step {s}/400 loss {v}") + each("step {s}/100 loss 9.{e}", STEPS[:5])
    assert points(read(text, "loss#1")) == CURVE


def test_a_step_is_counted_on_where_the_tokens_go_on(read):
    rows = "".join(f"{s - 200 * (s > 200)},{9 * s},{loss(s)}\n" for s in STEPS)
    assert points(read("step,tokens,loss\n" + rows)) == CURVE


@pytest.mark.parametrize("resumed", [240, 180])
def test_a_step_that_is_reset_on_resuming_is_counted_on(read, resumed):
    rows = [(s, s) for s in STEPS if s <= 240] + [(s, s - resumed) for s in STEPS if s > resumed]
    text = "".join(f"epoch {(s - 1) // 60} step {n} loss {loss(s)} lr {rate(s)}\n" for s, n in rows)
    curve = quietly(read, text)
    assert points(curve) == CURVE
    assert curve.lr.values.tolist() == [*map(rate, STEPS)]


def test_a_rounded_epoch_with_no_bar_keeps_every_value(read):
    records = [
        {"loss": loss(s), "lr": rate(s), "epoch": round(s / 7000, 2)} for s in range(5, 2000, 5)
    ]
    curve = read("".join(f"{record}\n" for record in records))
    np.testing.assert_allclose(curve.step, np.arange(5, 2000, 5) / 7000, rtol=2e-3)
    assert curve.lr.values.tolist() == [record["lr"] for record in records]
    with pytest.warns(UserWarning, match="restarts once"):
        curve = read("".join(f"{record}\n" for record in records[:250] + records[200:]))
    assert curve.size == pytest.approx(len(records), abs=1)


@pytest.mark.parametrize("name", ["n", "optimizer_step", "num_updates"])
def test_a_count_is_preferred_to_a_fraction_of_an_epoch(read, name):
    records = ({"tokens": 9 * s, "epoch": s / 300, name: s, "loss": loss(s)} for s in STEPS)
    assert points(read(lines(*records))) == CURVE
    records = ({"epoch": s / 20, "right": 9 * s + s % 7, "loss": 1} for s in range(3, 99))
    assert read(lines(*records)).step_name == "epoch"
    records = ({"epoch": s / 300, name: f"{s}/900", "loss": loss(s)} for s in STEPS)
    assert points(read(lines(*records))) == CURVE


def test_an_evaluation_s_batches_are_one_value(read):
    layout = "Epoch {e} train loss 3\nVal [0/9] loss {v}\nVal [4/9] loss 7\nVal [8/9] loss {w}"
    with pytest.warns(UserWarning, match="mean of the batches"):
        curve = read(each(layout) + "Epoch 21 train loss 3\nVal [0/9] loss 1\n", "val loss")
    assert points(curve) == pytest.approx({s / 20: (loss(s) + 7 + held_out(s)) / 3 for s in STEPS})
    layout = "epoch {e} step 1 loss 3\nepoch {e} step 1 val loss 3\n"
    layout += "epoch {e} step 2 loss 3\nepoch {e} step 2 val loss 3"
    assert read(each(layout), "val loss").size == 40  # training comes between these


@pytest.mark.parametrize(
    ("head", "change"),
    [
        ("lr: 0.1\n", "Reducing learning rate to {new}"),
        ("config(lr=0.1, warmup=0)\n", "Epoch 0007: reducing learning rate of group 0 to {new}."),
        ("", "Decayed the LR from {old} to {new}"),
        ("lr = 0.1\n", "new lr: {new}"),
        ("current lr 0.1\n", "current lr {new}"),
        ("Initial learning rate: 0.1\n", "Learning rate is now {new}"),
        ("base_lr: 0.1\n", "=> decay learning rate: {new}"),
        ("", "lr: {old} -> {new}"),
    ],
)
@pytest.mark.parametrize("changes", [{200: 0.05}, {100: 0.05, 320: 0.01}])
def test_a_rate_holds_until_it_changes(read, head, change, changes):
    text, old, rates = head, 0.1, []
    for s in STEPS:
        text += f"step {s} loss {loss(s)}\n"
        rates.append(old)
        if s in changes:
            text, old = text + change.format(old=old, new=changes[s]) + "\n", changes[s]
    assert read(text).lr.values.tolist() == rates


def test_a_step_decay_is_not_smoothed(read):
    changes = {0: 1, 110: 0.5, 310: 0.125}
    content = b"".join(
        event(s, "lr", changes[s]) if s in changes else event(s, "loss", 1)
        for s in sorted([*changes, *STEPS])
    )
    assert read(content).lr.values.tolist() == [1] * 5 + [0.5] * 10 + [0.125] * 5


def test_a_step_decay_holds_from_its_row_or_through_the_epoch_that_it_sums_up(read):
    rates = [1] * 5 + [0.1] * 10 + [0.01] * 5
    cells = {20: 1, 120: 0.1, 320: 0.01}
    table = "step,loss,lr\n" + "".join(f"{s},2,{cells.get(s, '')}\n" for s in STEPS)
    text = "".join(
        f"step {s} loss 2\n" + f"Epoch done: val loss 3, lr {r}\n" * (s % 100 == 0)
        for s, r in zip(STEPS, rates, strict=True)
    )
    assert [read(own).lr.values.tolist() for own in (table, text)] == [rates] * 2


def test_a_rate_may_be_a_printed_list(read):
    curve = read("step,loss,lr\n" + each('{s},{v},"[{r}, 0]"'))
    assert curve.lr.values.tolist() == [*map(rate, STEPS)]


def test_no_rate_is_made_from_settings_or_source_code(read):
    layout = "step {s} loss {v}"
    for head in SOURCE, "args: lr=0.1 epochs=3\n":
        text = head + each(layout, STEPS[:7]) + head + each(layout, STEPS[7:])
        assert "lr" not in read(text).coords
    text = SOURCE + each(layout, STEPS[:7]) + "lr set to 0.001\n" + each(layout, STEPS[7:])
    with pytest.warns(UserWarning, match="does not show the rate before"):
        assert "lr" not in read(text).coords


def test_a_bad_rate_in_json_is_left_out(read):
    records = ({"step": s, "loss": 1, "lr": "oops" if s == 40 else s} for s in STEPS)
    with pytest.warns(UserWarning, match="entry 2 .* 'oops'"):
        assert read(lines(*records)).lr.values.tolist() == [*STEPS]


def test_a_line_that_is_cut_anywhere_gives_no_wrong_value(read):
    layout = "step {s} | loss {v:.4f} | lr {r:.3e}"
    for end in range(1, len(last := each(layout, [420]))):
        curve = quietly(read, each(layout) + last[:end])
        assert points(curve) in (CURVE, CURVE | {420: loss(420)})
        assert curve.lr.values.tolist() == [*map(rate, curve.step.values)]
    assert curve.size == 21


@pytest.mark.parametrize(
    ("head", "layout", "end"),
    [
        ("", "step {s} loss {v:.4f}", "step 420 loss 1.7"),
        ("", "step {s} | loss {v:.4f} | lr 1", "step 420 | loss 1.\n"),
        ("", "step {s} loss {v:.4f}", "step 420 loss 1.7slurmstepd: error: JOB 1 CANCELLED\n"),
        ("step,loss\n", "{s},{v:.4f}", "420,1.7"),
    ],
)
def test_a_number_that_lacks_its_decimals_is_left_out(read, head, layout, end):
    with pytest.warns(UserWarning, match="left out"):
        assert points(read(head + each(layout) + end)) == CURVE


@pytest.mark.parametrize(
    "prefix",
    ["a.py[line:{n}] - INFO: ", "10:00:00 | core:after_iter:{n} - ", "INFO {n}: ", "(pid={n}) "],
)
def test_a_number_in_a_logger_s_prefix_is_no_step(read, prefix):
    train, test = prefix.format(n=118), prefix.format(n=178)
    assert points(read(each(f"{train}step {{s}} loss 3\n{test}error {{v}}"), "error")) == CURVE
    layout = "".join(f"{train}Train: [{{e}}/30][{i}/20] loss 3\n" for i in (10, 20))
    curve = read(each(f"{layout}{test}error {{v}}"), "error")
    assert points(curve) == {s / 20: v for s, v in CURVE.items()}


def test_a_dropped_zero_is_no_cut(read):
    with pytest.warns(UserWarning, match="It is kept"):
        assert read("step,loss\n1,4.123\n2,3.456\n3,2.789\n4,1.25").size == 4


def test_a_name_that_is_past_the_limit_is_said_to_be(read, monkeypatch):
    monkeypatch.setattr("sgdcurves.forecast.logs.printed._MOST_NAMES_KEPT", 2)
    with pytest.raises(sg.InputError, match=r"no metric 'error'.* limit of 2 names"):
        read(each("step {s} loss {v}") + "error 1\nerror 2\n", "error")


def test_rows_above_the_first_header_are_not_dropped_in_silence(read):
    with pytest.warns(UserWarning, match="above the header are left out: 3"):
        read(each("{s},{v}", STEPS[:3]) + "step,loss,acc\n" + each("{s},{v},1", STEPS[3:]))
    text = "n,loss\n" + each("{s},{v}", STEPS[:3]) + "n,acc,loss\n" + each("{s},1,{v}", STEPS[3:])
    assert points(read(text)) == CURVE


def test_a_header_may_change_anywhere(read):
    text = "step;loss\n" + "".join(f"{s};1,5\n" for s in range(1, 601))
    text += "acc;loss;step\n0,5;2,5;601\nloss;step\n3,5;602\nstep;loss;lr\n"
    assert points(read(text)) == dict.fromkeys(range(1, 601), 1.5) | {601: 2.5, 602: 3.5}


def test_models_may_be_named_by_words_and_numbers(read):
    records = [{"size": size, "step": s, "loss": loss(s)} for size in (7, "base") for s in STEPS]
    table = "size,step,loss\n" + each("7,{s},{w}") + each("base,{s},{v}")
    for content in json.dumps(records), table:
        assert points(read(content, "base/loss")) == CURVE


def test_the_command_says_what_it_read_and_takes_a_rounded_rate_for_an_interval(command):
    options = "--metric", "loss", "--until", "8000", "--schedule", "cosine:peak=3e-4"
    done = command("fit", str(FAULTS / "rounded_rate.log"), *options)
    told = "the metric is loss, the step is step, and the learning rate is lr; no rows are left out"
    assert (done.status, told in " ".join(done.out.split())) == (0, True)


def test_the_command_lists_every_curve(command):
    done = command("fit", str(FAULTS / "two_stages.log"), "--list")
    assert done.status == 0
    assert [line.split()[:4] for line in done.out.splitlines()[1:]] == [
        ["loss#1", "80", "1975", "2.2915"],
        ["loss#2", "12", "12", "1.0667"],
    ]
    done = command("fit", str(FAULTS / "models_within_tasks.csv"), "--list")
    assert len(done.out.splitlines()) == 1 + 7


PREFIXES = ["", "2031-05-06 10:11:12,131 INFO ", "[rank0]: ", "(run.py 88): ", "\x1b[32m", "[731] "]
OTHER_LINES = [
    "Saving a checkpoint to out/{n}.pt",
    "WARNING: slow worker, waited {n} ms",
    "Step {k}: {word} the dough",
    "sample: in {n} the {word} had {k} wheels",
    "  {k}%|█  | {k}/40 [00:01<00:19, 1.0it/s]",
    "gpu {k} memory {n} MB",
    "",
]


def random_log(rng):
    """A known curve in a random layout, among other lines."""
    gap, count, per_epoch = rng.choice([1, 10, 250]), rng.randint(12, 60), rng.randint(3, 6)
    steps = [gap * (i + 1) for i in range(count)]
    curve = {s: round(loss(s) * rng.uniform(0.95, 1.05), 4) for s in steps}
    metric = rng.choice(["loss", "val_loss", "train/loss", "objective", "Error"])
    counter, sign = (
        rng.choice(["step", "iter", "Iteration", "updates"]),
        rng.choice([" ", ": ", "="]),
    )
    clock = rng.choice(["{s}", "{s:6d}", "{s}/99999", "{s:,}", "{i}"])
    fields = [counter + sign + clock, metric + sign + rng.choice(["{v}", "{v:.4f}", "{v:.4e}"])]
    fields += [f"lr{sign}{{r}}", *rng.sample([f"time{sign}{{x}}s", f"norm{sign}{{x}}"], 1)]
    fields += [f"epoch{sign}{{e}}"] * (clock == "{i}" or (per_epoch > 3 and rng.random() < 0.5))
    rng.shuffle(fields)
    layout = rng.choice(PREFIXES) + rng.choice([" ", ", ", " | ", "\t", " - "]).join(fields)
    rows = [rng.choice(["", SOURCE.replace("val_loss", "cost"), "steps=9000 lr=0.3 seed=1"])]
    for s, v in curve.items():
        e, i = divmod(s - 1, gap * per_epoch)
        rows.append(
            layout.format(s=s, v=v, e=e + 1, i=i + 1, r=rate(s), x=rng.randint(1, 999) / 100)
        )
        for other in rng.choices(OTHER_LINES, k=rng.choice([0, 0, 1, 3])):
            word = rng.choice(["fold", "knead", "cart", "bake"])
            rows.append(other.format(n=rng.randint(1, 5000), k=rng.randint(1, 9), word=word))
    return "\n".join(rows) + "\n", metric, curve


@pytest.mark.parametrize("seed", range(80))
def test_a_known_curve_is_read_back_from_a_random_layout(read, seed):
    text, metric, curve = random_log(random.Random(seed))
    found = read(text, metric)
    assert points(found) == curve
    assert found.lr.values.tolist() == [*map(rate, curve)]
