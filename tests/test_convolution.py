"""Convolutions, pools and batch normalization, with their gradients, against TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, check_failure, random

layers = keras.layers


def whole_numbers(*shape, dtype="float32", seed=0):
    """Sums of these are exact in any order, and maxima tie."""
    return random(*shape, dtype="int32", seed=seed).astype(dtype)


def with_gradients(function, *operands):
    """The result, and its gradients for an uneven gradient that comes from above."""
    with tf.GradientTape() as tape:
        tape.watch(operands)
        result = function(*operands)
    above = tf.cast(tf.reshape(tf.range(tf.size(result)) % 7 - 3, tf.shape(result)), result.dtype)
    return result, tape.gradient(result, operands, above)


def as_one(cases):
    """Each case is a function and its operands. They share one compilation."""

    def run(*flat):
        rest = iter(flat)
        return [with_gradients(function, *[next(rest) for _ in own]) for function, *own in cases]

    return run, [operand for _, *own in cases for operand in own]


def check_all(cases, **options):
    run, operands = as_one(cases)
    return check(run, *operands, **options)


def check_exactly(cases):
    """The oracle is float64: oneDNN's float32 is wrong for some windows over narrow images."""
    run, operands = as_one(cases)
    expected = tf.nest.flatten(run(*[tf.constant(operand, tf.float64) for operand in operands]))
    for ours, theirs in zip(Compiled(run, operands).native(operands), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy().astype(operands[0].dtype), strict=True)


def draw_convolution(generator, dtype):
    def pick(*choices):
        return choices[generator.integers(len(choices))]

    taps, strides = [pick(1, 2, 3, 3, 5) for _ in "hw"], [pick(1, 1, 2, 3) for _ in "hw"]
    margins = [[pick(0, 1, 2), pick(0, 1, 2)] for _ in "hw"]
    padding = pick("VALID", "SAME", "SAME", [[0, 0], *margins, [0, 0]])
    sizes = [pick(1, 2, 5, 12) + (0 if padding == "SAME" else count - 1) for count in taps]
    channels = pick(1, 3, 8, 21)
    return (
        lambda x, w: tf.nn.conv2d(x, w, strides, padding),
        whole_numbers(pick(1, 2, 9), *sizes, channels, dtype=dtype),
        whole_numbers(*taps, channels, pick(1, 5, 16, 35), dtype=dtype),
    )


@pytest.mark.parametrize(("seed", "dtype"), [(0, "float32"), (1, "float32"), (2, "float64")])
def test_seeded_sweep_of_convolutions(seed, dtype):
    generator = np.random.default_rng(seed)
    check_exactly([draw_convolution(generator, dtype) for _ in range(12)])


def draw_volume_convolution(generator, dtype):
    def pick(*choices):
        return choices[generator.integers(len(choices))]

    taps, strides = [pick(1, 2, 3, 4) for _ in "dhw"], [pick(1, 1, 2, 3) for _ in "dhw"]
    padding, channels = pick("VALID", "SAME"), pick(1, 3, 17)
    sizes = [pick(1, 2, 5) + (0 if padding == "SAME" else count - 1) for count in taps]
    return (
        lambda x, w: tf.nn.conv3d(x, w, [1, *strides, 1], padding),
        whole_numbers(pick(1, 3), *sizes, channels, dtype=dtype),
        whole_numbers(*taps, channels, pick(1, 5, 16), dtype=dtype),
    )


@pytest.mark.parametrize(("seed", "dtype"), [(0, "float32"), (1, "float64")])
def test_seeded_sweep_of_volume_convolutions(seed, dtype):
    generator = np.random.default_rng(seed)
    check_exactly([draw_volume_convolution(generator, dtype) for _ in range(8)])


def check_against(function, oracle, x, *filters):
    """For convolutions whose gradients TensorFlow's CPU kernels lack."""
    compiled = Compiled(lambda x, *ws: [with_gradients(function, x, w) for w in ws], [x, *filters])
    expected = [with_gradients(oracle, tf.constant(x), tf.constant(w)) for w in filters]
    for ours, theirs in zip(compiled.native([x, *filters]), tf.nest.flatten(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_grouped_convolutions():
    def grouped(x, w):
        return tf.nn.conv2d(x, w, [1, 2], "SAME")

    def one_by_one(x, w):
        groups = x.shape[3] // w.shape[2]
        return tf.concat(list(map(grouped, tf.split(x, groups, 3), tf.split(w, groups, 3))), 3)

    filters = [whole_numbers(3, 2, *channels) for channels in [(4, 15), (1, 12), (1, 24)]]
    check_against(grouped, one_by_one, whole_numbers(2, 5, 6, 12), *filters)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilated_convolutions(padding):
    def dilated(x, w):
        return tf.nn.conv2d(x, w, [1, 2], padding, dilations=[3, 2])

    def with_gaps(x, w):
        down, across = (np.eye(d * (k - 1) + 1)[::d] for k, d in zip(w.shape, [3, 2], strict=False))
        return tf.nn.conv2d(x, tf.einsum("hwio,hy,wx->yxio", w, down, across), [1, 2], padding)

    filters = [whole_numbers(3, 2, 5, 17), whole_numbers(2, 4, 5, 3)]
    check_against(dilated, with_gaps, whole_numbers(2, 9, 10, 5), *filters)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_depthwise_convolutions(dtype):
    def case(channels, multiplier, stride, padding, dilations=None):
        strides = [1, stride, stride, 1]
        return (
            lambda x, w: tf.nn.depthwise_conv2d(x, w, strides, padding, dilations=dilations),
            whole_numbers(2, 9, 8, channels, dtype=dtype),
            whole_numbers(3, 2, channels, multiplier, dtype=dtype),
        )

    explicit = [[0, 0], [2, 0], [1, 1], [0, 0]]
    cases = [(37, 1, 1, "SAME"), (3, 2, 2, "SAME"), (8, 1, 2, "VALID"), (1, 3, 1, explicit)]
    check_all([*(case(*each) for each in cases), case(5, 1, 1, "SAME", [2, 3])], tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pools(dtype):
    def case(pool, channels, *window):
        return lambda x: pool(x, *window), whole_numbers(3, 7, 6, channels, dtype=dtype)

    def max_pool_v2(x, sizes, strides, padding):
        return tf.raw_ops.MaxPoolV2(input=x, ksize=sizes, strides=strides, padding=padding)

    windows = [
        (37, 2, 2, "VALID"),
        (8, 3, 2, "SAME"),
        (1, [2, 4], [1, 3], "SAME"),
        (3, [14, 6], 1, "SAME"),
    ]
    pools = [tf.nn.max_pool2d, tf.nn.avg_pool2d]
    cases = [case(pool, *window) for pool in pools for window in windows]
    cases.append(case(tf.nn.max_pool2d, 5, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]))
    cases.append(case(max_pool_v2, 5, [1, 3, 2, 1], [1, 1, 2, 1], "SAME"))
    check_all(cases)


def test_average_pools_of_volumes():
    windows = [(2, 2, "VALID"), (3, 2, "SAME"), ([2, 1, 3], [3, 1, 2], "SAME"), (3, 1, "VALID")]
    x = whole_numbers(2, 7, 6, 5, 3)
    check_all([(lambda x, window=window: tf.nn.avg_pool3d(x, *window), x) for window in windows])


def test_max_pool_of_nan_and_infinities():
    values = [np.nan, -np.inf, np.inf, 1]
    windows = np.array(np.meshgrid(values, values, values), np.float32).reshape(1, 1, 3, -1)
    check(lambda x: tf.nn.max_pool2d(x, [1, 3], 1, "VALID"), windows)


def test_images_whose_size_is_known_only_at_run_time():
    w, depthwise = tf.constant(whole_numbers(3, 3, 2, 4)), tf.constant(whole_numbers(2, 2, 4, 1))

    def network(x):
        y = tf.nn.depthwise_conv2d(tf.nn.conv2d(x, w, 2, "SAME"), depthwise, [1] * 4, "SAME")
        return tf.nn.avg_pool2d(tf.nn.max_pool2d(y, 2, 1, "VALID"), 2, 2, "SAME")

    def crop_and_run(x, size):
        return with_gradients(network, x[:, :size, 1:size])

    x = whole_numbers(3, 12, 12, 2)
    compiled = check(crop_and_run, x, np.int32(12), dynamic=True, tolerance=1e-4)
    for batch, size in [(1, 7), (2, 4)]:
        compiled.check([x[:batch], np.int32(size)], tolerance=1e-4)


def test_shapes_that_do_not_fit_fail():
    def convolve(x, w, size, channels):
        return tf.nn.conv2d(x[:, :size, :, :channels], w, 1, "VALID")

    x, w = random(1, 6, 6, 4), random(4, 4, 4, 2)
    for bad in [(1, 4), (6, 3)]:
        check_failure(convolve, [x, w, *np.int32([6, 4])], [x, w, *np.int32(bad)])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tf.nn.conv2d(x, x[:2, :2], 1, "SAME", "NCHW"), "NHWC"),
        (lambda x: tf.nn.avg_pool2d(x, 2, 2, "SAME", "NCHW"), "NHWC"),
        (lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), "spans the batch"),
        (lambda x: tf.nn.max_pool2d(tf.cast(x, tf.int32), 2, 2, "VALID"), "unsupported_dtype"),
        (lambda x: with_gradients(lambda x: tf.nn.avg_pool2d(x, 5, 1, "SAME"), x), "overhangs"),
    ],
)
def test_what_we_lack_is_declined_with_its_reason(function, reason, no_call_outs):
    with pytest.raises(AssertionError, match=f"not compiled.*{reason}"):
        check(function, random(4, 4, 4, 4))


def test_space_to_batch_and_back():
    def rearrange(x):
        batched = tf.space_to_batch(x, [2, 3], [[1, 0], [2, 3]])
        return (
            batched,
            tf.batch_to_space(batched, [3], [[2, 1]]),
            tf.space_to_batch(x, [1, 1, 2], [[0, 0]] * 3),
        )

    check(rearrange, random(2, 5, 4, 2, 3, dtype="int32"), dynamic=True)


@pytest.mark.parametrize("training", [True, False])
def test_fused_batch_norm(training):
    ops = tf.raw_ops
    versions = [
        (ops.FusedBatchNorm, "NHWC", 1.0),
        (ops.FusedBatchNormV2, "NCHW", 0.25),
        (ops.FusedBatchNormV3, "NHWC", 0.01),
    ]

    def normalize(x, scale, offset, mean, variance):
        results = []
        for op, layout, factor in versions:
            with tf.GradientTape() as tape:
                tape.watch([x, scale, offset])
                y, *statistics = op(
                    x=x,
                    scale=scale,
                    offset=offset,
                    mean=mean,
                    variance=variance,
                    epsilon=1e-3,
                    exponential_avg_factor=factor,
                    data_format=layout,
                    is_training=training,
                )
            results += [y, statistics[:2], tape.gradient(y, [x, scale, offset], tf.sin(x))]
        return results

    channels = [random(11, seed=seed) for seed in range(4)]
    check(normalize, random(3, 11, 2, 11) + 2, *channels[:3], channels[3] ** 2, tolerance=2e-4)


def image_layers():
    penalty = keras.regularizers.L2(0.01)
    return [
        layers.Conv2D(24, 3, padding="same", kernel_regularizer=penalty),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(3, 2, "same"),
        layers.SeparableConv2D(8, 3, padding="same", depth_multiplier=2, activation="tanh"),
        layers.Conv2DTranspose(5, 3, 2, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.GlobalMaxPooling2D(),
    ]


def sequence_layers():
    return [
        layers.Reshape((-1, 3)),
        layers.Conv1D(17, 3, padding="causal", dilation_rate=2, activation="tanh"),
        layers.MaxPooling1D(),
        layers.Conv1DTranspose(4, 4, 2),
        layers.GlobalAveragePooling1D(),
    ]


def wide_layers():
    """Large enough to be cut among threads by rows, by columns and by depth, in several passes."""
    stack = []
    for filters, size, stride in [(64, 3, 2), (160, 3, 2), (300, 3, 2), (1100, 1, 2), (270, 3, 1)]:
        stack += [
            layers.Conv2D(filters, size, stride, "same", kernel_regularizer="l2", use_bias=False),
            layers.BatchNormalization(),
            layers.Activation("tanh"),
        ]
    return stack


@pytest.mark.parametrize("stack", [image_layers, sequence_layers, wide_layers])
def test_a_training_step_updates_the_weights_as_tensorflow_does(stack):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((10, 9, 3)), *stack()])
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    optimizer.build(model.trainable_variables)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - 1)) + sum(model.losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    check(step, random(16, 10, 9, 3), tolerance=1e-4)


def three_by_three(images, weights, gradient):
    """Large enough for Winograd's method."""
    return (
        tf.nn.conv2d(images, weights, 1, "SAME"),
        tf.compat.v1.nn.conv2d_backprop_input(images.shape, weights, gradient, [1] * 4, "SAME"),
        tf.compat.v1.nn.conv2d_backprop_filter(images, weights.shape, gradient, [1] * 4, "SAME"),
    )


def wide_operands():
    rng = np.random.default_rng(0)
    shapes = (4, 15, 16, 64), (3, 3, 64, 96), (4, 15, 16, 96)
    images, weights, gradient = (rng.normal(size=shape).astype("float32") for shape in shapes)
    return np.maximum(images, 0), weights, gradient


def test_winograd_is_as_accurate_as_the_direct_sum():
    operands = wide_operands()
    compiled = Compiled(three_by_three, operands)
    exact = three_by_three(*(operand.astype("float64") for operand in operands))
    # Scaling by a power of two is exact, and with such large values the direct sum is taken.
    scale, (images, weights, gradient) = np.float32(2.0**60), operands
    scaled = compiled.native([images * scale, weights * scale, gradient / scale])
    direct = compiled.native([images * scale, weights / scale, gradient])[0], *scaled[1:]
    for ours, plain, truth in zip(compiled.native(operands), direct, exact, strict=True):
        errors = [np.abs(np.float64(each) - truth) for each in (ours, plain)]
        assert not np.array_equal(ours, plain)
        assert np.linalg.norm(errors[0]) <= 1.5 * np.linalg.norm(errors[1])
        assert errors[0].max() <= 2 * errors[1].max()


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e37])
@pytest.mark.parametrize("place", [0, 2])
def test_winograd_gives_way_to_values_that_it_would_spoil(value, place):
    operands = wide_operands()
    compiled = Compiled(three_by_three, operands)
    operands[place][2, 7, 7, 5] = value
    for ours, theirs in zip(compiled.native(operands), compiled.stock(operands), strict=True):
        for test in np.isnan, np.isposinf, np.isneginf:
            np.testing.assert_array_equal(test(ours), test(theirs))
