"""Version 1 conditionals, loops and TensorArrays whose course is known only at run time."""

import os
import random

import pytest
import tensorflow as tf
from session_model import ROWS, Model

from stepfuse.frontends.session.convert import arrays
from stepfuse.graph.version1 import ARRAY_OPS

v1 = tf.compat.v1
SEEDS = os.environ.get("STEPFUSE_TEST_SEEDS", "0:2")
pytestmark = pytest.mark.usefixtures("old_control_flow")


def train(model, result, steps=4):
    loss = tf.reduce_mean(tf.square(result - 0.3)) + model.loss
    optimizer = v1.train.GradientDescentOptimizer(0.02)
    slopes = optimizer.compute_gradients(loss)
    with tf.control_dependencies([loss]):
        update = optimizer.apply_gradients(slopes)
    rows = [ROWS * (-1) ** step + step / 8 for step in range(steps)]
    losses = [model.session.run([loss, update], {model.rows: each}) for each in rows]
    return losses, model.session.run(model.weights)


def scanned(rows, weights):
    states = tf.scan(lambda state, row: tf.tanh(state * weights + row), rows, weights)
    return states + tf.scan(tf.multiply, tf.sin(states), reverse=True)


def branch_for_each_row(rows, weights):
    return tf.map_fn(lambda row: v1.cond(row[0] > 0, lambda: row * weights, lambda: -row), rows)


def nested_maps(rows, weights):
    return tf.map_fn(lambda row: tf.map_fn(lambda x: tf.sin(x * weights), row * weights), rows)


def loop_in_a_branch(rows, weights):
    return v1.cond(rows[0, 0] > 0, lambda: scanned(rows, weights), lambda: rows * weights)


def growing(rows, weights):
    def body(at, state, array):
        return at + 1, state * 0.5, array.write(at, state * weights)

    first = (0, rows[0], tf.TensorArray(tf.float32, 0, dynamic_size=True))
    return tf.while_loop(lambda at, state, _: tf.norm(state) > 0.01, body, first)[2].stack()


def read_twice(rows, weights):
    array = tf.TensorArray(tf.float32, 9, clear_after_read=False, element_shape=[3])
    array = array.scatter([7, 0, 2], rows[:3] * weights).write(1, weights)
    return array.gather([2, 2, 1, 5]) * array.read(7) + tf.cast(array.size(), tf.float32)


def gathered(rows, weights):
    def body(at, total):
        return at + 1, tf.concat([total, tf.gather(weights, [at % 3]) * rows[at, 0]], 0)

    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return tf.while_loop(lambda at, _: at < 5, body, (0, weights), shapes)[1]


@pytest.mark.parametrize(
    "function",
    [scanned, branch_for_each_row, nested_maps, loop_in_a_branch, growing, read_twice, gathered],
)
def test_training_through(agree, function):
    def program(model):
        return train(model, function(model.rows, model.weights[:, 0]))

    assert agree(program).native_calls == 3


def test_a_schedule_and_an_update_in_one_arm(agree):
    def program(model):
        rate = v1.train.piecewise_constant(model.step, [1, 3], [0.1, 0.01, 0.5])
        with tf.control_dependencies([rate, model.loss]):
            is_even = tf.equal(model.step % 2, 0)
            grown = v1.cond(is_even, lambda: model.weights.assign_add([[rate]] * 3), lambda: ROWS)
        with tf.control_dependencies([grown]):
            count = model.step.assign_add(1)
        runs = [model.session.run([rate, count], {model.rows: ROWS}) for _ in range(6)]
        return runs, model.session.run(model.weights)

    assert agree(program).native_calls == 5


def test_a_loop_that_writes_a_variable(agree):
    def program(model):
        def body(at):
            with tf.control_dependencies([v1.scatter_add(model.weights, at % 3, [1.0])]):
                return at + 1

        count = tf.while_loop(lambda at: at < tf.shape(model.rows)[0], body, [0])
        counts = [model.session.run(count, {model.rows: ROWS[:size]}) for size in (8, 8, 0, 4)]
        return counts, model.session.run(model.weights)

    assert agree(program).native_calls == 3


def test_an_array_keeps_to_the_shape_of_its_first_item(agree):
    def program(model):
        other = v1.placeholder(tf.float32, [None, 3])
        array = tf.TensorArray(tf.float32, 2).write(0, model.rows).write(1, other)
        total = tf.reduce_sum(array.read(0)) + tf.reduce_sum(array.read(1))
        totals = [model.session.run(total, {model.rows: ROWS, other: -ROWS / 2}) for _ in range(3)]
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.session.run(total, {model.rows: ROWS, other: ROWS[:2]})
        return totals

    agree(program)


def test_pieces_are_concatenated(agree):
    def program(model):
        def body(at, array):
            return at + 1, array.write(at, model.rows[:at] * model.weights[0])

        first = (0, tf.TensorArray(tf.float32, 4, infer_shape=False))
        joined = tf.while_loop(lambda at, _: at < 4, body, first)[1].concat()
        return [model.session.run(joined, {model.rows: ROWS}) for _ in range(3)]

    assert agree(program).native_calls == 2


@pytest.mark.parametrize(
    ("writes", "reads"), [([0, 0], [0, 1]), ([0, 1], [1, 1]), ([0, 1], [0, 2]), ([0, 3], [0, 1])]
)
def test_a_misused_array_raises_the_error_of_stock(agree, writes, reads):
    def program(model):
        written, read = (v1.placeholder(tf.int32, [2]) for _ in range(2))
        array = tf.TensorArray(tf.float32, 3, infer_shape=False)
        array = array.write(written[0], model.rows).write(written[1], -model.rows)
        total = array.read(read[0]) * array.read(read[1])
        feeds = {model.rows: ROWS, written: [0, 1], read: [1, 0]}
        totals = [model.session.run(total, feeds) for _ in range(3)]
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"TensorArray|Tried to"):
            model.session.run(total, feeds | {written: writes, read: reads})
        return totals

    agree(program)


def test_a_result_that_may_share_a_variable_s_memory(agree):
    def program(model):
        chosen = v1.cond(model.loss > 0, lambda: model.weights, lambda: -model.weights)
        with tf.control_dependencies([chosen]):
            update = model.weights.assign_add(tf.ones([3, 1]))
        with tf.control_dependencies([update]):
            late = chosen * 2
        return [model.session.run(late, {model.rows: ROWS}) for _ in range(3)]

    seen = agree(program, native=False, declines=True)
    assert seen.native_calls == 2 or [each.reason for each in seen.declined] == ["session"]


@pytest.mark.parametrize("is_foldable", [False, True])
def test_a_seeded_draw_that_an_arm_may_not_make_stays_with_the_session(agree, is_foldable):
    def program(model):
        noise = tf.random.uniform([], seed=1)
        if is_foldable:
            chosen = v1.cond(tf.size(noise) > 1, lambda: noise * 2, lambda: model.loss)
        else:
            chosen = v1.cond(
                model.rows[0, 0] > 0, lambda: tf.random.normal([], seed=2), lambda: noise
            )
        feeds = [{model.rows: ROWS * sign} for sign in (1, -1, 1, 1, -1)]
        return [model.session.run(each, feed) for feed in feeds for each in (chosen, noise)]

    seen = agree(program, native=False, declines=True)
    assert [each.reason for each in seen.declined] == ["seeded_random"]


def test_a_seeded_draw_of_the_size_of_a_loop_s_result(agree):
    def program(model):
        states = scanned(model.rows, model.weights[:, 0])
        return train(model, tf.nn.dropout(states, 0.5, seed=3))

    assert agree(program).native_calls == 3


def test_irregular_wiring_stays_with_the_session(agree):
    def program(model):
        dead, alive = tf.raw_ops.Switch(data=model.loss, pred=model.loss > 0)
        other, _ = tf.raw_ops.Switch(data=model.loss, pred=model.loss > -1)
        fetches = alive * 2, tf.raw_ops.Merge(inputs=[dead, other, alive])[0]
        return [model.session.run(each, {model.rows: ROWS}) for each in fetches * 3]

    seen = agree(program, native=False, declines=True)
    assert [each.reason for each in seen.declined] == ["session"] * 2


def test_a_loop_is_copied_sooner_than_plain_ops_and_a_branch_later(compiled):
    with compiled(always=False) as seen, tf.Graph().as_default():
        model, calls = Model(use_resource=True), []
        for result in (
            scanned(model.rows, model.weights[:, 0]),
            v1.cond(model.loss > 1, lambda: model.loss, lambda: -model.loss),
        ):
            for _ in range(200):
                model.session.run(result, {model.rows: ROWS})
            calls.append(seen.native_calls)
    assert 100 < calls[0] == calls[1]


def test_a_program_that_keeps_failing_is_given_up(agree):
    def program(model):
        array = tf.TensorArray(tf.float32, 2, infer_shape=False)
        first = array.write(0, model.rows).write(1, model.rows[1:]).gather([0])
        return [model.session.run(first, {model.rows: ROWS}) for _ in range(110)]

    seen = agree(program, native=False, declines=True)
    assert [each.reason for each in seen.declined] == ["failed_natively"]


class RandomFlow:
    """Builds vectors of three numbers, from others, through nested conditionals and loops."""

    def __init__(self, seed, model):
        self.chooser, self.model = random.Random(seed), model
        self.flag = v1.placeholder_with_default(True, [])

    def vector(self, pool, tests, depth):
        kinds = [self.arithmetic, self.branch, self.branch, self.loop, self.scan, self.map]
        pool = list(pool)
        for _ in range(self.chooser.randint(1, 2)):
            pool.append(self.chooser.choice(kinds if depth else kinds[:1])(pool, tests, depth - 1))
        return pool[-1]

    def pick(self, pool):
        return self.chooser.choice(pool[-2:] if self.chooser.random() < 0.6 else pool)

    def arithmetic(self, pool, _tests, _depth):
        return tf.sin(self.pick(pool) * tf.reshape(self.model.weights, [3]) + self.pick(pool))

    def branch(self, pool, tests, depth):
        fresh = self.pick(pool)[self.chooser.randrange(3)] > 0.123
        test = self.chooser.choice([fresh, fresh, self.flag, *tests])

        def arm():
            is_plain = self.chooser.random() < 0.3
            return self.pick(pool) if is_plain else self.vector(pool, [*tests, test], depth)

        return v1.cond(test, arm, arm)

    def loop(self, pool, tests, depth):
        rows = tf.TensorArray(tf.float32, 3, clear_after_read=False)
        rows = rows.unstack(self.model.rows[:3] * self.pick(pool))

        def body(at, one, other):
            row = v1.cond(one[0] > 0, lambda: rows.read(at), lambda: other)
            return at + 1, other, self.vector([*pool, one, row], tests, depth)

        iterations = self.chooser.choice([2, 3, tf.cast(abs(self.pick(pool)[0]) * 3, tf.int32) % 4])
        first = (0, self.pick(pool), self.pick(pool))
        return self.chooser.choice(tf.while_loop(lambda at, *_: at < iterations, body, first)[1:])

    def scan(self, pool, tests, depth):
        def step(state, row):
            return self.vector([*pool, state, row], tests, depth)

        rows = self.model.rows[:3] * self.pick(pool)
        states = tf.scan(step, rows, self.pick(pool), reverse=self.chooser.random() < 0.3)
        return self.chooser.choice([states[-1], tf.reduce_mean(states, 0)])

    def map(self, pool, tests, depth):
        rows = tf.stack([self.pick(pool), self.pick(pool)])
        return tf.reduce_mean(tf.map_fn(lambda x: self.vector([*pool, x], tests, depth), rows), 0)


@pytest.mark.parametrize("seed", range(*map(int, SEEDS.split(":"))))
def test_random_nests(agree, seed):
    def program(model):
        pool = [model.rows[0], model.rows[1] * model.weights[:, 0]]
        result = RandomFlow(seed, model).vector(pool, [], depth=2 + seed % 5 // 4)
        return train(model, result)

    assert agree(program).native_calls == 3


def test_every_array_op_that_is_admitted_can_be_copied():
    assert arrays._COPIERS.keys() == ARRAY_OPS
