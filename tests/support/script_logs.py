"""Whole logs in the manner of well-known training scripts. Each is our own imitation.

A run has 12 epochs of 100 steps, and is evaluated after each.
"""

import math
from typing import NamedTuple


def loss(step):
    return round(1 + 8 / (step + 1) ** 0.4, 4)


def held_out(step):
    return round(loss(step) + 0.3, 4)


def rate(step):
    return float(f"{5e-4 * (1 + math.cos(step / 400)):.3e}")


class Script(NamedTuple):
    """What is printed first, at each twentieth step and after each epoch; and the curves in it.

    In the texts, s is the step, i the step within the epoch, e the epoch from 1 and z from 0, n the
    next epoch, v the loss, w the held-out loss, x another number and r the rate. A curve is
    of v or w, on "steps" or on "epochs".
    """

    head: str
    each: str
    end: str
    curves: dict[str, str]

    def text(self):
        parts = [self.head]
        for s in range(20, 1201, 20):
            e, i = (s - 1) // 100 + 1, (s - 1) % 100 + 1
            values = {"v": loss(s), "w": held_out(s), "x": round(3 + math.sin(s), 4), "r": rate(s)}
            own = self.each + self.end * (i == 100)
            parts.append(own.format(s=s, e=e, z=e - 1, i=i, n=e + 1, **values))
        return "".join(parts)

    def points(self, metric):
        kind, unit = self.curves[metric].split(" on ")
        gap = 20 if self.curves[metric] == "v on steps" else 100
        value = loss if kind == "v" else held_out
        return {s / (100 if unit == "epochs" else 1): value(s) for s in range(gap, 1201, gap)}


SOURCE = """\
import torch
val_loss_every = 125
opt1 = torch.optim.Adam(head, lr=0.008, betas=(0.8, 0.95))
opt2 = Muon(matrices, lr=0.05, momentum=0.95)
val_loss = 0
print(f"step:{step}/{steps} val_loss:{val_loss:.4f} train_time:{ms:.0f}ms")
| 0 N/A 4321 C python 3412MiB |
"""

SCRIPTS = {
    "nanoGPT": Script(
        "learning_rate = 1e-3\nmax_iters = 5000\nlr_decay_iters = 5000\nmin_lr = 1e-4\n"
        "tokens per iteration will be: 16,384\nnumber of parameters: 10.65M\n",
        "iter {s}: loss {v}, time 31.20ms, mfu 12.01%\n",
        "step {s}: train loss {x}, val loss {w}\nsaving checkpoint to out\n",
        {"loss": "v on steps", "val loss": "w on steps"},
    ),
    "a speed run": Script(
        SOURCE,
        "step:{s}/1200 train_time:{s}1ms step_avg:{x}ms\n",
        "step:{s}/1200 val_loss:{w} train_time:{s}1ms step_avg:{x}ms\n",
        {"val_loss": "w on steps"},
    ),
    "timm": Script(
        "Scheduled epochs: 12. LR stepped per epoch.\n",
        "Train: {z} [{i:4d}/100 ({i:3d}%)]  Loss: {v} ({x})  Time: 0.3s,  850.1/s  (0.3s,  849.0/s)"
        "  LR: {r:.3e}  Data: 0.01 (0.02)\n",
        "Test: [   0/48]  Time: 1.1 (1.1)  Loss:  {x} ({x})  Acc@1: 70.1 (70.1)\n"
        "Test: [  48/48]  Time: 0.1 (0.2)  Loss:  {v} ({w})  Acc@1: 60.1 (65.1)\n"
        "Test (EMA): [   0/48]  Time: 1.1 (1.1)  Loss:  {x} ({x})  Acc@1: 70.1 (70.1)\n"
        "Test (EMA): [  48/48]  Time: 0.1 (0.2)  Loss:  {v} ({x})  Acc@1: 60.1 (65.1)\n"
        "Current checkpoints:\n ('./out/checkpoint-{z}.pth.tar', {x})\n",
        {"Train Loss": "v on steps", "Test Loss": "w on epochs"},
    ),
    "torchvision": Script(
        "Namespace(batch_size=32, epochs=12, lr=0.1, lr_step_size=30, print_freq=20)\n",
        "Epoch: [{z}]  [{i:3d}/100]  eta: 0:01:02  lr: {r}  img/s: 812.3  loss: {v} ({x})\n",
        "Epoch: [{z}] Total time: 0:01:10\nTest:   [ 0/50]  eta: 0:00:09  loss: {x} ({x})\n"
        "Test:   [40/50]  eta: 0:00:01  loss: {x} ({w})\nTest:  Total time: 0:00:10\n",
        {"loss": "v on steps", "Test loss": "w on epochs"},
    ),
    "fairseq": Script(
        "2031-01-02 10:00:00 | INFO | cli.train | {'max_update': 5000, 'lr': [0.0005]}\n",
        "2031-01-02 10:00:{e:02d} | INFO | train_inner | epoch {e:03d}: {i:5d} / 100 loss={v}, "
        "ppl=9.1, wps=1200.5, num_updates={s}, lr={r}, gnorm=0.9, wall={s}\n",
        "2031-01-02 10:00:{e:02d} | INFO | valid | epoch {e:03d} | valid on 'valid' subset | "
        "loss {w} | ppl 9.9 | num_updates {s} | best_loss {w}\n"
        "2031-01-02 10:00:{e:02d} | INFO | train | epoch {e:03d} | loss {x} | ppl 9.2 | "
        "num_updates {s} | lr {r}\n",
        {"loss": "v on steps", "valid loss": "w on epochs"},
    ),
    "Megatron": Script(
        "  lr .............. 0.001\n  train_iters ..... 1200\n  min_lr .......... 1e-05\n",
        " [2031-01-02 10:00:00] iteration {s:8d}/    1200 | consumed samples: {s}00 | elapsed time "
        "per iteration (ms): 812.1 | learning rate: {r:.3E} | lm loss: {v:.6E} | loss scale: 1.0 | "
        "number of nan iterations:   0 |\n",
        "-----\n validation loss at iteration {s} | lm loss value: {w:.6E} | lm loss PPL: 9.1E+00 |"
        "\n-----\nsaving checkpoint at iteration {s:7d} to /ckpt\n",
        {"lm loss": "v on steps", "lm loss value": "w on steps"},
    ),
    "Keras": Script(
        "Total params: 1,234\nEpoch 1/12\n",
        "\r{i:3d}/100 ━━━━━━━━━━ 1s 9ms/step - loss: {x}",
        "\r100/100 ━━━━━━━━━━ 2s 9ms/step - loss: {v} - val_loss: {w} - learning_rate: {r:.4e}\n"
        "Epoch {e}: val_loss improved from {x} to {w}, saving model to a.keras\nEpoch {n}/12\n",
        {"loss": "v on epochs", "val_loss": "w on epochs"},
    ),
    "Lightning": Script(
        "GPU available: True (cuda), used: True\n1.2 M     Trainable params\n",
        "\rEpoch {z}: {i:3d}%|███  | {i}/100 [00:01<00:02, 50.1it/s, v_num=3, train_loss={x}]",
        "\rValidation DataLoader 0:  50%|██  | 5/10 [00:00<00:00, 90.1it/s]"
        "\rEpoch {z}: 100%|█████| 100/100 [00:02<00:00, 48.1it/s, v_num=3, train_loss={v}, "
        "val_loss={w}]",
        {"train_loss": "v on epochs"},
    ),
    "Trainer": Script(
        "Map: 100%|███| 500/500 [00:01<00:00, 400.1 examples/s]\n  Num Epochs = 1\n",
        "\r  5%|▌  | {s}/90000 [00:10<40:00, 2.10it/s]\r          \r{{'loss': {v}, "
        "'grad_norm': {x}, 'learning_rate': {r}, 'epoch': 0.{z:02d}}}\n"
        "\r  5%|▌  | {s}/90000 [00:10<40:00, 2.10it/s]",
        "\n\r  0%|  | 0/7 [00:00<?, ?it/s]\x1b[A\n\r100%|██| 7/7 [00:01<00:00, 6.1it/s]\x1b[A"
        "\r{{'eval_loss': {w}, 'eval_runtime': 1.2, 'epoch': 0.{z:02d}}}\n",
        {"loss": "v on steps", "eval_loss": "w on steps"},
    ),
    "mmengine": Script(
        "optim_wrapper = dict(optimizer=dict(lr=0.02, momentum=0.9, type='SGD'))\n",
        "01/02 10:00:00 - mmengine - INFO - Epoch(train) [{e}][{i:3d}/100]  base_lr: {r:.4e} "
        "lr: {r:.4e}  eta: 0:10:00  time: 0.21  memory: 3411  loss: {v}\n",
        "01/02 10:00:00 - mmengine - INFO - Saving checkpoint at {e} epochs\n"
        "01/02 10:00:00 - mmengine - INFO - Epoch(val) [{e}][10/25]    eta: 0:00:01  time: 0.1\n"
        "01/02 10:00:00 - mmengine - INFO - Epoch(val) [{e}][25/25]    error: {w}  time: 0.1\n",
        {"train loss": "v on steps", "val error": "w on epochs"},
    ),
    "Caffe": Script(
        "base_lr: 0.01\nmax_iter: 1200\n",
        "I0102 10:00:00.1 77 solver.cpp:218] Iteration {s} (9.1 iter/s, 2.1s/20 iters), loss = {v}"
        "\nI0102 10:00:00.1 77 sgd_solver.cpp:105] Iteration {s}, lr = {r}\n",
        "I0102 10:00:00.1 77 solver.cpp:330] Iteration {s}, Testing net (#0)\n"
        "I0102 10:00:00.1 77 solver.cpp:397]     Test net output #1: loss = {w} (* 1 = {w} loss)\n",
        {"loss": "v on steps", "Test loss": "w on steps"},
    ),
    "two ranks that agree": Script(
        "",
        "[rank0] epoch {e} step {i}/100 loss {v} lr {r}\n"
        "[rank1] epoch {e} step {i}/100 loss {v} lr {r}\n",
        "",
        {"loss": "v on steps"},
    ),
    "samples of text": Script(
        "",
        "step {s} | loss {v} | lr {r}\n",
        "val loss {w}\nSample: how to bake\nStep 1: mix 3 eggs\nStep 2: wait\nStep 3: bake\n",
        {"loss": "v on steps", "val loss": "w on steps"},
    ),
    "a process number": Script(
        "",
        "[4242] Train: [{z}/12][{i}/100] lr {r} loss {v}\n",
        "[4242] Test: [19/20] time 0.1\n[4242] * error {w}\n",
        {"Train loss": "v on steps", "error": "w on epochs"},
    ),
    "a bar alone": Script(
        "",
        "\r 10%|█  | {s}/1200 [00:10<01:00, 9.1it/s]\nloss: {v}\n",
        "",
        {"loss": "v on steps"},
    ),
}
