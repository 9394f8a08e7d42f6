"""Layers, losses, optimizers and metrics called from code that has no markers."""

import pytest

LIBRARIES = ["keras", "tf_keras"]


def using(library, script):
    pytest.importorskip(library)
    return f"\n    import {library} as keras\n    keras.utils.set_random_seed(3)" + script


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_call_is_native(agree, library):
    script = """
    from stepfuse.diagnostics.report import counters
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(4, "relu"),
                              keras.layers.BatchNormalization(), keras.layers.Dense(3)])
    loss, metric = keras.losses.Huber(), keras.metrics.MeanAbsoluteError()
    optimizer = keras.optimizers.Adam(0.01)
    calls = [
        lambda i: model(np.full((2, 3), i / 9) + np.eye(2, 3), training=True),
        lambda i: loss(x, x * i),
        lambda i: metric.update_state(x, x * i) is None,
        lambda i: optimizer.apply_gradients(zip([w * i], [w])) is None,
    ]
    counts = []
    for call in calls:
        before = counters.native_calls
        seen += list(map(call, range(14)))
        counts.append(counters.native_calls - before)
    seen += [metric.result(), w, *model.weights, optimizer.iterations]
    """
    assert min(agree(using(library, script)).counts) >= 5


@pytest.mark.parametrize("library", LIBRARIES)
def test_whole_step_is_one_call(agree, library):
    script = """
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = [keras.layers.Dense(4, "tanh", kernel_regularizer="l2")]
            self.last = keras.layers.Dense(3, "softmax")
        def call(self, t, training=False):
            for layer in self.hidden:
                t = layer(t)
            return self.last(t * 2 if training else t)
    model, labels = Net(), np.array([0, 1, 2, 1])
    loss_of = keras.losses.SparseCategoricalCrossentropy()
    schedule = keras.optimizers.schedules.ExponentialDecay(0.01, 5, 0.5)
    optimizer, mean = keras.optimizers.Adam(schedule, clipnorm=1.0), keras.metrics.Mean()
    for i in range(20):
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(x, training=True)) + sum(model.losses)
        slopes = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(slopes, model.trainable_variables))
        mean(loss)
    seen += [mean.result(), *model.weights]
    """
    assert agree(using(library, script), least=14).native_calls <= 20


def test_keras_2_legacy_optimizer_and_dropout(agree):
    script = """
    model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.3)])
    optimizer = keras.optimizers.legacy.Adam(0.01)
    for i in range(20):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x, training=True) ** 2)
        optimizer.minimize(loss, model.trainable_variables, tape=tape)
    seen += model.weights
    """
    assert agree(using("tf_keras", script), least=14).native_calls <= 20


def test_masks_and_logits_travel_with_tensors(agree):
    script = """
    embed, pool = keras.layers.Embedding(5, 3, mask_zero=True), keras.layers.GlobalAvgPool1D()
    ids, target = tf.constant([[1, 2, 0], [3, 0, 0]]), tf.constant([[0.0, 0, 1], [1, 0, 0]])
    for i in range(24):
        vectors = embed(ids)
        seen.append(0)
        chances = keras.activations.softmax(pool(vectors) * 2000)
        seen.append(0)
        exact = keras.losses.categorical_crossentropy(target, chances)
        clipped = keras.losses.categorical_crossentropy(target, tf.nn.softmax(pool(vectors) * 2000))
    seen += [exact, clipped]
    """
    agree(script, least=30)


def test_inner_layers_of_a_model_with_effects_inherit_training(agree):
    script = """
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.5)])
        def call(self, t):
            seen.extend([0])
            return self.inner(t)
    model = Net()
    seen += [model(x, training=i % 2 == 0) for i in range(30)]
    """
    agree(script, least=10)


def test_added_losses(agree):
    script = """
    layer = keras.layers.Dense(2, activity_regularizer="l2")
    for i in range(16):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(layer(x) * 2)) + sum(layer.losses)
        layer.kernel.assign_sub(0.1 * tape.gradient(loss, layer.kernel))
        seen.append(layer.losses)
    """
    agree(script, least=8)


def test_attention_takes_the_mask_off_its_input(agree):
    script = """
    embed = keras.layers.Embedding(5, 4, mask_zero=True)
    attend, ids = keras.layers.MultiHeadAttention(2, 2), tf.constant([[1, 2, 0]])
    for i in range(10):
        vectors = embed(ids)
        seen.extend([0])
        y = attend(vectors, vectors)
        seen.append([y, getattr(vectors, "_keras_mask", None), y._keras_mask])
    """
    agree(script, least=8)


def test_tracing_keeps_what_another_thread_writes_to_a_model(agree):
    script = """
    import threading
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "tanh")])
    model.episodes_played, counts, done = 0, [0], threading.Event()
    # As text it has no markers, and so never takes the turn to trace from the model's calls.
    play = "while not done.wait(0.001): model.episodes_played += 1; counts[0] += 1"
    thread = threading.Thread(target=exec, args=(play, globals()))
    thread.start()
    seen += [model(x) for i in range(8)]
    done.set()
    thread.join()
    seen.append(model.episodes_played == counts[0])
    """
    assert agree(script).counts[0] > 0


@pytest.mark.parametrize(
    ("library", "effect"),
    [
        ("keras", "pass"),
        ("tf_keras", "seen.extend([errors.numpy()])"),
        pytest.param("keras", "seen.extend([errors.numpy()])", marks=pytest.mark.thorough),
        pytest.param("tf_keras", "pass", marks=pytest.mark.thorough),
    ],
)
def test_steps_of_a_model_that_runs_eagerly(agree, library, effect):
    script = f"""
    def loss(truth, guess):
        errors = tf.abs(truth - guess)
        {effect}
        return errors * 2 if tf.reduce_mean(truth) > 0 else errors * errors
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(4, "tanh"),
                              keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    model.compile("adam", loss, metrics=["mae"], weighted_metrics=["mse"], run_eagerly=True)
    rows = np.random.normal(size=(42, 3)).astype("float32")
    data = rows, rows[:, :1] * rows[:, 1:2], np.abs(rows[:, 2])
    options = dict(batch_size=4, verbose=0)
    history = model.fit(*data[:2], sample_weight=data[2], validation_data=data, epochs=3,
                        shuffle=False, **options)
    seen += [history.history, model.predict(rows, **options), *model.weights]
    """
    calls = agree(using(library, script), least=60).native_calls
    assert effect != "pass" or calls <= 120
