"""Inside a tape's block or a layer's call, writes to the user's objects do not split the run."""

import pytest

STEP = """
class Box:
    pass
a, b, history, table = Box(), Box(), [], {{}}
a.value = b.value = x * 0
a.count, a.rate = 0, 1.0
{setup}
def step(i):
    with tf.GradientTape() as tape:
        y = tf.sin(x * w)
        {effect}
        loss = tf.reduce_sum(y * y)
    w.assign_sub(0.01 * tape.gradient(loss, w))
for i in range(30):
    {before}
    step(i)
    seen.append([w * 1, a.value, b.value, a.count, a.rate, history[:], dict(table), {result}])
"""
LAYER = """
class L(keras.layers.Layer):
    def call(self, t):
        self.{name} = t * 2
        return self.{name} + 1
layer = L()
"""
JOINED = {
    "attribute": ("", "a.value = y * 2; y = y + a.value", ""),
    "old value": ("", "a.value, b.value = y + b.value, a.value * 0.5", ""),
    "numbers": ("", "a.count += 1; a.rate *= 0.9; y = y * a.rate", ""),
    "append": ("", "history.append((i, y))", ""),
    "item": ("", "table[i] = y; table['last'] = [y, y * 2]", ""),
    "list made here": ("", "a.value = rows = []; rows.append(y)", ""),
    "layer": (LAYER.format(name="last_scores"), "y = layer(y)", "layer.last_scores"),
}


@pytest.mark.parametrize("kind", JOINED)
def test_whole_step_is_one_call(agree, kind):
    setup, effect, result = JOINED[kind]
    script = STEP.format(setup=setup, effect=effect, before="pass", result=result)
    assert agree(script, least=24).native_calls <= 36


WATCHED = "class W:\n    def {}:\n        seen.append('set')\nc = W()\nvars(c)['value'] = 0"
SEEN = {
    "two names become one": ("c = b", "a.value = y * 2; y = y + c.value", "if i == 15: c = a"),
    "one name becomes two": ("c = a", "a.value = y * 2; y = y + c.value", "if i == 15: c = b"),
    "list read back": ("", "history.append(y); y = y + history[-1]", "pass"),
    "list counted": ("", "history.append(y); y = y * len(history)", "history.clear()"),
    "two lists become one": (
        "other = [x]",
        "history.append(y); y = y + other[-1]",
        "history[:] = [x]\n    if i == 15: other = history",
    ),
    "item read back": ("", "table['y'] = y * 2; y = y + table['y']", "pass"),
    "setter": (WATCHED.format("__setattr__(self, name, value)"), "c.value = y", "pass"),
    "property added": (
        "",
        "b.value = y",
        "if i == 15: Box.value = property(lambda _: 7, lambda *_: seen.append('set'))",
    ),
    "read by the library": (
        "layer = keras.layers.LeakyReLU()",
        "layer.negative_slope = 0.1; y = layer(y); layer.negative_slope = 0.5",
        "pass",
    ),
    "in a branch": ("", "if y[0, 0] > -0.4: a.value = y", "pass"),
}


@pytest.mark.parametrize("kind", SEEN)
def test_write_is_seen_in_its_place(agree, kind):
    setup, effect, before = SEEN[kind]
    agree(STEP.format(setup=setup, effect=effect, before=before, result=""), declines=True)


def test_failed_call_has_written_only_what_eager_code_does(agree):
    script = """
    history = []
    def step(k):
        with tf.GradientTape() as tape:
            history.append(tf.sin(x * w))
            loss = tf.reduce_sum(tf.gather(x * w, k))
            history.append(loss)
        return tape.gradient(loss, w)
    for i in range(30):
        try:
            step(tf.constant(i // 5))
        except tf.errors.InvalidArgumentError:
            history.append("raised")
    seen += history
    """
    agree(script, least=16)
