"""What training scripts print. Each style is our own imitation of a common one."""

import gzip
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from printed_logs import LOSSES, STEPS, STYLES, printed

import sgdcurves as sg
from sgdcurves.forecast.logs.line_parser import fields_of
from sgdcurves.forecast.logs.shapes import numbers_in

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.* is read as")
BANNER = "=" * 30 + "\nRun of 2031-05-06, 8 GPUs\nlr: 0.1\nmax steps: 3000\nepochs: 3\n"


def points(curve):
    return curve.step.values.tolist(), curve.values.tolist()


@pytest.mark.parametrize("banner", ["", BANNER], ids=["bare", "banner"])
@pytest.mark.parametrize("style", STYLES)
def test_every_style_gives_the_same_curve(read, style, banner):
    assert points(read(banner + printed(style), STYLES[style])) == (STEPS, LOSSES)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.upper().encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),  # as PowerShell redirects
        lambda text: ("Größe\n" + text.replace("\n", "\n\n")).encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace(".", ",").encode(),
        lambda text: ("".join(f"option_{i} {i}\n" for i in range(500)) + text).encode(),
        lambda text: ('{"lr": 0.1}\n' + text).encode(),
        lambda text: ("training for one epoch\n" + text).encode(),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(read, save):
    assert points(read(save(printed("step {s} loss {v}")))) == (STEPS, LOSSES)


@pytest.mark.filterwarnings("error")
def test_colour_codes_are_no_sign_of_another_encoding(read):
    assert points(read(printed("\x1b[32miter={s} | loss={v}"))) == (STEPS, LOSSES)


def test_blocks_join_without_a_seam(read, monkeypatch):
    monkeypatch.setattr("sgdcurves.forecast.logs.printed.BLOCK_CHARACTERS", 50)
    assert points(read(printed("step {s}\nµ\nloss {v}"))) == (STEPS, LOSSES)


@pytest.mark.parametrize(
    "epoch",
    [
        "Epoch {e}/3\n 1/9 [==>....] - ETA: 2s - loss: 9.0\b\b\r9/9 [=======] - 1s - loss: {v}\n",
        "Epoch {e}/3\n1/9 ━━━━ 0s 3ms/step - loss: 9.0\r9/9 ━━━━ 1s 3ms/step - loss: {v}\n",
        "Epoch {e}/3\n9/9 - 1s - loss: {v} - 1s/epoch - 3ms/step\n",
        "Epoch {e}:  11%|█  | 1/9 [00:01, loss=9]\rEpoch {e}: 100%|███| 9/9 [00:09, loss={v}]\n",
    ],
)
def test_of_an_epoch_s_bar_only_the_end_counts(read, epoch):
    text = "".join(epoch.format(e=e, v=1 / e) for e in (1, 2, 4))
    assert points(read(text)) == ([1, 2, 4], [1, 0.5, 0.25])


def test_a_test_after_each_epoch_is_on_the_epoch(read):
    epoch = "Train Epoch: {e} [0/90 (0%)] Loss: 3.0\nTrain Epoch: {e} [45/90 (50%)] Loss: 2.0\n"
    epoch += "Test set: Average loss: 1.0, Accuracy: {n}/200 (50%)\n"
    text = "".join(epoch.format(e=e, n=50 * e) for e in (1, 2, 3))
    assert points(read(text, "accuracy")) == ([1, 2, 3], [0.75, 0.5, 0.25])
    assert points(read(text, "train loss"))[0] == [0, 45, 90, 135, 180, 225]


def test_runs_that_are_named_on_each_line_are_several_curves(read):
    text = printed("run=a step={s} loss={v}") + printed("run=b step={s} loss=9")
    assert points(read(text, "a/loss")) == (STEPS, LOSSES)


def test_the_rate_comes_from_other_lines(read):
    curve = read(printed("iter {s}: loss 9, lr {v}\nstep {s}: val loss {v}"), "val loss")
    assert curve.lr.values.tolist() == LOSSES
    assert "lr" not in read(BANNER + printed("step {s} loss {v}")).coords
    with pytest.warns(UserWarning, match="too few digits"):
        assert "lr" not in read(printed("step {s} lr 0.00 loss {v}")).coords


def test_what_is_doubtful_is_said(read):
    text = printed("step {s} loss {v}")
    with pytest.warns(UserWarning, match="NaN or infinite .* step 3250"):
        assert points(read(text + "step 3250 loss nan\n")) == (STEPS, LOSSES)
    with pytest.warns(UserWarning, match="no line end"):
        read(text.rstrip())
    with pytest.warns(UserWarning, match="Nothing counts the steps"):
        assert points(read(printed("loss: {v}"))) == (list(range(1, 13)), LOSSES)
    assert points(read("step 1k loss 2\nstep 1.5k loss 1\n")) == ([1000, 1500], [2, 1])


def test_the_command_lists_what_it_found_with_counts(command):
    Path("a.log").write_text(printed("step {s} loss {v}") + "step 1 acc 1\nstep 2 acc 2\n")
    done = command("fit", "a.log")
    assert done.status == 2
    assert "'loss' (12 values), 'acc' (2 values)" in done.err


@pytest.mark.parametrize(
    "pattern",
    [
        r"<(?P<step>\d+)> (?P<loss>\S+) nats",
        r"<(\d+)> (\S+) nats",
        r"<(?P<step>\d+)> (?P<value>\S+) (?P<name>\w+)",
    ],
)
def test_a_pattern_reads_the_rest(read, pattern):
    metric = "nats" if "name" in pattern else "loss"
    assert points(read(printed("<{s}> {v} nats"), metric, pattern=pattern)) == (STEPS, LOSSES)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (None, "give --pattern"),
        ("(", "not a regular expression"),
        ("nats", "must name its groups"),
        (r"bits (\d+)", "finds no number"),
        (r"> (\S+)", "line 13 .* 'oops'"),
    ],
)
def test_a_bad_pattern_is_refused(read, pattern, message):
    with pytest.raises(sg.InputError, match=message):
        read(printed("<{s}> {v} nats") + "<3250> oops\n", pattern=pattern)


def test_a_log_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("sgdcurves.forecast.logs.printed.MOST_NUMBERS", 5)
    with pytest.raises(sg.InputError, match="past the limit"):
        read(printed("step {s} loss {v}"))


PIECES = st.sampled_from(
    [*" \n:=,|[]()/.-%'\tµ█", "loss", "val", "step", "epoch", "top5", "nan", "e-", "tensor(", "k"]
) | st.integers(0, 5000).map(str)


@given(st.lists(st.sampled_from(sorted(STYLES)), min_size=1, max_size=3))
def test_shapes_give_what_parsing_every_line_gives(styles):
    text, keys = "".join(map(printed, styles)), {}
    found, _ = numbers_in(text, lambda key: keys.setdefault(key, len(keys)), len)
    quick = [
        ([*keys][code], line, cell.decode().rstrip("\0\n"))
        for code, line, cell in zip(*found, strict=True)
    ]
    slow = [
        ((field.kind, field.name), number, line[field.start : field.end])
        for number, line in enumerate(text.split("\n"))
        for field in fields_of(line)
    ]
    assert quick == slow


@given(
    st.sampled_from(sorted(STYLES)), st.lists(st.tuples(st.integers(0, 400), PIECES), max_size=30)
)
def test_any_text_is_read_or_refused(tmp_path_factory, style, edits):
    text = printed(style)
    for place, piece in edits:
        text = text[:place] + piece + text[place + 1 :]
    path = tmp_path_factory.mktemp("log") / "a.log"
    path.write_text(text, "utf-8")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            curve = sg.read_log(path, STYLES[style])
    except sg.InputError:
        assert edits
        return
    assert np.isfinite(curve).all()
    assert (np.diff(curve.step) > 0).all()


@pytest.mark.parametrize("settings", ["", "config: steps=400 warmup=20 lr=3e-3\n", "steps: 400\n"])
def test_settings_are_no_record_and_the_rate_keeps_its_own_counter(tmp_path, settings):
    lines = [
        f"it {n}/400 | loss {9 / n:.4f} | lr {n * 1e-5:.2e}\n"
        + f"  >> eval @ {n}: loss={8 / n:.4f}\n" * (n % 20 == 0)
        for n in range(5, 201, 5)
    ]
    (tmp_path / "train.log").write_text(settings + "".join(lines))
    with warnings.catch_warnings(action="error"):
        curve = sg.read_log(tmp_path / "train.log", "eval_loss")
    assert curve.step.values.tolist() == [*range(20, 201, 20)]
    np.testing.assert_allclose(curve.lr, 1e-5 * curve.step)
