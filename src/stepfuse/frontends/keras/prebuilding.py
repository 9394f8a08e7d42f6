"""Creates the variables of a model's first step beforehand, so that the step is traced only once.

TensorFlow traces a function twice if it creates variables. The first trace can be spared where
none of the user's Python would have run in it.
"""

from typing import Any

import keras
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.keras.feeds import has_plain_targets


def is_due(model: Any, spec: Any, trains: bool) -> bool:
    """Whether something is unbuilt, and `prebuild` knows enough to build it."""
    return bool(_unbuilt(model) or _needs_optimizer(model, trains)) and _is_ready(model, spec)


def prebuild(model: Any, spec: Any, trains: bool) -> None:
    """`spec` describes a batch. This builds the loss, the metrics and the optimizer."""
    if parts := _unbuilt(model):
        batch = tf.nest.map_structure(lambda it: keras.KerasTensor(it.shape, it.dtype.name), spec)
        _, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        for part in parts:
            part.build(y, _outputs(model))
    if _needs_optimizer(model, trains) and model.trainable_weights:
        with keras.name_scope(model.optimizer.name, caller=model.optimizer):
            model.optimizer.build(model.trainable_weights)
        model.optimizer.built = True


def _unbuilt(model: Any) -> list[Any]:
    parts = private.compile_loss(model), private.compile_metrics(model)
    return [part for part in parts if part is not None and not part.built]


def _needs_optimizer(model: Any, trains: bool) -> bool:
    return trains and model.optimizer is not None and not model.optimizer.built


def is_a_graph(model: Any) -> bool:
    """Whether it is a Functional model, or a Sequential one that has made one."""
    return _outputs(model) is not None


def _outputs(model: Any) -> Any:
    graph = private.functional(model) if isinstance(model, keras.Sequential) else model
    return private.outputs_struct(graph)


def _is_ready(model: Any, spec: Any) -> bool:
    """With several outputs, Keras first fits the targets to their structure."""
    return type(outputs := _outputs(model)) is keras.KerasTensor and has_plain_targets(
        spec, outputs
    )
