"""Small steps keep their variables on the host, and nothing else can tell."""

import copy
import gc
import signal
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from small_models import ROWS, assert_close, fit, make_model

from stepfuse.devices import residency
from stepfuse.devices import transfers as copying
from stepfuse.settings import settings

X, Y = ROWS[:8, :4], ROWS[:8, 4:]


def counter(**options):
    count = tf.Variable([0.0, 0.0])
    return count, tf.function(lambda: count.assign_add([1.0, 1.0])[0] * 2, **options)


def on_tensorflow(body):
    """No program takes a `py_function`, and there is nothing else in this one to compile."""
    return tf.function(lambda: [tf.py_function(lambda: 0, [], tf.int32), body()][1])()


def keras_loop(model):
    return [model.predict(X[:1], verbose=0), model.train_on_batch(X, Y)]


def taped_loop(model):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(X, training=True) - Y))
    slopes = tape.gradient(loss, model.trainable_variables)
    model.optimizer.apply_gradients(zip(slopes, model.trainable_variables, strict=True))
    return float(loss)


def version_1_loop(model):
    optimizer = vars(model).setdefault("adam", tf.compat.v1.train.AdamOptimizer(0.01))
    return version_1_step(optimizer, model.weights[0].value)


def version_1_step(optimizer, weights):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(tf.matmul(X, weights) - 1))
    optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
    return loss.numpy()


def lone_ops_loop(model):
    scores = model.predict_on_batch(tf.constant(X))
    return int(tf.argmax(scores[0])), model.weights[1].numpy()


LOOPS = {
    "predict and train_on_batch": keras_loop,
    "tape": taped_loop,
    "version 1 optimizer": version_1_loop,
    "lone ops": lone_ops_loop,
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_hot_loop_makes_no_transfer(compiled, transfers, name):
    model, step = make_model(dropout=0.3), LOOPS[name]
    expected = [[step(model) for _ in range(30)], model.get_weights()]
    with compiled(declines=name == "version 1 optimizer") as seen:
        model = make_model(dropout=0.3)
        found = [step(model) for _ in range(20)]
        calls = seen.native_calls
        with transfers(0):
            found += [step(model) for _ in range(10)]
        assert seen.native_calls >= calls + 10
    assert_close([found, model.get_weights()], expected)


def test_fit_with_xlas_dropout_makes_no_transfer(compiled, transfers, gpu):
    model = make_model(dropout=0.3)
    assert model.jit_compile
    expected = [fit(model), fit(model), model.get_weights()]
    with compiled():
        model = make_model(dropout=0.3)
        first = fit(model)
        with transfers(0):
            second = fit(model)
    assert model.weights[0].value.device == gpu
    assert_close([first, second, model.get_weights()], expected)


def taped(count, _):
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(count * count) / 2
    return tape.gradient(total, count)


def from_a_checkpoint(count, folder):
    path = tf.train.Checkpoint(count=count).write(str(folder / "saved"))
    return tf.train.load_variable(path, "count/.ATTRIBUTES/VARIABLE_VALUE")


def from_a_saved_model(count, folder):
    tf.saved_model.save(tf.train.Checkpoint(count=count), str(folder))
    return tf.saved_model.load(str(folder)).count


def from_a_thread(count, _):
    found = []
    (thread := threading.Thread(target=lambda: found.append(count * 1))).start()
    thread.join()
    return found[0]


def under_a_callback(count, _):
    tf.debugging.enable_check_numerics()
    try:
        return count * 1
    finally:
        tf.debugging.disable_check_numerics()


def through_an_alias(count, _, make=tf.identity):
    return tf.raw_ops.ReadVariableOp(resource=make(count.handle), dtype=tf.float32)


def with_a_device(count, _):
    with tf.device("GPU:0"):
        return tf.function(lambda: count * 1, jit_compile=True)()


READERS = {
    "numpy": lambda count, _: count.numpy(),
    "op": lambda count, _: tf.math.maximum(count, 0.0),
    "raw op": lambda count, _: tf.raw_ops.AddN(inputs=[count]),
    "gather": lambda count, _: tf.gather(count, [0, 1]),
    "many reads": lambda count, _: [count.read_value() for _ in range(20)][-1],
    "function": lambda count, _: on_tensorflow(count.read_value),
    "XLA": with_a_device,
    "tape": taped,
    "checkpoint": from_a_checkpoint,
    "saved model": from_a_saved_model,
    "thread": from_a_thread,
    "dataset": lambda count, _: next(iter(tf.data.Dataset.range(1).map(lambda _: count * 1))),
    "deep copy": lambda count, _: copy.deepcopy(count),
    "op callback": under_a_callback,
    "alias": through_an_alias,
    "copied handle": lambda count, _: through_an_alias(count, _, lambda it: it._copy_nograd()),
}


@pytest.mark.parametrize("name", READERS)
def test_each_reader_sees_fresh_values(compiled, tmp_path, name):
    count, step = counter()
    with compiled(declines=True):
        for total in (2, 4):
            step(), step()
            assert residency.copies[id(count.handle)].is_ahead
            assert READERS[name](count, tmp_path)[1] == total
            gc.collect()


def restore(count, folder):
    path = tf.train.Checkpoint(count=tf.Variable([10.0, 10.0])).write(str(folder / "saved"))
    tf.train.Checkpoint(count=count).read(path)


WRITERS = {
    "assign": lambda count, _: count.assign([10.0, 10.0]),
    "add": lambda count, _: count.assign_add([9.0, 9.0]),
    "scatter": lambda count, _: count.scatter_nd_add([[0]], [9.0]),
    "slice": lambda count, _: count[0].assign(10.0),
    "function": lambda count, _: on_tensorflow(lambda: count.assign(count * 10)),
    "checkpoint": restore,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_writer_is_seen(compiled, tmp_path, name):
    count, step = counter()
    with compiled(declines=True):
        assert step() == 2
        WRITERS[name](count, tmp_path)
        assert step() == 22
    assert tf.identity(count * 1)[0] == 11


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_variable_that_a_dataset_holds_is_never_left_behind(compiled, monkeypatch, device):
    monkeypatch.setattr(settings, "device", device)
    count, step = counter()
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    values = iter(tf.data.Dataset.range(9).map(lambda _: count[0]).with_options(options))
    with compiled(native=device == "cpu", declines=True):
        assert [(float(step()), float(next(values))) for _ in range(3)] == [(2, 1), (4, 2), (6, 3)]


def test_a_step_that_reads_what_a_dataset_writes_sees_each_write(compiled):
    count, total = tf.Variable(0.0), tf.Variable(0.0)
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    rows = tf.data.Dataset.range(9).map(lambda _: count.assign_add(1.0)).with_options(options)
    step, iterator = tf.function(lambda: total.assign_add(count * 2)), iter(rows)
    with compiled() as seen:
        assert [float(step()) for _ in zip(range(3), iterator, strict=False)] == [2, 6, 12]
    assert seen.native_calls == 3


def test_callbacks_and_their_checkpoints_see_each_epoch(compiled, tmp_path):
    def train():
        model, path, seen = make_model(), str(tmp_path / "{epoch}.weights.h5"), []
        saving = keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
        looking = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: seen.append(tf.norm(model.weights[0]))
        )
        losses, last = fit(model, callbacks=[saving, looking]), model.get_weights()
        model.load_weights(path.format(epoch=2))
        return losses, last, seen, model.get_weights()

    expected = train()
    with compiled():
        assert_close(train(), expected)


def test_an_exit_handler_sees_fresh_values(stepfuse_run, tmp_path):
    (tmp_path / "script.py").write_text(
        "import atexit, tensorflow as tf\n"
        "count = tf.Variable(0.0)\n"
        "atexit.register(lambda: print(float(count * 2)))\n"
        "step = tf.function(lambda: count.assign_add(1.0))\n"
        "step(), step()\n"
        "raise SystemExit(3)\n"
    )
    process = stepfuse_run("--always", "--device", "cpu", "script.py")
    assert (process.returncode, process.stdout, process.report["native_calls"]) == (3, "4.0\n", 2)


def test_variables_move_in_one_transfer(compiled, transfers):
    weights = [tf.Variable(tf.fill([3, size], 1.0)) for size in range(1, 9)]
    step = tf.function(lambda: [each.assign(each * 2) for each in weights])
    with compiled():
        counter()[1]()  # Whatever is done once in a process.
        residency.return_to_device(list(residency.copies), ())
        with transfers(1):
            step(), step()
    with transfers(1):
        values = [tf.raw_ops.Neg(x=each) for each in weights]
    assert [each.numpy().tolist() for each in values] == [[[-4] * n] * 3 for n in range(1, 9)]


def test_variables_are_not_pulled_back_and_forth(compiled):
    counts = [tf.Variable(0.0) for _ in range(20)]
    step, other = (tf.function(lambda: [it.assign_add(1.0) for it in counts]) for _ in range(2))
    with compiled() as seen:
        for _ in range(200):
            step()
            with tf.device("GPU:0"):
                other()
    assert [it.numpy() for it in counts] == [400] * 20
    assert seen.native_calls < 20


def test_threads_lose_no_update(compiled):
    count, step = counter()
    add = lambda: tf.raw_ops.ResourceScatterAdd(resource=count.handle, indices=[1], updates=[1.0])  # noqa: E731
    other = threading.Thread(target=lambda: [add() for _ in range(300)])
    with compiled():
        step()
        other.start()
        for _ in range(299):
            step()
        other.join()
    assert count.numpy().tolist() == [300, 600]


def test_an_error_leaves_the_finished_steps(compiled):
    def train():
        model, rows = make_model(), ROWS.copy()
        model.compile("sgd", lambda y, x: x * tf.debugging.check_numerics(y, ""), jit_compile=False)
        fit(model)
        rows[50, 5] = np.nan
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.fit(rows[:, :4], rows[:, 4:], batch_size=8, shuffle=False, verbose=0)
        return [tf.raw_ops.Neg(x=each.value) for each in model.weights]

    expected = train()
    with compiled():
        assert_close(train(), expected)


def test_ctrl_c_during_a_transfer_loses_nothing(compiled, monkeypatch):
    count, step = counter()
    run = copying.run

    def interrupted(device, op, *rest):
        if op == "AssignVariableOp":
            monkeypatch.undo()
            signal.raise_signal(signal.SIGINT)
        return run(device, op, *rest)

    with compiled():
        step()
        monkeypatch.setattr(copying, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tf.raw_ops.Neg(x=count)
    assert tf.raw_ops.Neg(x=count)[0] == -1


def test_a_variable_that_is_made_in_a_function_gets_its_value(compiled):
    made = []

    @tf.function
    def step():
        if not made:
            made.append(tf.Variable(lambda: tf.fill([3], 2.0)))
        return made[0].assign_add(tf.ones([3]))

    with compiled(declines=True):
        assert [step().numpy().tolist() for _ in range(2)] == [[3] * 3, [4] * 3]


def test_a_copy_goes_with_its_variable(compiled):
    with compiled():
        count, step = counter()
        step()
    key = id(count.handle)
    assert key in residency.copies
    del count, step
    gc.collect()
    assert key not in residency.copies and key not in residency.current
