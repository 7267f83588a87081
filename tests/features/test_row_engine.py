import numpy as np
from row_reference import blobs, plain_sgd

import sgdcurves as sg
from sgdcurves.kernels.memory import aligned_zeros
from sgdcurves.kernels.rates import rate_of
from sgdcurves.kernels.rows import scratch_size, train_on_rows
from sgdcurves.schedules import pieces


def test_the_kernel_is_the_plain_loop():
    schedule = sg.schedules.power(2, 3, 0.5)
    learner = sg.Features(*blobs(columns=37, classes=5))._learner(sg.SGD(schedule), skip=False)
    (rows, labels), weights = learner.train, learner.start(0)
    order = np.random.default_rng(0).integers(len(rows), size=500)
    expected = plain_sgd(weights, rows[order], labels[order], schedule, 37)
    rate, scratch = rate_of(pieces(schedule)[0], 37), aligned_zeros(scratch_size(*weights.shape))
    clocks, halt = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=bool)
    train_on_rows(weights, rows, labels, order, learner.rule(), rate, clocks, scratch, halt)
    np.testing.assert_allclose(weights, expected, atol=1e-9, rtol=0)
