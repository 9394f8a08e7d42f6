"""Ops that reshape, cut, join, gather and scatter."""

from functools import partial

import numpy as np
import tensorflow as tf
from differential import random

from ops.table import FLOATS, Case, Variable, each, gradient, ints, raw

BLOCK = random(4, 5, 7)
ROWS = random(6, 9)

SHAPES = [
    Case(
        each(
            tf.shape, tf.zeros_like, lambda x: tf.shape_n([x, x[0]]), lambda x: raw.Shape(input=x)
        ),
        BLOCK,
    ),
    Case(
        each(lambda x: raw.Size(input=x), lambda x: raw.Rank(input=x), lambda x: raw.OnesLike(x=x)),
        BLOCK,
        avoids=lambda x: x.dtype in ("uint32", "uint64"),  # In a graph, stock's ones are zeros.
    ),
    Case(
        lambda x: (raw.ZerosLike(x=x), raw.Empty(shape=tf.shape(x), dtype=x.dtype, init=True)), ROWS
    ),
    Case(tf.reshape, BLOCK, ints(-1, 10), bad={1: [[-1, 3], [-1, -1], [-2, -70]]}, fixed=True),
    Case(lambda x: tf.squeeze(x[:, None, :1], [1, 2]) + tf.expand_dims(x, -1)[:, 0], ROWS),
    *(
        Case(
            each(tf.transpose, partial(tf.transpose, perm=[1, 0, 2])), random(9, 2, 17, dtype=dtype)
        )
        for dtype in ("float32", "int64", "uint8", "bool")
    ),
    Case(lambda x: raw.ConjugateTranspose(x=x, perm=[1, 0]), ROWS),
    Case(tf.math.invert_permutation, ints(2, 0, 3, 1), bad={0: [[0, 0, 1, 2], [0, 1, 2, 4]]}),
    Case(tf.broadcast_to, random(1, 3), ints(2, 4, 3), bad={1: [[2, 4, 2]]}, fixed=True),
    Case(tf.broadcast_dynamic_shape, ints(1, 3), ints(4, 2, 1), bad={1: [[4, 2, 2]]}, fixed=True),
    Case(tf.fill, ints(2, 7), np.float32(3), bad={0: [[-1, 2]]}, fixed=True),
    Case(
        each(gradient(partial(tf.tile, multiples=[2, 3])), partial(tf.tile, multiples=[1, 0])), ROWS
    ),
    Case(gradient(partial(tf.repeat, repeats=2, axis=1)), random(2, 3, 2, 2, 3)),
    Case(tf.range, *ints(9, -30, -4), bad={2: [0, 1]}),
    *(
        Case(tf.range, *np.array([-0.3, 40, 0.1], dtype), bad={2: [0, -1]}, tolerance=0)
        for dtype in FLOATS
    ),
    Case(lambda x: tf.linspace(x, 2.0, 7), np.float32(-1)),
    Case(
        each(
            tf.stop_gradient,
            lambda x: tf.identity_n([x, -x]),
            lambda x: raw.Snapshot(input=x),
            lambda x: raw.DeepCopy(x=x),
        ),
        ROWS,
    ),
    Case(
        each(
            lambda x: raw.PreventGradient(input=x),
            lambda x: raw.GuaranteeConst(input=x),
            lambda x: raw.PlaceholderWithDefault(input=x, shape=None),
        ),
        ROWS,
    ),
    Case(
        partial(tf.debugging.check_numerics, message="x"),
        random(2),
        bad={0: [[0, np.inf], [np.nan, 0]]},
    ),
    Case(lambda x: raw.CheckNumericsV2(tensor=x, message="x"), random(1), bad={0: [[-np.inf]]}),
    Case(lambda x: (tf.debugging.Assert(x > 0, ["not positive", x]), x), np.int32(1), bad={0: [0]}),
]

SLICES = [
    *(
        Case(gradient(lambda x, key=key: x[key]), BLOCK)
        for key in (np.s_[1:, ::-2, 3], np.s_[..., None, -9:9:3], np.s_[-1, 3:1], np.s_[5:0:-1])
    ),
    Case(lambda x, a, b, c: x[a:b:c, a], ROWS, *ints(-2, -9, -2), bad={1: [9, -10], 3: [0]}),
    Case(
        gradient(tf.slice),
        BLOCK,
        ints(1, 0, 2),
        ints(2, -1, 3),
        bad={1: [[3, 0, 0], [-1, 0, 0]]},
        fixed=True,
    ),
    Case(gradient(lambda *x: tf.concat(x, 1)), ROWS, random(6, 0), random(6, 2)),
    Case(gradient(lambda *x: raw.Concat(concat_dim=0, values=x)), ROWS, random(1, 9)),
    Case(gradient(lambda x: tf.stack(tf.unstack(x, axis=1)[::-1], axis=-1)), BLOCK),
    Case(
        each(
            partial(tf.split, num_or_size_splits=3),
            partial(tf.split, num_or_size_splits=[2, -1, 0], axis=1),
        ),
        ROWS,
    ),
    Case(
        lambda x, sizes: tf.split(x, sizes, num=2),
        ROWS,
        ints(1, 5),
        bad={1: [[1, 4], [-1, -1], [7, -1], [-2, 8]]},
    ),
    Case(
        each(partial(tf.reverse, axis=[0, -1]), partial(tf.roll, shift=[-6, 9], axis=[0, 2])), BLOCK
    ),
    *(Case(partial(tf.roll, axis=0), rows, np.int32(2)) for rows in (ROWS, random(0, 2))),
    Case(gradient(tf.pad), ROWS, ints([1, 0], [2, 3]), bad={1: [[[0, 0], [-1, 0]]]}, fixed=True),
    Case(
        partial(tf.pad, paddings=[[0, 2], [1, 1]], constant_values=7), random(3, 7, dtype="uint8")
    ),
    *(
        Case(gradient(partial(tf.pad, paddings=[[1, 3], [0, 0], [6, 0]], mode=mode)), BLOCK)
        for mode in ("REFLECT", "SYMMETRIC")
    ),
    Case(
        partial(tf.pad, mode="REFLECT"),
        ROWS,
        ints([5, 0], [0, 2]),
        bad={1: [[[6, 0], [0, 0]]]},
        fixed=True,
    ),
    Case(
        lambda x, value: raw.TensorStridedSliceUpdate(
            input=x, begin=[1], end=[5], strides=[2], value=value
        ),
        ROWS,
        random(2, 9),
    ),
    Case(
        partial(tf.reverse_sequence, seq_axis=2),
        BLOCK,
        ints(0, 7, 3, 1),
        bad={1: [[8, 0, 0, 0], [-1, 0, 0, 0]]},
    ),
    Case(
        each(
            partial(tf.nn.space_to_depth, block_size=2), partial(tf.nn.depth_to_space, block_size=2)
        ),
        random(2, 4, 6, 12),
    ),
]

GATHERS = [
    *(
        Case(
            gradient(partial(tf.gather, axis=axis)),
            BLOCK,
            ints([3, 0], [3, 1]),
            bad={1: [[[0, 7], [0, 0]], [[-1, 0], [0, 0]]]},
        )
        for axis in (0, 2)
    ),
    Case(partial(tf.gather, batch_dims=1, axis=2), BLOCK, ints([6], [0], [3], [3], dtype="int64")),
    Case(
        lambda x, i: raw.Gather(params=x, indices=i),
        random(5, dtype="bool"),
        np.int32(4),
        bad={1: [5]},
    ),
    Case(tf.gather, ROWS, ints()),
    Case(gradient(tf.gather_nd), BLOCK, ints([3, 4], [0, 0], [3, 4]), bad={1: [[[0, 5]] * 3]}),
    Case(tf.gather_nd, BLOCK, ints(1, 2, 3), fixed=True),
    Case(each(tf.gather, tf.gather_nd), Variable(ROWS), ints([5], [0]), bad={1: [[[6], [0]]]}),
    *(
        Case(
            each(
                partial(tf.one_hot, depth=7),
                partial(tf.one_hot, depth=3, axis=0, on_value=2, off_value=-1),
            ),
            random(3, 5, dtype=dtype),
        )
        for dtype in ("int32", "int64", "uint8")
    ),
]

_TENSOR_SCATTERS = (
    tf.tensor_scatter_nd_update,
    tf.tensor_scatter_nd_add,
    tf.tensor_scatter_nd_sub,
    tf.tensor_scatter_nd_max,
    tf.tensor_scatter_nd_min,
)


def scatter_rows(kind):
    return lambda v, i, rows: getattr(v, f"scatter_{kind}")(tf.IndexedSlices(rows, i))


def scatter_nd(kind):
    return lambda v, i, updates: getattr(v, f"scatter_nd_{kind}")(i, updates)


SCATTERS = [
    Case(
        each(*_TENSOR_SCATTERS),
        ROWS,
        ints([5], [0], [5]),
        random(3, 9),
        bad={1: [[[6], [0], [0]], [[0], [0], [-1]]]},
    ),
    Case(
        each(*_TENSOR_SCATTERS),
        random(6, 9, dtype="int64"),
        ints([5, 8], [0, 1]),
        ints(4, -4, dtype="int64"),
    ),
    Case(each(*_TENSOR_SCATTERS), np.float32([1, np.nan]), ints([0], [1]), np.float32([np.nan, 1])),
    Case(scatter_rows("div"), Variable(random(3)), ints(1), random(1), bad={2: [[0]]}),
    Case(partial(tf.scatter_nd, shape=[7]), ints([5], [2], [5]), random(3)),
    Case(
        gradient(partial(tf.scatter_nd, shape=[4, 7])),
        ints([3], [3]),
        random(2, 7),
        bad={0: [[[4], [0]]]},
    ),
    *(
        Case(scatter_rows(kind), Variable(ROWS), ints(4, 1, 4), random(3, 9), bad={1: [[0, 1, 6]]})
        for kind in ("add", "sub", "mul", "div", "max", "min", "update")
    ),
    *(
        Case(scatter_nd(kind), Variable(ROWS), ints([4, 1], [0, 8]), random(2))
        for kind in ("add", "sub", "max", "min", "update")
    ),
    Case(
        lambda i, j, a, b: tf.dynamic_stitch([i, j], [a, b]),
        ints(2, 0),
        ints(1, 2, 3),
        random(2, 7),
        random(3, 7),
        bad={0: [[-1, 0]]},
    ),
    Case(lambda i, a: raw.ParallelDynamicStitch(indices=[i], data=[a]), ints(1, 0), random(2)),
]


def pieces(rows, lengths):
    array = tf.TensorArray(rows.dtype, size=3, infer_shape=False).split(rows, lengths)
    return array.write(0, array.read(2) * 2).concat(), array.read(1)


LIST_PIECES = [
    Case(pieces, ROWS, ints(1, 0, 5, dtype="int64"), bad={1: [[1, 1, 5], [-1, 2, 5]]}),
    Case(gradient(lambda x: tf.TensorArray(x.dtype, size=4).unstack(x).concat()), BLOCK),
]


def patches(padding, rate):
    return partial(
        tf.image.extract_patches,
        sizes=[1, 2, 3, 1],
        strides=[1, 2, 1, 1],
        rates=[1, 1, rate, 1],
        padding=padding,
    )


PATCHES = [
    Case(each(patches("VALID", 2), patches("SAME", 1), patches("SAME", 2)), random(2, 5, 7, 3)),
]
