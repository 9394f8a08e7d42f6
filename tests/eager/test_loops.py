"""A loop that a tensor ends is part of a run, and gives what eager code gives."""

import pytest

from stepfuse.frontends.eager.control import loops

TRAINING = """
v = tf.Variable([1.0, 0.5, -0.5])
{setup}
def step(rows):
    with tf.GradientTape() as tape:
        y, *others = f(rows)
        loss = tf.reduce_sum(tf.sin(y))
    slopes = tape.gradient(loss, [w, v])
    w.assign_sub(0.01 * tf.convert_to_tensor(slopes[0]))
    return loss, slopes, others
for i in range(30):
    result = step(x * (i % 5 + 1.5))
    seen.append([result, [str(type(other)) for other in result[2]]])
"""
FORMS = {
    "while": """
def f(t):
    iterations, total, time = 0, 0, 0.0
    while tf.reduce_max(tf.abs(t)) > 0.3:
        shrunk = t * 0.5
        t, iterations, time = shrunk, iterations + 1, time + 0.1
        total += t * w * v
    return total, iterations, time, shrunk""",
    "break": """
def f(t):
    y = w * v
    while True:
        t = t * 0.5
        if t[3, 2] < 0.3:
            break
        y = y + t[0] * w
    return [y, t]""",
    "range with break": """
def f(t):
    for k in range(1, 7, 2):
        t = t * 0.5 + w * v * 0.01 * k
        if t[3, 2] < 0.5:
            break
    return t, k""",
    "count and test": """
def f(t):
    k, error = 0, 1e9
    while k < 4 and error > 0.5:
        t, k = t * 0.5 + w * v * 0.01, k + 1
        error = t[3, 2]
    return t, k, error""",
    "nested": """
def f(t):
    y = w * v
    while t[3, 2] > 1:
        t, s = t * 0.5, t[3, 2]
        while s > 0.9:
            s = s * 0.6
            y = y + s * w if s > 1 else y * 0.9
    return [y]""",
    "while_loop": """
def f(t):
    def body(k, time, pair):
        return k + 1, time + 0.1, (pair[0] * 0.5 + w * v * time, pair[1] + 1)
    k, time, pair = tf.while_loop(lambda k, time, _: time < 0.8, body, (0, 0.0, (t, t)))
    return pair[0], k, time, pair[1]""",
    "most iterations": """
def f(t):
    test, body = lambda y: y[3, 2] > 0.3, lambda y: [y * 0.5 + 0.01 * w * v]
    return tf.while_loop(test, body, [t], maximum_iterations=3)""",
    "array": """
def f(t):
    def body(k, state, rows):
        state = tf.tanh(state * w + t[k] * v)
        return k + 1, state, rows.write(k, state)
    start = (0, tf.ones(3), tf.TensorArray(tf.float32, size=4))
    return [tf.while_loop(lambda k, *_: k < len(t), body, start)[2].stack()]""",
    "writes whose result is dropped": """
def f(t):
    rows = tf.TensorArray(tf.float32, size=4, element_shape=[3])
    for k in range(4):
        rows.write(k, t[k] * w * v)
    return [rows.stack()]""",
    "scan": "def f(t): return [tf.scan(lambda a, r: tf.tanh(a * w + r * v), t)]",
    "gather first": "def f(t): return [tf.map_fn(lambda r: r * w, t * tf.gather(v, [0, 0, 1]))]",
}


@pytest.mark.parametrize("form", FORMS)
def test_whole_step_is_one_call(agree, form):
    assert agree(TRAINING.format(setup=FORMS[form]), least=26).native_calls <= 80


# A graph's loop would give something else in each of these.
UNLIKE_A_GRAPH = {
    "unused result": """
def f(t): return tf.map_fn(lambda r: (r * w, r * v), t, fn_output_signature=(t.dtype, t.dtype))""",
    "no slope": "def f(t): return [tf.map_fn(lambda r: r * w + tf.cast(r > v, r.dtype), t)]",
    "embedding": "def f(t): return [tf.map_fn(lambda r: r * w * tf.gather(v, [0, 0, 1]), t)]",
    "unused infinite slope": """
def f(t):
    body = lambda k, y, _: (k + 1, y * 0.5 * v, tf.sqrt(y * 0))
    return [tf.while_loop(lambda k, *_: k < 3, body, (0, t * w, t))[1]]""",
    "source from the loop": """
def f(t):
    with tf.GradientTape() as inner:
        while t[3, 2] > 0.3:
            t = t * 0.5 + 0.01 * w
            square = t * t
        total = square + t
    return [inner.gradient(total, t) * v]""",
    "no iterations": """
def f(t):
    total = 0
    while t[3, 2] > 3:
        t = t * 0.5
        total += t * v
    return t * w + total, total""",
    "read clears": """
def f(t):
    rows = tf.TensorArray(tf.float32, size=4, element_shape=[3]).unstack(t * w * v)
    first = rows.read(0)
    return [rows.stack() + first]""",
    "array written in map_fn": """
def f(t):
    rows = tf.TensorArray(tf.float32, size=4, element_shape=[3])
    def each(k):
        before = rows.stack()
        rows.write(k, t[k] * w * v)
        return before
    return [tf.map_fn(each, tf.range(4), fn_output_signature=tf.float32)]""",
    "list that grows": """
def f(t):
    rows = []
    while t[3, 2] > 0.3:
        t = t * 0.5
        rows.append(t * w * v)
    return [tf.add_n(rows)]""",
    "changes late": """
def f(t):
    previous, current = 1, 1
    while t[3, 2] > 0.1:
        t, previous, current = t * 0.5, current, previous + current
    return t * w * v, previous""",
    "large integers": """
def f(t):
    big = 1
    while t[3, 2] > 0.1:
        t, big = t * 0.5, big * 1000003
    return t * w * v, str(big)""",
    "shape that grows": """
def f(t):
    while t[-1, 2] > 0.3:
        t = tf.concat([t, t[-1:] * 0.5], 0)
    return [t * w * v]""",
}


@pytest.mark.parametrize("case", UNLIKE_A_GRAPH)
def test_eager_meaning_is_kept(agree, case):
    agree(TRAINING.format(setup=UNLIKE_A_GRAPH[case]), least=0, declines=True)


def test_loop_is_a_statement_of_its_own(agree):
    script = """
    def solve(t):
        seen.append("called")
        iterations = 0
        while True:
            t, iterations = tf.cos(t * w) * 0.4 + t * 0.5, iterations + 1
            if tf.reduce_max(tf.abs(t - tf.cos(t * w) * 0.8)) < 1e-3:
                break
        seen.append([t, iterations])
    for i in range(40):
        solve(x * i)
    """
    assert agree(script, least=36).native_calls <= 80


def test_array_outlives_the_trace(agree):
    script = """
    for i in range(30):
        rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for k in range(3):
            rows = rows.write(k, tf.sin(x[k] * w * i))
        seen.append([rows.write(4, w * 1).stack(), rows.read(1), rows.stack()])
    """
    assert agree(script, least=24).native_calls <= 45


def test_traces_that_mostly_fail_give_way(agree):
    script = """
    def step(t):
        y = tf.sin(t * w) + 1
        while y[0, 0] > 5:
            y = y * 0.5
        return y
    for i in range(60):
        y = tf.cos(x * i) * 2 + 1
        y = step(y)
        seen.append(y)
    """
    agree(script, least=90)


def test_very_long_loop_is_left_to_python(agree, monkeypatch):
    monkeypatch.setattr(loops, "MOST_ITERATIONS", 5)
    script = """
    def halve(t):
        while tf.reduce_max(t) > 1:
            t = t * 0.5
        return t
    for i in range(30):
        y = halve(x * (1000 if i % 10 == 9 else 4))
        seen.append(y)
    """
    assert agree(script, least=24).native_calls <= 40
