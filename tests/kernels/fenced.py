"""Runs every kernel with a page that cannot be touched after each buffer and each room.

A read or write past an end then kills the process. It prints the chain's rooms that kill a child
when they are made one element short.
"""

import ctypes
import json
import mmap
import os

import numpy as np
from numba import types
from numba.extending import intrinsic

from sgdcurves.kernels import memory

SLOT, MOST_ROOMS = 2**20, 32  # bytes for a room and its fence; the first slot holds shortfalls
protect = ctypes.CDLL(None).mprotect
shortfalls = np.zeros(MOST_ROOMS, dtype=np.int64)


def mapped(size, fences):
    raw = np.frombuffer(mmap.mmap(-1, size), dtype=np.uint8)
    for start in fences:
        assert (
            protect(ctypes.c_void_p(raw.ctypes.data + start), ctypes.c_size_t(mmap.PAGESIZE), 0)
            == 0
        )
    return raw


def fenced_zeros(shape, dtype=np.float64):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    end = mmap.PAGESIZE * (2 + size // mmap.PAGESIZE)
    return mapped(end + mmap.PAGESIZE, [0, end])[end - size : end].view(dtype).reshape(shape)


def fenced_room(sizes, unit=1):
    assert 8 * unit * max(sizes) < SLOT - mmap.PAGESIZE
    raw = mapped((len(sizes) + 2) * SLOT, [SLOT * (i + 2) for i in range(len(sizes))])
    raw[: shortfalls.nbytes] = shortfalls.view(np.uint8)
    return raw.view(np.float64)


@intrinsic
def fenced_rooms(typing, start, sizes):
    per_slot = SLOT // (8 if start.dtype == types.float64 else 64)
    result = types.NamedUniTuple(start, len(sizes), sizes.instance_class)

    def emit(context, builder, signature, values):
        whole = context.get_value_type(types.int64)
        short, parts = builder.bitcast(values[0], whole.as_pointer()), []
        for i in range(len(sizes)):
            size = builder.extract_value(values[1], i)
            size = builder.sub(size, builder.load(builder.gep(short, [whole(i)])))
            parts.append(builder.gep(values[0], [builder.sub(whole(per_slot * (i + 2)), size)]))
        return context.make_tuple(builder, result, parts)

    return result(start, sizes), emit


def with_bias(u, t, noise, out, context):
    out[:] = u[0] + context.cluster - t - context.scalars[0] - context.Q[0, 1] - context.M[1, 0]
    context.scalar_out[0] = out[0]


def main():
    memory.aligned_zeros, memory.new_room, memory.rooms = fenced_zeros, fenced_room, fenced_rooms
    import sgdcurves as sg
    from sgdcurves.engines import products
    from sgdcurves.kernels.chain_step import Rooms
    from sgdcurves.questions import simulate

    choose = simulate.choose_engine

    def run(model, sgd, form, until=30):
        simulate.choose_engine = lambda _, *rest: choose(form, *rest)
        sg.simulate(model, sgd, at=[until / 7, until], seeds=8 if form == "chain" else 1, threads=1)

    mixed = sg.SGD(0.3, batch=2, momentum=0.5, weight_decay=0.01, average=True, spherical=True)
    own = sg.Custom(with_bias, 2, 1, 61, scalars=[0], inputs=sg.Mixture([[1], [-1]]))
    twins = sg.Committee(2, 2, 61, 0.1, init=sg.Overlaps(np.ones((2, 2)), np.zeros((2, 2))))
    for form in "chain", "window", "weights":
        for model in own, twins, sg.Softmax(7, 201, label_noise=0.1, criterion="hinge"):
            run(model, mixed, form)
        for classes in 16, 17, 65:
            run(sg.Softmax(classes, 501), sg.SGD(100, average=form != "chain"), form, until=100)
    for classes, dim in (3, 8), (8, 9), (9, 33):
        spectral = sg.Softmax(classes, dim, spectrum=sg.power_spectrum(dim, 1))
        run(spectral, sg.SGD(30, average=True), "weights", until=3000)
        run(spectral, sg.Adam(0.1), "weights")
    for classes, dim in (2, 7), (3, 33), (5, 48):
        run(sg.Softmax(classes, dim, spectrum=np.arange(1, dim + 1)), sg.SGD(1), "weights", 300)
    for classes, dim in (16, 16), (17, 48), (65, 67):  # the first goes on to proposals
        run(sg.Softmax(classes, dim), sg.SGD(3), "weights", until=1e5 if dim == 16 else 300)
    run(sg.Softmax(3, 8), sg.SGD(1), "weights", until=1e4)
    levels = np.repeat([2, 1, 0.5, 0], [3, 23, 24, 5])
    run(sg.Softmax(3, 55, spectrum=levels), sg.SGD(30, average=True), "shells", until=300)
    rows = np.random.default_rng(0).standard_normal((200, 13))
    for sgd in sg.SGD(1), sg.Adam(0.1, batch=3, average=True):
        run(sg.Features(rows, rows[:, :7].argmax(axis=1), bias=True), sgd, "rows")

    products.FEWEST_STUDENTS = products.FEWEST_WEIGHTS = 1
    for sgd in sg.SGD(1), sg.SGD(1, batch=9):
        run(sg.Features(rows, rows[:, :7].argmax(axis=1), bias=True), sgd, "rows")
    run(sg.Softmax(9, 33), sg.SGD(1, batch=9), "weights")

    def dies(room):
        if child := os.fork():
            return os.WIFSIGNALED(os.waitpid(child, 0)[1])
        shortfalls[Rooms._fields.index(room)] = 1
        run(own, mixed, "chain")
        run(sg.Softmax(17, 301), sg.SGD(1), "chain", until=1)
        return os._exit(0)

    print(json.dumps([room for room in Rooms._fields if dies(room)]))


if __name__ == "__main__":
    main()
