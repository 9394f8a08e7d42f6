"""Whatever Python value a trace read, changing it changes the very next step."""

import keras
import pytest

LOOP = """
{setup}
for i in range(24):
    if i == 12:
        {change}
    y = tf.reduce_sum(tf.tanh({expression}) * w)
    seen.append(y)
"""
HOLDER = "class Holder:\n    gain = 2.0\n    def scale(self, t): return t * self.gain\nh = Holder()"
CLOSURE = """
def make():
    gain = 2.0
    def scale(t): return t * gain
    def change():
        nonlocal gain
        gain = 0.25
    return scale, change
scale, change = make()
"""
LAYER = """
class Gain(keras.layers.Layer):
    gain = 2.0
    def call(self, t): return t * self.gain + offset
layer, offset = Gain(), 0.0
"""
CHANGES = {
    "global": ("gain = 2.0", "x * gain", "gain = 0.5"),
    "sign of zero": ("zero = 0.0", "1 / (x * zero)", "zero = -0.0"),
    "type of a number": ("n = 2", "x * tf.constant(n).dtype.is_integer.real", "n = 2.0"),
    "number to tensor": ("gain = 2.0", "x * gain", "gain = tf.constant(0.5)"),
    "closure cell": (CLOSURE, "scale(x)", "change()"),
    "attribute": ("c = types.SimpleNamespace(gain=2.0)", "x * c.gain", "c.gain = 0.5"),
    "class attribute": (HOLDER, "h.scale(x)", "Holder.gain = 0.5"),
    "attribute that shadows": (HOLDER, "h.scale(x)", "h.gain = 0.5"),
    "absent attribute": (HOLDER, "x * getattr(h, 'extra', 1.0)", "h.extra = 0.5"),
    "method": (HOLDER, "h.scale(x)", "Holder.scale = lambda self, t: t + 1"),
    "slot": ("class S:\n    __slots__ = ('g',)\ns = S(); s.g = 2.0", "x * s.g", "s.g = 0.5"),
    "property": (
        "class P:\n    raw = 2.0\n    @property\n    def g(self): return self.raw / 2\np = P()",
        "x * p.g",
        "p.raw = 0.5",
    ),
    "list item": ("gains = [1.0, [2.0]]", "x * gains[1][0]", "gains[1][0] = 0.5"),
    "list length": ("parts = [x, x]", "tf.add_n(parts)", "parts.append(x)"),
    "dict item": ("c = {'gain': 2.0}", "x * c['gain']", "c['gain'] = 0.5"),
    "dict key": ("c = {}", "x * c.get('gain', 2.0)", "c['gain'] = 0.5"),
    "string": ("mode = 'a'", "x if mode == 'a' else -x", "mode = 'b'"),
    "flag": ("flag = True", "x if flag else -x", "flag = False"),
    "float array": ("a = np.ones(3, 'float32')", "x * a", "a[1] = 5"),
    "integer array": ("a = np.array([0, 1, 2])", "tf.gather(x, a, axis=1)", "a[0] = 2"),
    "axis": ("axis = 0", "tf.reverse(x, [axis])", "axis = 1"),
    "iteration count": (
        "n = 2\ndef f(t, k=0):\n    while k < n: t, k = t * 2, k + 1\n    return t",
        "f(x)",
        "n = 3",
    ),
    "function": ("f = tf.square", "f(x)", "f = tf.abs"),
    "code": ("def f(t): return t * 2\ndef g(t): return -t", "f(x)", "f.__code__ = g.__code__"),
    "default": ("def f(t, k=2.0): return t * k", "f(x)", "f.__defaults__ = (0.5,)"),
    "partial": ("f = functools.partial(tf.add, y=1.0)", "f(x)", "f.keywords['y'] = 0.5"),
    "builtin": ("", "abs(x)", "abs = tf.negative"),
    "shape": ("", "x", "x = x[:2]"),
    "dtype": ("", "tf.cast(x / 3, tf.float32)", "x = tf.cast(x * 4, tf.int32)"),
    "variable": ("", "x", "w = tf.Variable([1.0, 2.0, 3.0])"),
    "layer's own attribute": (LAYER, "layer(x)", "layer.gain = 0.5"),
    "global read by a layer": (LAYER, "layer(x)", "offset = 1.0"),
    "layer's method": (LAYER, "layer(x)", "Gain.call = lambda self, t: -t"),
    "library layer's attribute": ("d = keras.layers.Dense(3)", "d(x)", "d.activation = tf.abs"),
    "model's layers": (
        "m = keras.Sequential([keras.layers.Dense(3)])",
        "m(x)",
        "m.add(keras.layers.ReLU())",
    ),
    "training": ("d, t = keras.layers.Dropout(0.5), True", "d(x, training=t)", "t = False"),
    "trainable": (
        "n = keras.layers.BatchNormalization()",
        "n(x, training=True)",
        "n.trainable = False",
    ),
    "epsilon": (
        "keras.config.set_epsilon(1e-7)",
        "x * keras.losses.binary_crossentropy(tf.ones(3), tf.zeros(3)) / 20",
        "keras.config.set_epsilon(1e-3)",
    ),
}


@pytest.fixture(autouse=True)
def _epsilon():
    yield
    keras.config.set_epsilon(1e-7)


@pytest.mark.parametrize("kind", CHANGES)
def test_change_is_seen_at_once(agree, kind):
    setup, expression, change = CHANGES[kind]
    agree(LOOP.format(setup=setup, expression=expression, change=change), least=14)


def test_frozen_layer_stops_learning(agree):
    script = """
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2), keras.layers.Dense(1)])
    for i in range(20):
        if i == 10:
            model.layers[0].trainable = False
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x) ** 2)
        for v, g in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights)):
            v.assign_sub(0.01 * g)
    seen += model.weights
    """
    agree(script, least=12)


def test_two_inputs_that_become_one_tensor(agree):
    script = """
    other = x + 1
    for i in range(20):
        if i == 10:
            other = x
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x * other
        slope = tape.gradient(y, x)
        seen.append(slope)
    """
    agree(script, least=12)


def test_changing_numbers_become_inputs(agree):
    script = """
    rows = tf.reshape(tf.range(300.0), [100, 3])
    v = keras.Variable(1.0)
    for i in range(60):
        rate, state = 0.1 / (1 + i), np.full(3, i / 60)
        batch = rows[i:i + 4] + rows[i] + tf.constant([state], tf.float32)
        w.assign_sub(rate * math.sqrt(i) * tf.reduce_mean(tf.sin(batch), 0) + tf.cast(i, "float32"))
        v.assign(v * rate + 1)
    seen += [w, v, batch]
    """
    assert agree(script, least=45).native_calls <= 60


@pytest.mark.parametrize(
    "use",
    [
        "tf.one_hot(actions, 3) * w",
        "tf.gather(w, actions)",
        "tf.cast(tf.constant(actions), tf.float32) * w[0]",
        "tf.ones(30) * w[0] * gains - tf.stack(gains)",
    ],
)
def test_long_list_that_keeps_changing_is_one_input(agree, use):
    script = f"""
    choices = np.random.default_rng(0)
    for i in range(40):
        actions, gains = choices.integers(3, size=30).tolist(), choices.random(30).tolist()
        y = tf.reduce_sum(tf.tanh({use}))
        seen.append(y)
    """
    agree(script, least=30)


def test_guards_that_keep_failing_end_the_site(agree):
    script = """
    for i in range(260):
        fresh = types.SimpleNamespace(rows=range(i, i + 2))
        y = tf.reduce_sum(tf.tanh(x * w)) * len(fresh.rows)
    seen.append(y)
    """
    [decline] = agree(script, least=0, declines=True).declined
    assert (decline.reason, decline.line) == ("unstable_guards", 10)


@pytest.mark.parametrize(("kinds", "least"), [(900, 400), (3, 300)])
def test_only_strings_that_come_back_are_traced_again(agree, kinds, least):
    script = f"""
    texts = [str(i % {kinds}) for i in range(900)]
    for i in range(900):
        size = tf.cast(tf.strings.length(texts[i]), tf.float32)
        y = tf.reduce_sum(tf.tanh(x * w)) * size
        seen.append(y)
    """
    declined = agree(script, least=least, declines=True, always=False).declined
    assert any("a string differs" in it.detail for it in declined) == (kinds == 900)


def test_guards_keep_no_model_alive(agree):
    script = """
    import gc, weakref
    def train(model):
        for i in range(10):
            y = tf.reduce_sum(model(x) * 2)
    model = keras.Sequential([keras.layers.Dense(2)])
    train(model)
    references = [weakref.ref(model), weakref.ref(model.weights[0].value)]
    del model
    gc.collect()
    seen += [reference() is None for reference in references]
    """
    assert agree(script).seen == [True, True]


def test_a_new_variable_reuses_the_trace_unless_it_is_another_name_for_an_old_one(agree):
    script = """
        for problem in range(30):
            p = w if problem == 25 else tf.Variable(tf.fill([3], 0.1 * problem))
            for _ in range(2):
                with tf.GradientTape() as tape:
                    residual = tf.exp(x[0] * p) + w
                p.assign_sub(0.1 * tf.reduce_sum(tape.jacobian(residual, p), 0))
                w.assign(w * 0.5 + p)
            seen.append([p.numpy(), w.numpy()])
    """
    agree(script, least=25)


def test_a_warning_is_shown_as_often_as_on_stock(agree):
    script = """
    import warnings
    given = keras.Input([3], name="a")
    model = keras.Model({"a": given}, tf.keras.layers.Dense(2)(given))
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("ignore")
        for i in range(20):
            if i == 12:
                warnings.simplefilter("always", UserWarning)
            y = tf.sin(model({"a": x, "b": x}))
    seen += [y, len(shown)]
    """
    assert agree(script, least=6).seen[1] >= 8
