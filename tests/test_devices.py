"""Placement, mirroring and the graph that goes back to a GPU. CPU:1 stands in for the GPU."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from stepfuse.backend import ops
from stepfuse.devices import choice, mirrored, placement
from stepfuse.devices.choice import CPU, GPU, Work
from stepfuse.diagnostics import explain
from stepfuse.settings import settings

STAND_IN = "/job:localhost/replica:0/task:0/device:CPU:1"
ROWS = np.random.default_rng(0).normal(size=(96, 6)).astype("float32")


@pytest.fixture(params=["stand-in", "gpu"])
def gpu(request, monkeypatch):
    monkeypatch.setattr(settings, "explain", True)
    monkeypatch.setattr(explain, "placements", {})
    if request.param == "stand-in":
        monkeypatch.setattr(placement, "accelerator", lambda: STAND_IN)
    return placement.accelerator() or pytest.skip("needs a GPU")


def make_model(device, widths=(5, 2), **options):
    keras.utils.set_random_seed(0)
    with tf.device(device):
        layers = [keras.layers.Dense(width, "tanh", **options) for width in widths]
        model = keras.Sequential([keras.Input((4,)), *layers])
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse", jit_compile=False)
        model.optimizer.build(model.trainable_variables)
    return model


def fit(model, **options):
    options = {"batch_size": 8, "epochs": 3, "shuffle": False, "verbose": 0} | options
    return model.fit(ROWS[:, :4], ROWS[:, 4:], **options).history["loss"]


def counter_on(device):
    with tf.device(device):
        count = tf.Variable(0.0)
    return count, tf.function(lambda: count.assign_add(1.0) * 2)


def flat(values):
    return np.concatenate([np.ravel(value) for value in tf.nest.flatten(values)])


@pytest.mark.parametrize(
    ("work", "device"),
    [
        (Work(100, 1e6, 1e5), CPU),
        (Work(6800, 3e10, 2e9), GPU),
        (Work(100, 6e7, 1e6), CPU),
        (Work(10, 1e5, 1e5, copy_count=20, copied_bytes=1e8), GPU),
        (Work(100, 3e8, 1e6), GPU),
        (Work(100, 3e8, 1e6, is_eager=True), CPU),
    ],
)
def test_the_estimate(work, device):
    assert choice.estimate(work, core_count=2).device == device


def test_fit_mirrors_variables_and_a_checkpoint_sees_them(compiled, gpu, tmp_path):
    def train():
        model, path = make_model(gpu), str(tmp_path / "{epoch}.weights.h5")
        saving = keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
        losses, last = fit(model, callbacks=[saving]), model.get_weights()
        assert model.weights[0].value.device == gpu
        model.load_weights(path.format(epoch=2))
        return flat([losses, last, model.get_weights()])

    expected = train()
    with compiled() as seen:
        np.testing.assert_allclose(train(), expected, rtol=1e-4, atol=1e-5)
    assert seen.native_calls >= 3
    assert all(words.startswith("on the CPU") for words in explain.placements.values())


def test_the_script_reads_and_writes_between_calls(compiled, gpu, monkeypatch):
    monkeypatch.setattr(settings, "device", CPU)
    count, step = counter_on(gpu)
    with compiled() as seen:
        assert (step(), count.numpy()) == (2, 1)
        count.assign(10.0)
        assert (step(), count.numpy()) == (22, 11)
    assert seen.native_calls == 2


def test_an_error_leaves_the_finished_steps_on_the_device(compiled, gpu, monkeypatch):
    monkeypatch.setattr(settings, "device", CPU)

    def train():
        model, labels = make_model(gpu), np.zeros(96, "int32")
        model.compile(
            "sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False
        )
        model.fit(ROWS[:, :4], labels, batch_size=8, shuffle=False, verbose=0)
        labels[50] = 7
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.fit(ROWS[:, :4], labels, batch_size=8, shuffle=False, verbose=0)
        return flat(model.get_weights())

    if gpu != STAND_IN:
        pytest.skip("a GPU does not check labels")
    expected = train()
    with compiled():
        np.testing.assert_allclose(train(), expected, rtol=1e-4, atol=1e-5)


def test_ctrl_c_during_the_write_back_loses_nothing(compiled, gpu, monkeypatch):
    with tf.device(gpu):
        counts = [tf.Variable(0.0) for _ in range(3)]
    step = tf.function(lambda: [count.assign_add(1.0) for count in counts])
    assign, writes = mirrored.variables.assign, itertools.count()

    def interrupted(handle, value):
        if handle.device == gpu and next(writes) == 1:
            raise KeyboardInterrupt
        assign(handle, value)

    monkeypatch.setattr(settings, "device", CPU)
    monkeypatch.setattr(mirrored.variables, "assign", interrupted)
    with compiled(), pytest.raises(KeyboardInterrupt):
        step()
    assert [count.numpy() for count in counts] == [1, 1, 1]


def test_the_estimate_for_a_function_that_is_not_run(gpu):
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
    _, step = counter_on(gpu)
    scope = None if by_flag else {CPU: ops.host(), GPU: gpu}[device]
    with compiled(native=False, declines=True) as seen, tf.device(scope):
        assert step() == 2
    assert seen.native_calls == (device == CPU)


def test_asking_for_an_absent_gpu_is_an_error_before_the_script(python, tmp_path):
    (tmp_path / "script.py").write_text("print('started')")
    result = python(
        "-m", "stepfuse", "run", "--device", "gpu", "script.py", CUDA_VISIBLE_DEVICES=""
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "stepfuse: --device gpu: TensorFlow finds no GPU\n"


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
def test_a_penalty_goes_back_with_half_the_ops(compiled, gpu, monkeypatch, width):
    def measure(penalty):
        # Not on the stand-in, where copies between devices would count.
        model = make_model(None, (*[width] * 6, 2), kernel_regularizer=penalty)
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
def test_hand_written_penalties_keep_their_values(compiled, gpu, monkeypatch, penalty):
    def train():
        with tf.device(gpu):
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


def test_only_a_small_loop_leaves_the_gpu(compiled, gpu, monkeypatch):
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


def test_mirrored_replicas_are_compiled_between_their_reductions(compiled):
    def train():
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "tanh")])
            model.compile("sgd", "mse")
        return flat([fit(model), [each.numpy() for each in model.weights[0].value.values]])

    expected = train()
    with compiled(declines=True) as seen:
        np.testing.assert_allclose(train(), expected, rtol=1e-4, atol=1e-6)
    assert seen.native_calls >= 2 * 36
    assert "internal_error" not in {each.reason for each in seen.declined}
