"""A branch that a tensor decides is part of a run, and gives what eager code gives."""

import pytest

TRAINING = """
v = tf.Variable([1.0, 0.5, -0.5])
{setup}
def step(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(f(rows)))
    slopes = tape.gradient(loss, [w, v])
    w.assign_sub(0.01 * slopes[0])
    return loss, slopes
for i in range(30):
    result = step(x * (i % 5 - 1.5))
    seen.append(result)
"""
FORMS = {
    "cond for each row": """
def f(t):
    return tf.stack([tf.cond(r[0] > 0, lambda: r * w, lambda: r * v + w) for r in t])""",
    "cond in map_fn": """
def f(t):
    return tf.map_fn(lambda r: tf.cond(r[0] > 0, lambda: r * w, lambda: r * v + w), t)""",
    "if that appends": """
def f(t):
    out = []
    for r in t:
        if r[0] > 0:
            out.append(r * w)
        else:
            scaled = r * v
            out.append(scaled + w)
    return tf.stack(out)""",
    "elif and continue": """
def f(t):
    total = w * v
    for r in t:
        if r[0] > 1:
            continue
        elif r[0] > 0 and not r[1] > 1:
            total += r * w
        total = total * 0.9
    return total""",
    "early returns": """
def f(t):
    y = t * w * v
    if tf.reduce_sum(t[0]) > 1:
        return y * y
    if t[0, 0] > 0 or t[1, 0] < -0.9:
        if t.shape[0] == 4:
            return -y
    return y""",
    "list changed in one arm": """
def g(t):
    pair = [t, v * 1]
    if t[0, 0] > 0:
        return [t * w, w * v]
    pair[0] = t * w * 2
    return pair
def f(t):
    first, second = g(t)
    return first * second""",
    "expression": """
def f(t):
    first, second = (t * w, v * 2) if t[0, 0] else (t, v * w)
    return first * second""",
    "numbers": """
def f(t):
    count, gain, flipped = 1, 0.1, False
    for r in t:
        if r[0] > 0:
            count, gain, flipped = count + 1, gain * 3, not flipped
    y = t * w * v / count * gain
    return -y if flipped and count < 9 else y""",
    "dict": """
def f(t):
    parts = {"a": t * w, "b": v}
    if t[0, 0] > 0:
        parts["a"] = parts["a"] * 2
    other = tf.cond(t[0, 1] > 0, lambda: {"c": w}, lambda: {"c": w})
    return parts["a"] * parts["b"] * other["c"]""",
    "layers": """
a, b = keras.layers.Dense(3, "softmax"), keras.layers.Dense(3, "softmax")
a(x), b(x)
def f(t):
    p = a(t * w * v * 400) if t[0, 0] > 0 else b(t * w * v * 400)
    return keras.losses.categorical_crossentropy(tf.ones_like(p), p) / 400""",
    "assignments": """
flips = tf.Variable(0.0)
def f(t):
    tf.cond(t[0, 0] > 0, lambda: flips.assign_add(1.0), lambda: flips.assign(flips * 0.5))
    if flips:
        flips.assign_add(0.25)
    return t * w * v + flips""",
    "array": """
def f(t):
    rows = tf.TensorArray(tf.float32, size=4)
    for k in range(4):
        rows.write(k, t[k] * w * v) if t[k, 0] > 0 else rows.write(k, w * v)
    return rows.stack()""",
    "second derivative": """
def f(t):
    with tf.GradientTape() as inner:
        inner.watch(t)
        y = tf.cond(t[0, 0] > 0, lambda: tf.sin(t * w * v), lambda: t * t * w * v)
    return inner.gradient(y, t)""",
}


@pytest.mark.parametrize("form", FORMS)
def test_whole_step_is_one_call(agree, form):
    assert agree(TRAINING.format(setup=FORMS[form]), least=26).native_calls <= 45


# A graph's branch would give something else in each of these.
UNLIKE_A_GRAPH = {
    "no gradient": "def f(t): return t * w * v if t[0, 0] > 0 else t * w",
    "unused infinite slope": """
def f(t):
    y = tf.maximum(t[0] * w * v * [1, -1, -1], 0) + 0 * w * v
    length = tf.norm(y)
    if length > 0:
        y = y / length
    return y + w * v""",
    "sparse in one arm": "def f(t): return w * (tf.gather(v, [0, 0, 1]) if t[0, 0] > 0 else v * 2)",
    "sparse unless an arm runs": """
def f(t): return w * tf.gather(v, [0, 0, 1]) * (v * 2 if t[0, 0] > 0 else t[0])""",
    "number or tensor": "def f(t): return w * v * (2.0 if t[0, 0] > 0 else t[0, 1])",
    "two shapes": "def f(t): return w * v * (t if t[0, 0] > 0 else t[:2])",
    "one iterator": """
def f(t):
    pairs = zip([w, v], [t, t])
    if t[0, 0] > 0:
        return w * v + sum(a * b for a, b in pairs)
    return w * v - sum(a * b for a, b in pairs)""",
    "one of two lists": """
def f(t):
    left, right = [t * w], [t * v]
    chosen = left if t[0, 0] > 0 else right
    chosen[0] = t * w * v
    return left[0] * 2 + right[0]""",
    "a list and its old name": """
def f(t):
    old = new = [t * w]
    if t[0, 0] > 0:
        new = [t * w * 2]
    old[0] = t * w * v
    return new[0] + old[0]""",
    "source passed through": """
def f(t):
    with tf.GradientTape() as inner:
        base = t * w * v
        y = base if t[0, 0] > 0 else base * 2
        total = y * base
    return inner.gradient(total, y)""",
    "source from an arm": """
def f(t):
    with tf.GradientTape() as inner:
        if t[0, 0] > 0:
            y = t * w
            total = y * y
        else:
            y = t * v
            total = tf.sin(y)
        total += y
    return inner.gradient(total, y) * w""",
    "unwatched source": """
def f(t):
    with tf.GradientTape() as inner:
        y = t * w if t[0, 0] > 0 else t * t * w
    return y * v * (inner.gradient(y, t) is None)""",
    "losses": """
layer = keras.layers.ActivityRegularization(l2=1.0)
def f(t):
    y = layer(t * w * v)
    if t[0, 0] > 0:
        y = layer(y * 2)
    return y + layer.losses[0]""",
    "effect in an arm": """
def f(t):
    if t[0, 0] > 0:
        seen.append("taken")
    return t * w * v""",
    "draw in an arm": """
def f(t): return t * w * v + (tf.random.uniform([]) if t[0, 0] > 0 else t[0, 0])""",
}


@pytest.mark.parametrize("case", UNLIKE_A_GRAPH)
def test_eager_meaning_is_kept(agree, case):
    agree(TRAINING.format(setup=UNLIKE_A_GRAPH[case]), least=0, declines=True)


def test_names_of_the_module(agree):
    script = """
    last, count = x, 0
    for i in range(30):
        y = tf.sin(x * w * i)
        if y[0, 0] > 0:
            last = y * 2
            count += 1
        z = last + y
        seen.append([z, last, count, type(count).__name__])
    """
    assert agree(script, least=24).native_calls <= 32


def test_unused_op_in_an_arm_still_raises(agree):
    script = """
    def f(t, k):
        if tf.reduce_min(t) < 0:
            unused = tf.gather(t, k)
        return tf.sin(t * w) + 1
    for i in range(30):
        try:
            y = f(x, tf.constant(i // 5))
        except tf.errors.InvalidArgumentError:
            y = "raised"
        seen.append(y)
    """
    assert agree(script, least=16).native_calls <= 20


def test_assertion_on_a_tensor(agree):
    script = """
    def f(t):
        y = tf.sin(t * w)
        assert tf.reduce_max(t) < 25
        return y + 1
    for i in range(30):
        try:
            y = f(x * i)
        except AssertionError:
            y = "raised"
        seen.append(y)
    """
    assert agree(script, least=20).native_calls <= 35


def test_comparison_of_a_dynamic_dimension(agree):
    script = """
    def f(t):
        y = tf.reduce_sum(tf.sin(t * w), 0)
        return y / len(t) if len(t) > 20 else y
    for i in range(40):
        y = f(tf.ones((i + 2, 3)))
        seen.append(y)
    """
    agree(script, least=28)
