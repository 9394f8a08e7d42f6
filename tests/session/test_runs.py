"""TensorFlow 1 graphs. Each program runs on stock and compiled, with both kinds of variable."""

import threading

import numpy as np
import pytest
import tensorflow as tf
from session_model import ROWS, Model
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from stepfuse.frontends.session.ledger import Ledger

v1 = tf.compat.v1


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: v1.train.MomentumOptimizer(0.1, 0.9),
        lambda: v1.train.AdamOptimizer(0.1),
        lambda: v1.train.RMSPropOptimizer(0.1, momentum=0.5),
        lambda: v1.train.RMSPropOptimizer(0.1, centered=True),
        lambda: v1.train.AdagradOptimizer(0.1),
        lambda: v1.train.AdadeltaOptimizer(0.1),
    ],
)
def test_optimizers(agree, optimizer):
    def program(model):
        return model.train(6), model.session.run(v1.global_variables())

    assert agree(program, optimizer).native_calls == 5


def test_fetches_and_feeds_in_every_form(agree):
    def program(model):
        fetches = {"a": (model.update, ["loss:0"]), "b": model.rows}
        results = [
            model.session.run(fetches, {"rows:0": rows, model.scale: 2})
            for rows in (ROWS, ROWS.tolist(), ROWS.astype("float64"), ROWS.T.copy().T)
        ]
        with model.session.as_default():
            return results, [model.loss.eval({model.rows: ROWS[:count]}) for count in (1, 2, 2)]

    assert agree(program).native_calls == 5


def test_every_other_way_to_run_sees_and_sets_the_variables(agree, tmp_path):
    def program(model):
        session, saver, seen = model.session, v1.train.Saver(), []
        read = session.make_callable(model.weights)
        traced = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        for action in (
            read,
            lambda: session.run(model.step, options=traced, run_metadata=v1.RunMetadata()),
            lambda: saver.save(session, str(tmp_path / "saved"), write_state=False),
            lambda: model.weights.load(np.ones((3, 1)), session),
            lambda: saver.restore(session, str(tmp_path / "saved")),
            lambda: session.run(model.initialize),
        ):
            seen += [model.train(), action()]
        return seen, model.train()

    agree(program)


def test_callables_share_variables_and_streams_with_runs(agree):
    def program(model):
        loss, update = noisy_step(model, model.rows)
        options = CallableOptions(feed=["rows:0"], fetch=[loss.name], target=[update.name])
        call = model.session._make_callable_from_options(options)
        seen = [(call(ROWS), model.session.run(loss, {model.rows: ROWS})) for _ in range(4)]
        with pytest.raises(tf.errors.OpError):
            call(ROWS.astype("float64"))
        return seen

    assert agree(program).native_calls == 6


def test_keras_2_trains_natively_in_a_graph(compiled):
    def script():
        keras = pytest.importorskip("tf_keras")
        with tf.Graph().as_default(), v1.Session():
            layers = [keras.layers.Dense(4), keras.layers.BatchNormalization()]
            model = keras.Sequential([keras.Input([3]), *layers, keras.layers.Dense(1)])
            model.compile("sgd", "mse", ["mae"])
            rng = np.random.default_rng(0)
            model.set_weights([rng.random(each.shape) for each in model.get_weights()])
            history = model.fit(ROWS, ROWS[:, :1], 4, epochs=3, verbose=0, shuffle=False).history
            return [*history.values(), model.predict(ROWS, 4), *model.get_weights()]

    expected = script()
    with compiled() as seen:
        actual = script()
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)
    assert seen.native_calls >= 6


def test_the_graph_is_left_as_it_was(agree):
    def program(model):
        model.session.graph.finalize()
        model.train()
        return [op.name for op in model.session.graph.get_operations()]

    agree(program)


def test_errors_are_the_sessions_own(agree):
    def program(model):
        model.train()
        for feeds in ({model.rows: ROWS.T}, {model.rows: "text"}, {model.rows: tf.ones((8, 3))}):
            with pytest.raises((ValueError, TypeError)):
                model.session.run([model.update, model.loss], feeds)
        at = v1.placeholder(tf.int32, [])
        picked = tf.gather(model.weights, at)
        rows = [model.session.run(picked, {at: index}) for index in range(3)]
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.session.run(picked, {at: 3})
        losses = model.train()
        model.session.close()
        with pytest.raises(RuntimeError, match="closed"):
            model.train()
        return rows, losses

    agree(program)


def test_a_read_after_the_update_sees_it(agree):
    def program(model):
        with tf.control_dependencies([model.update]):
            after = model.weights * 2
        return [model.session.run(after, {model.rows: ROWS}) for _ in range(3)]

    agree(program)


def noisy_step(model, rows):
    """A loss with two dropouts, whose sizes depend on variables, and its update."""
    hidden = tf.nn.dropout(tf.tile(tf.matmul(rows, model.weights), [1, 9]), 0.3, seed=1)
    loss = tf.reduce_mean(tf.nn.dropout(hidden, 0.3, seed=2) + tf.random.normal([], seed=3))
    return loss, v1.train.GradientDescentOptimizer(0.1).minimize(loss, model.step)


def test_seeded_streams_go_on_from_run_to_run(agree):
    def program(model):
        loss, update = noisy_step(model, model.rows)
        runs = [([loss, update], 8), ([loss, update], 5), (loss, 8)] * 3
        return [model.session.run(fetches, {model.rows: ROWS[:count]}) for fetches, count in runs]

    assert agree(program).native_calls == 7


@pytest.mark.parametrize("source", ["iterator", "queue"])
def test_batches_come_from_the_session_until_they_end(agree, source):
    def program(model):
        if source == "iterator":
            data = tf.data.Dataset.from_tensor_slices((ROWS, np.arange(8))).repeat(2).batch(3)
            rows, numbers = v1.data.make_one_shot_iterator(data).get_next()
        else:
            queue = tf.queue.FIFOQueue(99, [tf.float32, tf.int64], [[3], []])
            fill = queue.enqueue_many([np.tile(ROWS, [2, 1]), np.arange(16)])
            model.session.run(fill), model.session.run(queue.close())
            rows, numbers = queue.dequeue_up_to(3)
        step = [numbers, *noisy_step(model, rows)]
        seen = [model.session.run(step) for _ in range(6)]
        with pytest.raises(tf.errors.OutOfRangeError) as error:
            model.session.run(step)
        return seen, error.value.op.name, model.session.run([model.weights, model.step])

    assert agree(program).native_calls == 5


def test_a_run_that_fails_natively_takes_one_batch(agree):
    def program(model):
        data = tf.data.Dataset.from_tensor_slices([0, 1, 7, 2, 1])
        at = v1.data.make_one_shot_iterator(data).get_next()
        step = [at, tf.gather(model.weights, at)]
        seen = [model.session.run(step) for _ in range(2)]
        with pytest.raises(tf.errors.InvalidArgumentError, match="7"):
            model.session.run(step)
        return seen, [model.session.run(step) for _ in range(2)]

    agree(program)


def test_a_draw_whose_size_depends_on_values_is_left_to_the_session(agree):
    def program(model):
        guess = tf.matmul(model.rows, model.weights)
        kept = tf.nn.dropout(tf.boolean_mask(guess, guess > 0), 0.5, seed=1)
        step = [kept, tf.random.uniform([2], seed=2)]
        return [(model.session.run(step, {model.rows: ROWS}), model.train(1)) for _ in range(4)]

    assert agree(program).native_calls == 3


@pytest.mark.parametrize("holder", ["branch", "loop", "call"])
def test_seeded_draws_inside_functions_stay_with_the_session(agree, holder):
    def program(model):
        def draw():
            return tf.random.uniform([3], seed=1) * model.scale

        noise = {
            "branch": lambda: tf.cond(model.scale > 0, draw, lambda: tf.zeros([3])),
            "loop": lambda: tf.map_fn(lambda _: draw(), tf.zeros([2]), parallel_iterations=1),
            "call": tf.function(draw),
        }[holder]()
        return [model.session.run(noise) for _ in range(4)]

    seen = agree(program, native=False, declines=True)
    assert [each.reason for each in seen.declined] == ["seeded_random"]


def test_summaries_are_made_of_the_native_results(agree):
    def program(model):
        v1.summary.scalar("loss", model.loss), v1.summary.scalar("scale", model.scale)
        v1.summary.histogram("rows", model.rows)
        step = [
            model.update,
            v1.summary.merge_all(),
            model.loss,
            tf.linalg.eigvalsh([[model.loss]]),
        ]
        seen = [model.session.run(step, {model.rows: ROWS}) for _ in range(4)]
        for row in seen:
            values = v1.Summary.FromString(row[1]).value
            row[1] = [(each.tag, np.float32(each.simple_value + each.histo.sum)) for each in values]
        return seen

    assert agree(program).native_calls == 3


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_summary_of_a_variable_comes_before_its_update(compiled, use_resource):
    with compiled(), tf.Graph().as_default():
        model = Model(use_resource)
        step = [model.update, v1.summary.histogram("weights", model.weights)]
        for _ in range(3):
            before = model.session.run(model.weights).sum()
            summary = model.session.run(step, {model.rows: ROWS})[1]
        assert v1.Summary.FromString(summary).value[0].histo.sum == pytest.approx(before)


def test_an_uncompiled_op_before_an_update_keeps_the_run_with_the_session(agree):
    def program(model):
        update = model.weights.assign_add(tf.linalg.svd(model.rows)[0][:, None])
        return [model.session.run(update, {model.rows: ROWS}) for _ in range(3)]

    seen = agree(program, native=False, declines=True)
    assert [(each.reason, each.op) for each in seen.declined] == [("unsupported_op", "Svd")]


def test_a_loop_with_a_gradient_runs_natively(agree):
    def program(model):
        body = lambda at, state: (at + 1, tf.tanh(state * model.weights))  # noqa: E731
        loss = tf.reduce_sum(tf.while_loop(lambda at, _: at < 4, body, (0, tf.ones([3, 1])))[1])
        step = [loss, *tf.gradients(loss, model.weights)]
        return [model.session.run(step) for _ in range(3)]

    agree(program)


def test_loops_run_natively(agree):
    def program(model):
        body = lambda at, total: (at + 1, total + tf.reduce_sum(model.rows[at]))  # noqa: E731
        total = tf.while_loop(lambda at, _: at < 8, body, (0, 0.0))[1]
        return [model.session.run(total, {model.rows: ROWS}) for _ in range(3)]

    agree(program)


def test_runs_that_take_turns_end_up_native_together(compiled):
    with compiled(always=False) as seen, tf.Graph().as_default():
        model = Model(use_resource=True, optimizer=v1.train.AdamOptimizer())
        feeds = {model.rows: ROWS}
        for turns in (1500, 100):
            before = seen.native_calls
            for _ in range(turns):
                model.session.run(model.update, feeds)
                model.session.run(model.loss, feeds)
        assert seen.native_calls - before == 200
        assert model.session.run(model.step) == 1600


def test_mirrors_that_keep_losing_time_are_given_up():
    ledger, runs = Ledger(), 0
    while not ledger.is_hopeless:
        runs += 1
        if not ledger.skips_run():
            ledger.affords_reload(byte_count=100)
    assert 3000 < runs < 3100


def test_no_step_is_lost_among_threads(compiled):
    with compiled(), tf.Graph().as_default():
        count = v1.Variable(0, use_resource=True)
        add, session = count.assign_add(1, read_value=False), v1.Session()
        session.run(count.initializer)

        def work():
            for _ in range(50):
                session.run(add)
                session.run(count)

        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert session.run(count) == 150
