"""Runs and layer calls under tapes that Python holds."""

import textwrap

import pytest

from stepfuse.frontends.eager.execute import taped

MODEL = """
    layers = [keras.Input([3]), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
"""


def test_gradients_of_intermediate_and_unconnected_names(agree):
    script = """
    unused, zero = tf.Variable(1.0), tf.Variable(0.0)
    for i in range(12):
        with tf.GradientTape() as tape:
            hidden = tf.tanh(x * w)
            aside = tf.math.log(zero * unused + 0 * hidden)
            loss = tf.reduce_sum(hidden ** 2)
        seen.append(len(seen))
        w.assign_add([0.1, 0.1, 0.1])
        seen.append(tape.gradient(loss, [hidden, w, unused]))
    """
    agree(script, least=12)


def test_model_call_has_a_native_backward_pass(agree):
    script = """
    def slopes():
        with tf.GradientTape() as tape:
            tape.watch(x)
            [y] = [model(x) for _ in seen.extend([0]) or [0]]
        return tape.gradient(y, [x, *model.trainable_variables])
    for i in range(20):
        seen.append(slopes())
    """
    agree(MODEL + script, least=22)


def test_second_derivatives_jacobians_and_forward_mode(agree):
    script = """
    def field(t):
        return tf.sin(model(t) * w[:2])
    for i in range(12):
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = field(x)
                seen.extend([0])
            slope = inner.gradient(y, x)
        seen.append(outer.gradient(slope, [x, w, *model.trainable_variables]))
    seen.append(outer.jacobian(y, w))
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = field(x)
    seen.append(accumulator.jvp(y))
    """
    agree(MODEL + script, least=12)


CUSTOM = """
@tf.custom_gradient
def clipped(t):
    inside = tf.abs(t) < limit
    return tf.sign(t), lambda upstream: tf.where(inside, upstream, 0.0) * limit
class Reversal(keras.layers.Layer):
    @tf.custom_gradient
    def flip(self, t):
        return t, lambda upstream: -limit * upstream
    def call(self, t):
        @tf.custom_gradient
        def both(a, b):
            def slopes(first, second):
                return first * 3, first + second
            return (a + b, a - b), slopes
        return both(self.flip(t), t)[0]
layer = Reversal()
for i in range(24):
    limit = 1.0 if i < 12 else 0.5
    with tf.GradientTape() as tape:
        hidden = x * w
        {between}
        loss = tf.reduce_sum(tf.sin({expression}))
    slope = tape.gradient(loss, w)
    seen.append(slope)
"""


@pytest.mark.parametrize("expression", ["clipped(hidden) * w", "layer(hidden)"])
def test_custom_gradient_joins_the_trace(agree, expression):
    assert agree(CUSTOM.format(between="", expression=expression), least=20).native_calls <= 26


@pytest.mark.parametrize(
    ("between", "expression"),
    [("seen.extend([i])", "clipped(hidden) * w"), ("", "tf.map_fn(lambda r: clipped(r), hidden)")],
)
def test_custom_gradient_that_no_tape_of_ours_sees_stays_eager(agree, between, expression):
    agree(CUSTOM.format(between=between, expression=expression), least=0, declines=True)


def test_partitions_crops_and_averaged_losses_join_one_trace(agree):
    script = """
    for i in range(20):
        with tf.GradientTape() as tape:
            rows = tf.image.random_crop(x * w, (3, 2))
            signs = tf.cast(rows[:, 0] > 0, tf.int32)
            parts = tf.dynamic_partition(rows, signs, 2)
            places = tf.dynamic_partition(tf.range(3), signs, 2)
            joined = tf.dynamic_stitch(places, [parts[0] * 2, tf.sin(parts[1])])
            loss = tf.nn.compute_average_loss(joined[:, 1], global_batch_size=8)
            loss += tf.nn.scale_regularization_loss(tf.nn.l2_loss(w))
        slope = tape.gradient(loss, w)
        counts = tf.math.confusion_matrix(signs, 1 - signs, 2)
        seen.append([parts, loss, slope, counts])
    """
    assert 17 <= agree(script, least=17).native_calls <= 20


def test_sparse_tensors_are_inputs_of_a_guarded_shape(agree):
    script = """
    for i in range(40):
        rows = 4 if i < 20 else 6
        links = tf.SparseTensor([[0, i % 4], [3, 1]], [1.0 + i, 2.0], [rows, 4])
        with tf.GradientTape() as tape:
            tape.watch(links.values)
            spread = tf.sparse.sparse_dense_matmul(links, x * w) / links.shape[0]
            loss = tf.reduce_sum(tf.sin(spread))
        slopes = tape.gradient(loss, [w, links.values])
        dense = tf.sparse.to_dense(links)
        seen.append([spread, slopes, dense])
    """
    agree(script, least=34)


def test_sparse_gradient_stays_sparse(agree):
    script = """
    table, ids = keras.layers.Embedding(5, 3), tf.constant([1, 3, 1])
    for i in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(table(ids) ** 2 * w)
            seen.extend([0])
        seen.append(tape.gradient(loss, table.trainable_variables))
    """
    agree(script, least=8)


def test_spent_tape_stays_spent(agree):
    script = """
    for i in range(8):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x * w))
        slope = tape.gradient(loss, w)
    seen += [slope, tape.watched_variables()]
    try:
        tape.gradient(loss, w)
    except RuntimeError as error:
        seen.append(str(error))
    """
    agree(script, least=3)


def test_paused_tape_records_nothing(agree):
    script = """
    for i in range(14):
        with tf.GradientTape() as tape:
            y = tf.tanh(w * 2) + 1
            seen.extend([0])
            with tape.stop_recording():
                z = tf.tanh(w * 3) + 1
            loss = y * z
        seen.append(tape.gradient(loss, w))
    """
    agree(script, least=8)


EPISODES = """
for episode in range(6):
    terms = []
    with tf.GradientTape({options}) as tape:
        tape.watch(model.trainable_variables[0].value)
        for step in range(20 + episode):
            action = model(x * w)
            term = tf.reduce_sum(tf.sin(action) * action) / 7
            terms.extend([term])
        loss = sum(terms)
    seen.append([loss, tape.gradient(loss, [w, *model.trainable_variables, terms[3]])])
"""


@pytest.mark.parametrize("options", ["", "persistent=True", "watch_accessed_variables=False"])
def test_an_episode_runs_backward_without_python_for_each_step(agree, monkeypatch, options):
    calls, run = [], taped._Piece._run
    monkeypatch.setattr(taped._Piece, "_run", lambda *args: calls.append(0) or run(*args))
    agree(textwrap.dedent(MODEL) + EPISODES.format(options=options), least=300)
    assert 0 < len(calls) <= 12


def test_a_variable_that_is_watched_late_has_no_earlier_gradient(agree):
    script = """
    fixed = tf.Variable([1.0, 2.0, 3.0], trainable=False)
    for i in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(x * w * fixed))
            seen.extend([i])
            tape.watch(fixed)
        seen.append(tape.gradient(loss, [w, fixed]))
    """
    agree(script, least=8)


def test_sums_of_lists_of_any_length_share_a_program(agree):
    script = """
    for i in range(24):
        terms = [*tf.unstack(tf.tile(x, [5 + i, 1]) * float(i))]
        seen.extend([i])
        total = sum(terms)
        seen.extend([total])
    terms[-1] = tf.constant(2.0)
    for i in range(4):
        total = sum(terms)
        seen.extend([total])
    """
    agree(script, least=20)
