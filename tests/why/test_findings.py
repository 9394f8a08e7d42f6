"""What `why` finds in scripts that run to their end, what it advises, and what it promises."""

import pytest

START = """
import time, keras, numpy as np, tensorflow as tf
rows, targets = np.ones((640, 8), "float32"), np.ones((640, 1), "float32")
def build(*first, **options):
    model = keras.Sequential([keras.Input([8]), *first, keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model
def repeat(seconds):
    end = time.monotonic() + seconds
    return iter(lambda: time.monotonic() < end, False)
"""
AUGMENTED = """
class Shift(keras.layers.Layer):
    def call(self, batch):
        return tf.map_fn(lambda row: tf.roll(tf.sin(row), 1, 0) * 2, batch)  # Here.
    def compute_output_shape(self, shape):
        return shape
"""
CAUSES = {
    "callback": """
class Slow(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.05)  # Here.
options = tf.data.Options()
options.autotune.enabled = False  # Its thread can hold up the end of an epoch for as long again.
data = tf.data.Dataset.from_tensor_slices((rows, targets)).batch(32).with_options(options)
build().fit(data, verbose=0, callbacks=[Slow()])""",
    "python": """
tf.ones(3)
for _ in repeat(0.6):
    sorted(map(str, range(20_000)))  # Here.""",
    "model_setup": """
build().save("one.keras")
for _ in repeat(0.8):
    keras.models.load_model("one.keras")  # Here.""",
    "adapt": """
words = tf.data.Dataset.from_tensor_slices([str(n) for n in range(3000)]).batch(1)
keras.layers.StringLookup().adapt(words)  # Here.""",
    "metric": """
area = keras.metrics.AUC()
for _ in repeat(0.6):
    area.update_state(targets, targets)  # Here.""",
    "tracing": """
def deep(x):
    for _ in range(1500):
        x = tf.sin(x) + 1
    return x
tf.function(deep)(rows)  # Here.""",
    "library_loop": """
total = tf.foldl(lambda a, b: tf.sin(tf.cos(a) * b) + b, tf.ones(6000))  # Here.""",
    "collection": """
import gc
gc.unfreeze()
tf.ones(3)
for _ in range(8):
    keras.utils.clear_session()  # Here.""",
    "epoch_end": """
def batches():
    while True:
        yield rows[:8], targets[:8]
        time.sleep(0.8)
spec = tf.TensorSpec([8, 8]), tf.TensorSpec([8, 1])
data, model = tf.data.Dataset.from_generator(batches, output_signature=spec).prefetch(2), build()
model.fit(data, steps_per_epoch=1, verbose=0)  # Here.""",
    "kernel": """
@tf.function
def best(scores):
    return tf.math.top_k(scores, 2000).indices  # Here.
scores = tf.random.normal([8, 20_000])
for _ in repeat(1):
    best(scores)""",
}


def marked_line(text):
    return 1 + ["# Here." in line for line in text.splitlines()].index(True)


def of_kind(result, kind):
    return next(finding for finding in result.findings if finding["kind"] == kind)


@pytest.mark.parametrize("kind", CAUSES)
def test_the_largest_cost_comes_first_with_its_line(why, script, kind):
    first = why(script(text := START + CAUSES[kind])).findings[0]
    assert (first["kind"], first["line"]) == (kind, marked_line(text))
    calls = {"callback": "on_train_batch_end", "model_setup": "load_model", "kernel": "TopKV2"}
    assert calls.get(kind, "") in first["evidence"]
    if kind in ("callback", "python", "model_setup"):
        assert (first["stepfuse_run"], first["stepfuse_run_seconds"]) == ("does not help here", 0)


@pytest.mark.parametrize(
    "profiling",
    [
        "with tf.profiler.experimental.Profile('logs'):\n    fit(1)\nfit(60)",
        "board = keras.callbacks.TensorBoard('logs', profile_batch=(2, 20))\nfit(40, [board])",
        "tf.profiler.experimental.start('logs')\nfit(30)",
    ],
)
def test_a_loop_is_found_beside_the_scripts_own_profiler(why, script, profiling):
    text = f"{START}{AUGMENTED}model = build(Shift())\n"
    text += (
        "fit = lambda n, *c: model.fit(rows.repeat(n, 0), targets.repeat(n, 0), 128, 1, 0, *c)\n"
    )
    text += profiling
    assert of_kind(why(script(text)), "graph_loop")["line"] == marked_line(text)


def test_a_step_under_xla_has_its_ops_counted(why, script):
    text = START + "build(jit_compile=True).fit(rows, targets, 2, 10_000, 0)"
    evidence = of_kind(why("--seconds", 1, script(text)), "small_step")["evidence"]
    assert "compiled by XLA" in evidence
    assert "about 1 ops" not in evidence


def test_loops_of_one_trip_or_none_are_pointed_out(why, script):
    text = """import tensorflow as tf
@tf.function
def f(x, limit):
    for _ in tf.range(0, 10, 2000):
        x += 1
    for _ in tf.range(3):
        for _ in tf.range(2, 2):
            x += 1
    for _ in tf.range(limit):
        x += 1
    x = tf.while_loop(lambda i, _: i < 1, lambda i, x: (i + 1, x + 1), (0, x))[1]
    return tf.map_fn(tf.sin, x[None])
f(tf.ones(3), tf.constant(1))
"""
    found = [it for it in why(script(text)).findings if it["kind"] == "short_loop"]
    assert {it["line"]: "never" in it["evidence"] for it in found} == {4: False, 7: True, 11: False}


def test_advice_leaves_out_what_the_script_does(why, script):
    text = """
def slow(batch):
    return tf.linalg.svd(tf.ones([400, 400]) * batch[0, 0])[0][0] * batch, targets[:8]
data = tf.data.Dataset.from_tensor_slices(rows).batch(8).repeat().map(slow, 2)  # Here.
build().fit(data.prefetch(2), steps_per_epoch=10**6, verbose=0)"""
    first = why("--seconds", 1.5, script(START + text)).findings[0]
    assert (first["kind"], first["line"]) == ("input_pipeline", marked_line(START + text))
    assert not any(word in first["advice"] for word in ("batch()", "num_parallel", "prefetch"))


def test_the_end_of_an_epoch_over_arrays_is_not_blamed_on_its_steps(why, script):
    """TensorFlow's own wait comes of a race, so a sleep in Keras's file stands in for it."""
    text = """
from keras.src.trainers import epoch_iterator
stock, code = epoch_iterator.EpochIterator.reset, "lambda self: time.sleep(0.6) or stock(self)"
epoch_iterator.EpochIterator.reset = eval(compile(code, epoch_iterator.__file__, "eval"))
build().evaluate(rows, targets, verbose=0)"""
    assert "pass a Dataset" in of_kind(why(script(START + text)), "epoch_end")["advice"]


def test_predict_gets_no_advice_on_training(why, script):
    text = "build(steps_per_execution=2).predict(np.ones((10**5, 8), 'float32'), 1, 0)"
    advice = of_kind(why("--seconds", 1, script(START + text)), "small_step")["advice"]
    assert "batch size" in advice
    assert "learning rate" not in advice
    assert "steps_per_execution" not in advice


def test_new_models_are_not_blamed_on_a_tf_function(why, script):
    found = of_kind(
        why(script(START + "for _ in range(14):\n    build().predict(rows[:4])")), "retrace"
    )
    assert "new model" in found["evidence"]
    assert "tf.function" not in found["evidence"] + found["advice"]


@pytest.mark.parametrize("effect", ["", "seen.add(x.numpy()[0])"])
def test_a_gain_is_promised_only_where_the_tracer_can_take_the_code(why, script, effect):
    text = f"""
x, seen = tf.ones(3), set()
for _ in repeat(1.5):
    x = tf.tanh(x) * 2 + tf.sin(x){" * x.numpy()[1]" * bool(effect)}
    {effect}"""
    result = why(script(START + text))
    first = result.findings[0]
    assert first["kind"] == "eager"
    if effect:
        assert (result.stepfuse_run_seconds, first["stepfuse_run"]) == (0, "does not help here")
        assert "would not make this noticeably faster" in " ".join(result.stdout.split())
    else:
        assert first["stepfuse_run_seconds"] > first["seconds"] / 2


def test_names_and_source_are_shown_as_text(python, tmp_path):
    name = "caf\udce9 \x1b[2J.py"
    text = "import tensorflow as tf\n"
    text += "while True:\n    tf.ones(3) + 1  # \x1b]0;title\x07 \u00e9\n"
    (tmp_path / name).write_text(text, "utf-8")
    words = "--seconds", 0.8, "--html", "why.html", "--json", "why.json", name
    result = python("-m", "stepfuse", "why", *words, PYTHONIOENCODING="ascii")
    assert result.returncode == 0, result.stderr
    for shown in result.stdout, (tmp_path / "why.html").read_text("utf-8"):
        assert "\x1b" not in shown
        assert r"caf\udce9 \x1b[2J.py:3" in shown
        assert r"\x1b]0;title" in shown
