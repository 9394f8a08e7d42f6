"""Each Python effect happens once a step and in its place, and the runs beside it compile."""

import pytest

LOOP = """
{setup}
def step(i):
    global count
    y = tf.reduce_sum(tf.tanh(x * w))
    {effect}
    w.assign_sub(0.01 * y * tf.cos(w))
count = 0
for i in range(20):
    step(i)
seen += [w, count, {result}]
"""
COUNTED = "class C:\n    n = 0\n    def {}:\n        C.n += 1\n        return 1\nc = C()"
EFFECTS = {
    "float": ("", "seen.append(float(y))", ""),
    "numpy": ("", "seen.append(y.numpy())", ""),
    "branch": ("", "if y > -0.2: count += 1", ""),
    "append": ("", "seen.append(y)", ""),
    "global": ("", "count += 1", ""),
    "attribute": ("c = types.SimpleNamespace(n=0)", "c.n += 1; c.y = y", "c.n, c.y"),
    "item": ("d = {}", "d[i] = y", "d"),
    "array item": ("a = np.zeros(20)", "a[i] = y", "a"),
    "array in place": ("a = np.zeros(2)", "b = a; b += 1", "a"),
    "array as out": ("a = np.zeros(2)", "np.add(a, 1, a)", "a"),
    "list in place": ("a = []", "b = a; b += [1]", "a"),
    "numpy draw": ("", "y += np.random.rand()", "np.random.rand()"),
    "python draw": ("import random", "y += random.random()", "random.random()"),
    "iterator": ("numbers = iter(range(99))", "y += next(numbers)", "next(numbers)"),
    "iterator walked": ("it = iter(range(9))", "y += sum(it)", "list(it)"),
    "default dict": ("d = collections.defaultdict(float)", "y += d[i]", "len(d)"),
    "operator": (COUNTED.format("__neg__(self)"), "y += -c", "C.n"),
    "getattr": (COUNTED.format("__getattr__(self, name)"), "y += c.anything", "C.n"),
    "truth": (COUNTED.format("__len__(self)"), "y = y if c else -y", "C.n"),
    "nonlocal": (
        "def make():\n    n = 0\n    def bump():\n        nonlocal n\n        n += 1\n"
        "        return n\n    return bump\nbump = make()",
        "y += bump()",
        "bump()",
    ),
    "generator": ("def g():\n    seen.append(0)\n    yield 1", "y += sum(g())", ""),
    "inside a layer": (
        "class L(keras.layers.Layer):\n    def call(self, t):\n        seen.append(0)\n"
        "        return t\nlayer = L()",
        "y = layer(y)",
        "",
    ),
    "inside map_fn": ("", "y += tf.map_fn(lambda t: seen.append(0) or t, w)[0]", ""),
    "layer made": (
        "keras.backend.clear_session()",
        "y = keras.layers.ReLU()(y)",
        "keras.layers.ReLU().name",
    ),
    "mapped builtin": ("it = iter(range(99))", "list(map(next, [it]))", "next(it)"),
    "callback": ("", "tf.nest.map_structure(seen.append, [1])", ""),
    "dataset": ("it = iter(tf.data.Dataset.range(99))", "list(zip([0], it))", "next(it)"),
    "variable made": ("", "y += tf.Variable(1.0)", ""),
    "tf.function": ("f = tf.function(lambda t: seen.append(0) or t)", "y = f(y)", ""),
    "asks if eager": ("", "y += float(tf.executing_eagerly()) + hasattr(y, 'numpy')", ""),
    "try": ("", "try: y += 1 // (i % 2)\n    except ZeroDivisionError: count += 1", ""),
}  # fmt: skip


@pytest.mark.parametrize("kind", EFFECTS)
def test_effect(agree, kind):
    setup, effect, result = EFFECTS[kind]
    agree(LOOP.format(setup=setup, effect=effect, result=result), least=16, declines=True)


def test_print(agree, capsys):
    agree(LOOP.format(setup="", effect="print(i, y.shape)", result=""), least=20)
    assert capsys.readouterr().out == 2 * "".join(f"{i} ()\n" for i in range(20))


def test_effect_in_a_rare_branch(agree):
    agree(LOOP.format(setup="", effect="if i % 7 == 6: seen.append(y)", result=""), least=10)


def test_names_are_bound_in_every_kind_of_scope(agree):
    script = """
    def train():
        global kept
        total, shared = 0.0, None
        peek = lambda: shared
        for i in range(12):
            a, (b, c) = x * 2, tf.unstack(x[:2] * w)
            same = alias = [a, {"b": b}]
            shared = kept = tf.tanh(c)
            total += tf.reduce_sum(shared)
            temporary = a + 1
            del temporary
            seen.append([peek(), same is alias])
        return total, a, same
    seen += [train(), kept]
    for i in range(12):
        unchanged = x * 2 and None if False else x
        y = tf.exp(tf.tanh(x * w))
        result = w.assign_add(y[0] / 100)
    seen += [unchanged is x, y, type(result).__name__, result]
    """
    agree(script, least=12)


def test_value_that_a_later_iteration_reads(agree):
    script = """
    def run():
        state = w * 1
        for i in range(12):
            w.assign_add(tf.tanh(state) / 10)
            state = tf.sin(w * state)
    run()
    seen.append(w)
    """
    agree(script, least=8)


def test_callee_sees_what_the_trace_has_bound(agree):
    script = """
    def read_global():
        return h * 2
    def outer():
        def read_cell():
            return cell * 3
        for i in range(16):
            cell = tf.tanh(w * 2) + i
            y = tf.exp(read_cell() / 100)
            seen.append(y)
    outer()
    for i in range(12):
        h = tf.tanh(w * 2) + i
        y = read_global()
        seen.append(y)
    """
    agree(script, least=12)


def test_a_complex_tensor_may_pass_within_a_statement_but_not_between_them(agree):
    ran = agree(
        """
        for step in range(6):
            size = tf.abs(tf.signal.rfft(x * w)) + 1
            spectrum = tf.signal.rfft(size)
            back = tf.signal.irfft(spectrum * spectrum)
            result = tf.tanh(back / 50) * 2 + 1
            seen.append(result)
        """,
        least=8,
        declines=True,
    )
    assert {decline.reason for decline in ran.declined} == {"unsupported_dtype"}
