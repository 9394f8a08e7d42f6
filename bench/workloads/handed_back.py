"""Counts the ops that ResNet's penalty adds to a step that stays on a GPU."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

import stepfuse
from stepfuse.settings import settings

SCRIPT = Path(__file__).with_name("regularized_resnet.py")


def build(form):
    """The workload's model and its first batch, without its training."""
    sys.argv[1:], names = [form], {"__name__": "workload"}
    exec(SCRIPT.read_text().partition("rounds, losses =")[0], names)
    count = names["BATCH"]
    batch = names["images"][:count], np.eye(10)[names["labels"][:count]]
    return names["model"], tuple(tf.constant(part, tf.float32) for part in batch)


def run_step(form):
    """How many ops its first step executes, and its loss and weights after that."""
    model, batch = build(form)
    model.optimizer.learning_rate = 0.01  # So that the penalty's gradient shows in the weights.
    model.optimizer.build(model.trainable_variables)
    step = tf.function(model.train_step).get_concrete_function(batch)
    context.enable_run_metadata()
    loss = step(batch)["loss"]
    parts = context.export_run_metadata().function_graphs[-1].partition_graphs
    context.disable_run_metadata()
    count = sum(node.op not in ("Const", "NoOp") for part in parts for node in part.node)
    return count, np.concatenate([np.ravel(each) for each in (loss, *model.get_weights())])


(plain, _), (stock, expected) = run_step("plain"), run_step("l2")
settings.device, settings.always = "gpu", True
stepfuse.enable()
ours, values = run_step("l2")
print(
    f"To {plain} ops, the penalty adds {stock - plain} on stock and {ours - plain} with stepfuse."
)
print(f"The largest difference in the loss and weights is {abs(values - expected).max():.1e}.")
np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-6)
sys.exit(not 0 < ours - plain <= (stock - plain) / 2)
