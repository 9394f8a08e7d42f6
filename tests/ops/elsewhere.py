"""One case for each op that has a test file of its own: windows, random draws and control flow."""

from functools import partial

import numpy as np
import tensorflow as tf
from differential import random

from ops.table import Case, each, gradient, ints, positive, raw

IMAGE = random(2, 6, 5, 3)
VOLUME = random(2, 4, 6, 5, 3)
SEED = ints(3, 4)
_WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}


def normalize(op):
    return gradient(lambda x, scale: op(x=x, scale=scale, offset=scale, mean=[], variance=[])[0])


def has_no_filters(_, filters):
    """Stock's gradient for the input is then unwritten memory."""
    return not filters.size


WINDOWS = [
    Case(
        gradient(partial(tf.nn.conv2d, strides=1, padding="SAME")),
        IMAGE,
        random(2, 2, 3, 2),
        fixed=True,
        tame=True,
        avoids=has_no_filters,
    ),
    Case(
        gradient(
            partial(tf.nn.depthwise_conv2d, strides=[1] * 4, padding="SAME", dilations=[2, 2])
        ),
        IMAGE,
        random(2, 2, 3, 1),
        fixed=True,
        tame=True,
    ),
    Case(
        each(
            *(
                gradient(lambda x, op=op: op(x, **_WINDOW))
                for op in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            )
        ),
        IMAGE,
    ),
    Case(
        gradient(partial(tf.nn.conv3d, strides=[1, 2, 1, 1, 1], padding="SAME")),
        VOLUME,
        random(3, 2, 2, 3, 2) / 4,
        fixed=True,
        tame=True,
    ),
    Case(gradient(partial(tf.nn.avg_pool3d, ksize=2, strides=[1, 2, 1], padding="SAME")), VOLUME),
    Case(gradient(lambda x: raw.MaxPoolV2(input=x, **_WINDOW)), IMAGE),
    Case(
        each(*map(normalize, (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3))),
        IMAGE,
        random(3),
        fixed=True,
    ),
]


def seeded_draws(x):
    seeds = {"seed": 1, "seed2": 2}
    return (
        *(
            op(shape=[7], dtype=x.dtype, **seeds)
            for op in (raw.RandomUniform, raw.RandomStandardNormal, raw.TruncatedNormal)
        ),
        raw.RandomUniformInt(shape=[7], minval=-3, maxval=9, **seeds),
        raw.RandomShuffle(value=x, **seeds),
        raw.Multinomial(logits=x, num_samples=3, **seeds),
        raw.RandomGamma(shape=[2], alpha=x, **seeds),
        raw.RandomPoissonV2(shape=[2], rate=x, **seeds),
    )


def stateless_draws(seed, x):
    key, counter, _ = raw.StatelessRandomGetKeyCounterAlg(seed=seed)
    keyed = {"shape": [7], "key": key, "counter": counter, "alg": raw.StatelessRandomGetAlg()}
    first = (raw.StatelessRandomUniform, raw.StatelessRandomNormal, raw.StatelessTruncatedNormal)
    second = (
        tf.random.stateless_uniform,
        tf.random.stateless_normal,
        tf.random.stateless_truncated_normal,
    )
    return (
        *(op(shape=[7], seed=seed) for op in (*first, *second)),
        raw.StatelessRandomUniformInt(shape=[7], seed=seed, minval=0, maxval=9),
        raw.StatelessRandomUniformIntV2(minval=0, maxval=9, **keyed),
        raw.StatelessRandomUniformFullInt(shape=[7], seed=seed),
        raw.StatelessRandomUniformFullIntV2(**keyed),
        raw.StatelessRandomGammaV2(shape=[2, 3], seed=seed, alpha=x[0]),
        tf.random.stateless_gamma([2, 3], seed, x[0]),
        tf.random.stateless_poisson([2, 3], seed, x[0]),
        tf.random.stateless_binomial([2, 3], seed, tf.round(x[0] * 4), 0.3),
        tf.random.stateless_categorical(x, 3, seed),
        tf.random.experimental.stateless_shuffle(x, seed),
    )


def sampled_losses(x, labels):
    even = tf.random.uniform_candidate_sampler(labels, 2, 3, False, 4, seed=1)
    return (
        tf.nn.sampled_softmax_loss(x, x[:, 0], labels, x, 3, 4, 2, seed=2),
        tf.nn.nce_loss(x, x[:, 0], labels, x, 3, 4, 2, sampled_values=even),
    )


_GENERATOR = tf.random.Generator.from_seed(1)

DRAWS = [
    Case(seeded_draws, positive(4, 3), fixed=True, fuzzed=False),
    Case(sampled_losses, random(4, 3), np.arange(8).reshape(4, 2) % 3, fixed=True, fuzzed=False),
    Case(stateless_draws, SEED, positive(4, 3), fixed=True),
    Case(lambda x: x + _GENERATOR.normal([7]), random(7), fuzzed=False),
]


def branching(x, number):
    chosen = tf.cond(number > 0, lambda: tf.sin(x) * x, lambda: tf.cos(x) * x)
    return tf.switch_case(number, [lambda: chosen, lambda: chosen * chosen])


def asserting(x, number):
    def checked():
        tf.debugging.assert_less(number, 5)
        return x + 1

    chosen = tf.switch_case(number, [checked, lambda: tf.cond(number > 0, checked, lambda: x)])
    return tf.while_loop(
        lambda y: y[0] < 9, lambda y: [y + tf.abs(checked()) + 1], [chosen]
    ), tf.function(checked)()


def listing(x):
    kinds = {"element_dtype": x.dtype, "element_shape": [3]}
    rows = raw.TensorListScatter(tensor=x, indices=[1, 0], element_shape=[3])
    rows = raw.TensorListResize(input_handle=rows, size=4)
    rows = raw.TensorListScatterIntoExistingList(input_handle=rows, tensor=x, indices=[3, 2])
    other = raw.TensorListScatterV2(tensor=x, indices=[2, 0], element_shape=[3], num_elements=3)
    return (
        raw.TensorListGather(input_handle=rows, indices=[3, 0], **kinds),
        raw.TensorListLength(input_handle=other),
        raw.TensorListElementShape(input_handle=other, shape_type=tf.int32),
        tf.experimental.Optional.from_value(x).has_value(),
        tf.experimental.Optional.empty(tf.TensorSpec([])).has_value(),
    )


CONTROL_FLOW = [
    Case(gradient(branching), random(7), np.int32(1)),
    Case(asserting, random(7), np.int32(1), bad={1: [5]}),
    Case(gradient(partial(tf.scan, lambda total, row: tf.sin(total) * row)), random(3, 7)),
    Case(tf.function(listing), random(2, 3), fixed=True),
]
