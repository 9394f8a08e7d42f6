"""The choice of a device, and the graph that goes back to the GPU."""

import collections
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from small_models import ROWS, flat, make_model
from tensorflow.python.eager import context

from stepfuse.backend import core, ops
from stepfuse.devices import calibration, choice, placement
from stepfuse.devices.choice import CPU, GPU
from stepfuse.settings import settings

figures = getattr(calibration, "measured_figures", calibration.figures)


def test_the_estimate_for_a_function_that_is_not_run():
    def device(size):
        square = tf.function(lambda matrix: tf.matmul(matrix, matrix))
        return placement.predict(square.get_concrete_function(tf.TensorSpec([size, size]))).device

    assert (device(4), device(4096)) == (CPU, GPU)


@pytest.mark.parametrize("by_flag", [True, False])
@pytest.mark.parametrize("device", [CPU, GPU])
def test_the_user_overrules_the_estimate(compiled, gpu, monkeypatch, device, by_flag):
    other = GPU if device == CPU else CPU
    monkeypatch.setattr(choice, "estimate", lambda *_: choice.Choice(other, "a sure thing"))
    monkeypatch.setattr(settings, "device", device if by_flag else "auto")
    count = tf.Variable(0.0)
    step = tf.function(lambda: count.assign_add(1.0) * 2)
    scope = None if by_flag else {CPU: ops.host(), GPU: gpu}[device]
    with compiled(native=False, declines=True) as seen, tf.device(scope):
        assert step() == 2
    assert seen.native_calls == (device == CPU)


def test_a_clear_case_is_not_even_lowered(compiled, monkeypatch):
    monkeypatch.setattr(core, "compile_graph", None)
    square = tf.function(lambda matrix: matrix @ matrix)
    with compiled(native=False, declines=True) as seen:
        assert square(tf.ones([1024, 1024]))[0, 0] == 1024
    assert [each.reason for each in seen.declined] == ["placed_on_gpu"]


def test_a_small_xla_step_is_never_given_to_xla(compiled):
    step = tf.function(lambda x: tf.sin(x) * 2, jit_compile=True)
    with compiled(always=False) as seen:
        np.testing.assert_allclose(step(tf.constant(1.0)), 2 * np.sin(1), rtol=1e-6)
    assert seen.native_calls == 1


def test_seeded_categories_are_the_gpus(compiled):
    pick = tf.function(lambda: tf.random.stateless_categorical(tf.zeros([2, 9]), 4, [1, 2]) + 1)
    expected = pick()
    with compiled(native=False, declines=True) as seen:
        np.testing.assert_array_equal(pick(), expected)
    assert "device" in {each.reason for each in seen.declined}


def test_the_gpu_is_measured_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(calibration, "_SIDE", 128)
    first = figures.__wrapped__()
    [path] = tmp_path.glob("stepfuse/*")
    assert first != calibration.Figures() and json.loads(path.read_text()) == first._asdict()
    assert figures.__wrapped__() == first
    path.write_text('{"call": -1}')
    assert figures.__wrapped__() == figures.__wrapped__() != first


def first_call(function, *arguments):
    """Its result, and the ops of the graph that TensorFlow ran after its own optimizing."""
    concrete = function.get_concrete_function(*arguments)
    context.enable_run_metadata()
    try:
        result = concrete(*arguments)
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    kinds = (node.op for part in graphs[-1].partition_graphs for node in part.node)
    return result, collections.Counter(kind for kind in kinds if kind not in ("Const", "NoOp"))


@pytest.mark.parametrize("width", [5, 200])  # TensorFlow folds only small constants itself.
def test_a_penalty_goes_back_with_half_the_ops(compiled, monkeypatch, width):
    def measure(penalty):
        model = make_model((*[width] * 6, 2), kernel_regularizer=penalty)
        batch = tf.constant(ROWS[:, :4]), tf.constant(ROWS[:, 4:])
        ran = first_call(step := tf.function(model.train_step), batch)[1]
        return ran, flat([step(batch)["loss"], model.get_weights()])

    plain, (stock, expected) = measure(None)[0], measure("l2")
    monkeypatch.setattr(settings, "device", GPU)
    with compiled(native=False, declines=True):
        ours, values = measure("l2")
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-6)
    assert 0 < ours.total() - plain.total() <= (stock.total() - plain.total()) / 2
    assert ours["Tile"] == plain["Tile"]


@pytest.mark.parametrize(
    "penalty",
    [
        lambda w: 0.1 * tf.nn.l2_loss(w),
        lambda w: tf.reduce_sum(tf.square(w)) * 0.3 + tf.reduce_sum(tf.abs(w)),
        lambda w: tf.reduce_sum(tf.square(w)) * tf.reduce_sum(tf.square(w)),
        lambda w: tf.reduce_sum(tf.reduce_sum(tf.square(w), 0) * [1.0, 2.0]) + tf.nn.l2_loss(w),
        lambda w: tf.reduce_sum(tf.square(w) * tf.ones((3, 1, 1))) + tf.nn.l2_loss(w * 2),
    ],
)
def test_hand_written_penalties_keep_their_values(compiled, monkeypatch, penalty):
    def train():
        weights = tf.Variable(ROWS[:3, :2])

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sin(weights)) + penalty(weights)
            weights.assign_sub(0.01 * tape.gradient(loss, weights))
            return loss, penalty(weights)

        return flat([[step() for _ in range(3)], weights.numpy()])

    expected = train()
    monkeypatch.setattr(settings, "device", GPU)
    with compiled(native=False, declines=True) as seen:
        np.testing.assert_allclose(train(), expected, rtol=1e-5)
    assert "placed_on_gpu" in {each.reason for each in seen.declined}


def test_only_a_small_loop_leaves_the_gpu(compiled, monkeypatch):
    weights = tf.Variable(tf.eye(100))

    def step(scale):
        matrix = weights * 1
        for _ in tf.range(3):
            matrix = tf.matmul(matrix, matrix) + tf.sin(matrix) * tf.cos(matrix) / 100
        for at in tf.range(50):
            scale += tf.sin(tf.cast(at, tf.float32) * scale)
        return tf.reduce_sum(matrix), scale

    expected = tf.function(step)(tf.constant(0.0))
    monkeypatch.setattr(settings, "device", GPU)
    with compiled(declines=True) as seen:
        values, ran = first_call(tf.function(step), tf.constant(0.0))
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert seen.native_calls == 1
    assert ran["LoopCond"] == ran["MatMul"] + ran["_MklMatMul"] == 1


def test_why_counts_the_ops_of_an_xla_step_and_names_the_device(python, tmp_path):
    (tmp_path / "script.py").write_text(
        "import keras, numpy as np\n"
        "layers = keras.Input((4,)), keras.layers.Dropout(0.1), keras.layers.Dense(2)\n"
        "model = keras.Sequential(layers)\n"
        "model.compile('adam', 'mse')\n"
        "model.fit(np.ones((4000, 4)), np.ones((4000, 2)), batch_size=2, verbose=0)\n"
    )
    python("-m", "stepfuse", "why", "--json", "why.json", "script.py")
    findings = json.loads((tmp_path / "why.json").read_text())["findings"]
    [finding] = (str(each) for each in findings if each["kind"] == "small_step")
    assert re.search(r"about \d\d+ ops, compiled by XLA", finding) and "on the CPU" in finding


def test_a_small_step_with_a_lookup_runs_on_the_host(compiled):
    def run():
        index = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0
        )
        weights = tf.Variable([1.0, 2.0, 3.0])
        step = tf.function(
            lambda word: weights.assign_add(
                tf.one_hot(index.lookup(word), 3) * tf.where(tf.equal(word, "b"), 1.0, weights)
            )
        )
        return [step(tf.constant(word)).numpy().tolist() for word in "abcab"]

    expected = run()
    with compiled() as seen:
        assert run() == expected
    assert seen.native_calls == 5
