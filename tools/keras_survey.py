"""Finds what of Keras is left to TensorFlow, by lowering a training step of each built-in."""

import inspect

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from stepfuse.backend import core, ops
from stepfuse.diagnostics.reasons import Declined
from stepfuse.graph import model, signature
from stepfuse.graph.export import Export

# Values for the arguments that Keras's classes require, by name.
ARGUMENTS = {
    **dict.fromkeys(
        [
            "units",
            "filters",
            "kernel_size",
            "pool_size",
            "output_size",
            "num_heads",
            "key_dim",
            "head_dim",
            "n",
            "output_dim",
            "num_query_heads",
            "num_key_value_heads",
            "num_classes",
            "num_tokens",
            "num_bins",
            "groups",
        ],
        2,
    ),
    **dict.fromkeys(
        [
            "rate",
            "factor",
            "stddev",
            "height_factor",
            "width_factor",
            "scale",
            "precision",
            "recall",
            "sensitivity",
            "specificity",
        ],
        0.3,
    ),
    "activation": "relu",
    "axes": 1,
    "bin_boundaries": [0.3, 0.6],
    "bias_axes": "c",
    "dims": (2, 1),
    "equation": "ab,bc->ac",
    "output_shape": 2,
    "target_shape": (-1, 2),
    "height": 6,
    "width": 6,
    "input_dim": 2,
    "target_class_ids": [0],
    "value_range": (0, 1),
    "size": 2,
}
# Classes that are made of other objects, or whose defaults do not fit small inputs.
RECIPES = {
    **dict.fromkeys(["Bidirectional", "TimeDistributed"], lambda kind: kind(layers.GRU(2))),
    **dict.fromkeys(["GRUCell", "LSTMCell", "SimpleRNNCell"], lambda kind: layers.RNN(kind(2))),
    **dict.fromkeys(["AugMix", "RandAugment"], lambda kind: with_few_bins(kind())),
    "Equalization": lambda kind: kind(bins=4),
    "IntegerLookup": lambda kind: kind(vocabulary=[0, 1]),
    "Lambda": lambda kind: kind(tf.tanh),
    "LossScaleOptimizer": lambda kind: kind(keras.optimizers.SGD()),
    "MaxNumBoundingBoxes": lambda kind: kind(2, bounding_box_format="xyxy"),
    "MeanMetricWrapper": lambda kind: kind(keras.losses.mean_squared_error),
    "MelSpectrogram": lambda kind: kind(fft_length=4, sequence_stride=2, num_mel_bins=2),
    "MultiOptimizer": lambda kind: kind(keras.optimizers.OptimizerMap(keras.optimizers.SGD())),
    "Pipeline": lambda kind: kind([layers.Rescaling(2)]),
    "RNN": lambda kind: kind(layers.GRUCell(2)),
    "RandomPosterization": lambda kind: kind(4),
    "STFTSpectrogram": lambda kind: kind(frame_length=4, frame_step=2, fft_length=4),
    "SpectralNormalization": lambda kind: kind(layers.Dense(2)),
    "StackedRNNCells": lambda kind: layers.RNN(kind([layers.GRUCell(2), layers.LSTMCell(2)])),
}
# Classes with nothing of their own to trace, and what to say of each.
UNTRACED = {
    **dict.fromkeys(["InputLayer", "Wrapper"], ""),
    **dict.fromkeys(["FlaxLayer", "JaxLayer"], "the JAX code that it wraps"),
    **dict.fromkeys(["StringLookup", "TextVectorization"], ""),  # See tests/test_preprocessing.py.
    "TFSMLayer": "any op of the saved model that keeps state",
    "TorchModuleWrapper": "nothing: it needs the PyTorch backend",
}
SHAPES = [(4, 8, 8, 3), (4, 8, 4), (4, 4), (4, 4, 4, 4, 4), (4, 3, 4, 4, 4, 2), (4,)]


def with_few_bins(layer):
    """Equalization unrolls a loop over its bins, and 256 take minutes to trace."""
    layer.equalization.bins = 2
    return layer


def construct(kind):
    if recipe := RECIPES.get(kind.__name__):
        return recipe(kind)
    parameters = inspect.signature(kind).parameters
    always = {"groups", "factor", "num_tokens", "bin_boundaries"} - (
        {"groups"} if "filters" in parameters else set()
    )
    return kind(
        **{
            name: 1 if name == "groups" else ARGUMENTS[name]
            for name, parameter in parameters.items()
            if name in ARGUMENTS
            and (parameter.default is parameter.empty or name in always)
            and not (name == "factor" and parameter.default not in (parameter.empty, None))
        }
    )


def layer_step(layer, x, count):
    with tf.GradientTape() as tape:
        tape.watch(x)
        inputs = [x] * count
        y = layer(inputs, training=True) if count > 1 else layer(x, training=True)
    return y, tape.gradient(y, [x, *layer.trainable_weights]) if y.dtype.is_floating else ()


def loss_step(loss, x, labels):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loss(labels(x), x)
    return y, tape.gradient(y, x)


def metric_step(metric, x, labels):
    metric.update_state(labels(x), x)
    return metric.result()


def optimizer_step(optimizer, x, weights):
    sparse = tf.IndexedSlices(x, tf.argmax(x, 1), tf.shape(weights[1]))
    optimizer.apply([x, sparse], weights)


def dense_labels(x):
    return tf.round(x)


def sparse_labels(x):
    return tf.argmax(x, -1)


def boxes_step(layer, x, _):
    boxes = {"boxes": x, "labels": x[..., 0]}
    return layer({"images": x[..., None], "bounding_boxes": boxes}, training=True)


def attempts(family, kind):
    """Ways to call a member of the family, of which the first that traces is used."""
    if kind is layers.MaxNumBoundingBoxes:
        yield boxes_step, (4, 8, 4), None
    elif family == "layers":
        yield from ((layer_step, shape, count) for count in (1, 2) for shape in SHAPES)
        yield lambda layer, x, _: layer_step(layer, tf.cast(x, "int32"), 1), (4, 4), None
        yield lambda layer, x, _: layer(x, x, training=True), (4, 8, 4), None
        yield lambda layer, x, _: layer([tf.cast(x, "int32")] * 2), (4,), None
    elif family == "optimizers":
        yield optimizer_step, (4, 4), [keras.Variable(np.ones((4, 4), "float32")) for _ in "ab"]
    else:
        step = loss_step if family == "losses" else metric_step
        for shape in ((4, 2), (4, 3, 4)):
            yield from ((step, shape, labels) for labels in (dense_labels, sparse_labels))


def trace(family, kind):
    for step, shape, extra in attempts(family, kind):
        try:
            member = construct(kind)
            step(member, tf.zeros(shape), extra)
            function = tf.function(lambda x: step(member, x, extra), autograph=False)  # noqa: B023
            return function.get_concrete_function(tf.TensorSpec(shape)), shape
        except Exception as error:
            refusal = error
    raise RuntimeError(f"{kind.__name__} needs a recipe") from refusal


def obstacles(concrete, shape):
    function = model.read(concrete)
    if found := list(ops.support().unsupported_ops(function)):
        names = sorted({f"`{each.node.op}`" for each in found})
        return f"{found[0].reason.name.lower()}: {', '.join(names)}"
    export = Export(function)
    inputs = [tf.zeros(shape, concrete.inputs[0].dtype), *concrete.captured_inputs]
    used = signature.of_tensors([inputs[index] for index in export.used], export.tables)
    try:
        core.compile_graph(
            export.text(used), 1, ops.kernel_finder(export.origins), graph_rewrites=True
        )
    except Declined as decline:
        op = export.origins[decline.origin].op
        return f"{decline.reason.name.lower()}: `{op}` ({decline.detail})"
    return ""


def survey():
    """Yields each class's name with why it is declined, which is "" if it is not."""
    bases = {
        "layers": keras.Layer,
        "losses": keras.Loss,
        "metrics": keras.Metric,
        "optimizers": keras.Optimizer,
    }
    for family, base in bases.items():
        members = inspect.getmembers(getattr(keras, family), inspect.isclass)
        for kind in dict.fromkeys(kind for _, kind in members):
            if issubclass(kind, base) and kind is not base:
                name = kind.__name__
                reason = UNTRACED[name] if name in UNTRACED else obstacles(*trace(family, kind))
                yield f"{family}.{name}", reason
