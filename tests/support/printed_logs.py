"""What training scripts print. Each style is our own imitation of a common one."""

STEPS = list(range(250, 3001, 250))  # three epochs of 1,000


LOSSES = [round(40 / step**0.5, 4) for step in STEPS]


# s is the step, e the epoch from 1 and z from 0, i the step within it, and v the loss.
STYLES = {
    "step {s} loss {v}": "loss",
    "step: {s}, Loss = {v}.": "loss",
    "step={s} train/loss={v} lr=3.0e-04": "loss",
    "step{s} loss:{v}": "loss",
    "{s} train {v}": "train",
    "{s};train;{v}": "train",
    "step,{s},loss,{v}": "loss",
    "{s}\ttrain_loss\t{v}": "train_loss",
    "[{s}]\tvalid-logloss:{v}\tvalid-auc:0.5": "valid-logloss",
    "Iter {s:,}/3,000 ... objective {v}": "objective",
    "iter {s:08d} | lm loss: {v:.6E} | loss scale: 1.0 |": "lm loss",
    "step {s:5d}/3000 | loss {v} (+nanz)| norm 0.31 | 12.5 ms | 100 tok/s": "loss",
    "Average loss at step {s}: {v}": "loss",
    "After {s} steps, the loss is {v}": "loss",
    " validation loss at iteration {s} | lm loss value: {v} | lm loss PPL: 9.5 |": "lm loss value",
    "I0506 10:11:12.131415 77 solver.cc:9] Iteration {s}, loss = {v}": "loss",
    "2031-05-06 10:11:12,131 - run.py:88 - INFO - Step {s} - Loss: {v}": "loss",
    "[2031-05-06T10:11:12.5Z] [rank0]: global step {s}: loss={v}, eta: 0:01:02": "loss",
    "\x1b[32mstep: {s:4d}\x1b[0m  \x1b[1;33mloss: {v}\x1b[0m  mfu: 31.2%": "loss",
    "{{'step': {s}, 'loss': tensor({v}, device='cuda:0'), 'n': 4}}": "loss",
    "{{'loss': '{v}', 'step': np.int64({s})}}": "loss",
    "{{'step': {s}, 'train': {{'loss': 9.0}}, 'val': {{'loss': {v}}}}}": "val loss",
    'INFO:main:metrics {{"loss": {v}, "global_step": {s}}}': "loss",
    "step {s}: train loss 9.0, acc 0.1; val loss 8.0, error {v}": "val error",
    "step {s} mAP50 7 mAP50-95 9 top1 5 loss_2 3 loss_10 {v}": "loss_10",
    "шаг step {s} — потери: {v} ✓": "потери",
    "step {s} loss 9.0\nsaving to ckpt-{s}.pt\nValidation loss: {v}": "validation loss",
    "Iteration {s}, loss = 9.5\n    Test net output #1: loss = {v} (* 1 = {v} loss)": "test loss",
    "-------\n| loss   | {v} |\n| step   | {s} |\n-------": "loss",
    "updates_done {s} | loss {v}": "loss",
    "iter {s} step {e}: loss {v}": "loss",
    "Epoch [{e}/3], Step [{i}/1000], Loss: {v}": "loss",
    "Epoch: [{z}][{i:4d}/1000]\tTime  0.1 ( 0.2)\tLoss {v} (9.0)\tAcc@1  5.0": "loss",
    "Train: {z} [{i:4d}/1000 ( 25%)]  Loss: {v} (9.0)  LR: 1.0e-03": "loss",
    "05/06 10:11:12 - kit - INFO - Epoch(train) [{e}][{i:4d}/1000]  memory: 77  loss: {v}": "loss",
    "| epoch {e:3d} | {i:5d}/ 1000 batches | lr 5.00 | ms/batch 31.5 | loss {v}": "loss",
    "[{e}, {i:5d}] loss: {v}": "loss",
    "[{e}/3][{i}/1000] Loss_D: {v} Loss_G: 3.0": "loss_d",
    "Epoch {e}\nloss: {v}  [{i:5d}/ 1000]": "loss",
    "\r  5%|▌   | 1/20 [00:01<00:19, 1.0it/s, loss=9]\rstep {s} loss {v}": "loss",
    "\r 25%|██▌ | 1/4 [00:01<00:19, 1.0it/s]{{'loss': {v}, 'step': {s}}}": "loss",
    "\rSteps: 25%|██▌ | {s}/3000 [00:01<00:19, 1.0it/s, loss={v}, lr=1e-4]": "loss",
}


def printed(style):
    return "".join(
        style.format(s=s, v=v, e=(s - 1) // 1000 + 1, z=(s - 1) // 1000, i=(s - 1) % 1000 + 1)
        + "\n"
        for s, v in zip(STEPS, LOSSES, strict=True)
    )
