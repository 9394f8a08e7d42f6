"""Version 1 conditionals that a constant or a fed boolean settles, among seeded draws."""

import os
import random

import numpy as np
import pytest
import tensorflow as tf
from session_model import ROWS

v1 = tf.compat.v1
SEEDS = os.environ.get("STEPFUSE_TEST_SEEDS", "0:3")
pytestmark = pytest.mark.usefixtures("old_control_flow")


def test_old_conditionals_follow_fed_flags(agree):
    def program(model):
        training, loud = v1.placeholder_with_default(False, []), v1.placeholder(tf.bool)
        guess = tf.matmul(model.rows, model.weights)

        def train():
            with tf.control_dependencies([model.step.assign_add(1)]):
                scaled = v1.cond(loud, lambda: guess * model.weights[1], lambda: -guess)
            return tf.nn.dropout(scaled, 0.5, seed=1) + tf.random.normal([], seed=2)

        loss = tf.reduce_mean(tf.square(v1.cond(training, train, lambda: tf.tanh(guess))))
        step = [loss, v1.train.MomentumOptimizer(0.01, 0.5).minimize(loss)]
        model.session.run(v1.global_variables_initializer())
        choices = [{training: one, loud: other} for one in (True, False) for other in (True, False)]
        seen = [
            model.session.run(step, {model.rows: ROWS} | flags)
            for flags in [*choices, {loud: np.True_}] * 3
        ]
        return seen, model.session.run([model.weights, model.step])

    assert agree(program).native_calls == 10


@pytest.mark.parametrize("value", [True, False])
def test_a_constant_flag_may_be_stored_as_bytes(agree, value):
    def program(model):
        stored = v1.GraphDef()  # As in a graph that Grappler has folded.
        node = stored.node.add(name="flag", op="Const")
        node.attr["dtype"].type = node.attr["value"].tensor.dtype = tf.bool.as_datatype_enum
        node.attr["value"].tensor.tensor_content = bytes([value])
        [flag] = tf.import_graph_def(stored, return_elements=["flag:0"])
        chosen = v1.cond(flag, lambda: model.loss * 2, lambda: -model.loss)
        return [model.session.run(chosen, {model.rows: ROWS}) for _ in range(3)]

    assert agree(program).native_calls == 2


def test_a_draw_whose_values_go_unused_stays_with_the_session(agree):
    def program(model):
        flag, noise = v1.placeholder(tf.bool, []), tf.random.uniform([], seed=1)
        never = v1.cond(
            flag, lambda: model.scale, lambda: v1.cond(flag, lambda: noise, lambda: -model.scale)
        )
        return [model.session.run(each, {flag: False}) for each in [never, noise] * 3]

    seen = agree(program, native=False, declines=True)
    assert [each.reason for each in seen.declined] == ["seeded_random"]


def random_rows(chooser, model, flags, pool):
    """One more tensor of the shape of the model's rows."""
    one, other, seed = chooser.choice(pool), chooser.choice(pool), chooser.randint(1, 99)

    def arm():
        return random_rows(chooser, model, flags, pool)

    return chooser.choice(
        [
            lambda: tf.tanh(one * tf.transpose(model.weights)),
            lambda: one - other * model.scale,
            lambda: tf.nn.dropout(one, 0.2, seed=seed),
            lambda: one + tf.random.normal(tf.shape(other), seed=seed),
            lambda: one * tf.random.uniform([3], seed=seed),
            lambda: v1.cond(chooser.choice(flags), arm, lambda: other),
            lambda: v1.cond(chooser.choice(flags), lambda: one, arm),
        ]
    )()


@pytest.mark.parametrize("seed", range(*map(int, SEEDS.split(":"))))
def test_random_graphs(agree, seed):
    def program(model):
        chooser, flags = random.Random(seed), [v1.placeholder(tf.bool, []) for _ in range(2)]
        batch = v1.data.make_one_shot_iterator(tf.data.Dataset.range(99)).get_next()
        pool = [model.rows * model.weights[0], tf.sin(model.rows + tf.cast(batch, tf.float32))]
        for _ in range(6):
            pool.append(random_rows(chooser, model, flags, pool))
        sizes = [tf.reduce_mean(tf.square(each)) for each in pool]
        with tf.control_dependencies(sizes):
            update = v1.train.GradientDescentOptimizer(0.01).minimize(tf.add_n(sizes))
        fetches = [*sizes, update, update, batch, tf.linalg.eigvalsh([[chooser.choice(sizes)]])]
        runs = [
            (chooser.sample(fetches, 3), {flag: chooser.random() < 0.5 for flag in flags})
            for _ in range(3)
        ]
        return [
            model.session.run(fetched, feeds | {model.rows: ROWS[: chooser.choice([5, 8])]})
            for fetched, feeds in chooser.choices(runs, k=12)
        ], model.train(2)

    seen = agree(program, declines=True)
    assert {each.op for each in seen.declined} <= {
        "IteratorGetNext",
        "OneShotIterator",
        "RandomStandardNormal",
        "RandomUniform",
    }
