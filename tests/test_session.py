"""TensorFlow 1 graphs. Each program runs on stock and compiled, with both kinds of variable."""

import threading

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1
ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


class Model:
    def __init__(self, use_resource, optimizer=None):
        self.rows = v1.placeholder(tf.float32, [None, 3], "rows")
        self.scale = v1.placeholder_with_default(1.0, [])
        start = tf.constant([[0.5], [-1.0], [2.0]])  # Shared, as are their assignments' inputs.
        self.weights, other = (v1.Variable(start, use_resource=use_resource) for _ in range(2))
        self.step = v1.Variable(0, trainable=False, use_resource=use_resource)
        guess = tf.matmul(self.rows, self.weights) + tf.tanh(tf.matmul(self.rows, other))
        self.loss = tf.reduce_mean(tf.square(guess - 1) * self.scale, name="loss")
        optimizer = optimizer or v1.train.GradientDescentOptimizer(0.1)
        self.update = optimizer.minimize(self.loss, self.step)
        self.session = v1.Session()
        self.initialize = v1.global_variables_initializer()
        self.session.run(self.initialize)

    def train(self, steps=3):
        feeds = {self.rows: ROWS}
        return [self.session.run([self.update, self.loss], feeds)[1] for _ in range(steps)]


@pytest.fixture(params=["resource", "reference"])
def agree(request, compiled):
    """Runs `program(model)` on both sides, and compares what it returns."""

    def check(program, optimizer=lambda: None, **options):
        def run():
            with tf.Graph().as_default():
                return program(Model(request.param == "resource", optimizer()))

        expected = run()
        with compiled(**options) as seen:
            actual = run()
        tf.nest.assert_same_structure(actual, expected)
        for ours, theirs in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
            assert type(ours) is type(theirs)
            if isinstance(theirs, np.ndarray | np.generic):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, strict=True)
            else:
                assert ours == theirs
        return seen

    return check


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


def test_iterators_and_seeded_streams_stay_with_the_session(agree):
    def program(model):
        batch = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9)).get_next()
        noise = tf.random.uniform([2], seed=1)
        fetch = model.session.run
        return [(fetch(batch), fetch(noise), model.train(1)) for _ in range(4)]

    seen = agree(program, declines=True)
    assert {each.reason for each in seen.declined} == {"unsupported_op", "seeded_random"}


def test_loops_run_natively(agree):
    def program(model):
        body = lambda at, total: (at + 1, total + tf.reduce_sum(model.rows[at]))  # noqa: E731
        total = tf.while_loop(lambda at, _: at < 8, body, (0, 0.0))[1]
        return [model.session.run(total, {model.rows: ROWS}) for _ in range(3)]

    agree(program)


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
