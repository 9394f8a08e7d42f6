"""Traces through installed packages. Each test installs a small one of its own."""

import itertools
import sys
import textwrap

import pytest

from stepfuse.frontends.eager.packages import ledger

_numbers = itertools.count()
LOOP = """
for step in range(8):
    y = lib.f(x * float(step % 2 + 1))
    seen.append(y)
"""


@pytest.fixture
def with_package(agree, tmp_path, monkeypatch):
    """As `agree`, for a script that has the package as `lib`. Each run imports it afresh."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    name = f"package{next(_numbers)}"

    def run(package, script, **options):
        header = "import collections, contextlib, dataclasses, functools, threading\n"
        header += "import numpy as np, tensorflow as tf\n"
        (folder / f"{name}.py").write_text(header + textwrap.dedent(package))
        fresh = f"import sys; sys.modules.pop({name!r}, None); import {name} as lib\n"
        return agree(fresh + textwrap.dedent(script), instruments_packages=True, **options)

    yield run
    sys.modules.pop(name, None)


IDIOMS = {
    "decorators": """
        def scaled(factor):
            def decorate(inner):
                @functools.wraps(inner)
                def outer(*args, **kwargs):
                    return inner(*args, **kwargs) * factor
                return outer
            return decorate
        @scaled(3.0)
        def f(h, **options):
            return tf.tanh(h) + options.get("shift", 1.0)
    """,
    "lookups": """
        class Config:
            aliases = {"width": "size"}
            def __init__(self):
                self.size = 3
            def __getattribute__(self, name):
                return super().__getattribute__(type(self).aliases.get(name, name))
            @property
            def half(self):
                return self.width / 2
        config = Config()
        def f(h):
            return tf.tanh(h * config.half) + getattr(config, "si" + "ze")
    """,
    "context managers": """
        state = threading.local()
        state.scales = [2.0]
        @contextlib.contextmanager
        def scaling(by):
            state.scales.append(by)
            try:
                yield
            finally:
                state.scales.pop()
        def f(h):
            with scaling(5.0):
                return tf.tanh(h * state.scales[0]) * state.scales[-1]
    """,
    "a global that is put back": """
        depth = 0
        def f(h):
            global depth
            depth += 1
            try:
                return tf.tanh(h * 2) * float(depth)
            finally:
                depth -= 1
    """,
    "executing_eagerly": """
        def f(h):
            is_eager = tf.executing_eagerly() and not tf.inside_function()
            return tf.tanh(h * 2) + (1.0 if is_eager else 2.0)
    """,
    "ragged tensors": """
        def f(h):
            rows = tf.RaggedTensor.from_row_lengths(tf.reshape(h, [-1]), [5, 0, 7])
            return tf.reduce_sum(rows * 2, axis=1)
    """,
    "branches": """
        def f(h):
            return tf.cond(tf.reduce_max(h) > 1.5, lambda: tf.sin(h), lambda: h * 3)
    """,
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_a_package_joins_the_trace(with_package, idiom):
    assert with_package(IDIOMS[idiom], LOOP).native_calls >= 3


def test_objects_that_a_package_makes_outlive_the_trace(with_package):
    package = """
        @dataclasses.dataclass
        class Output(collections.OrderedDict):
            logits: object
            extra: object = None
            def __post_init__(self):
                self["logits"], self.me = self.logits, self
                self.twice = lambda: self.logits * 2
        def f(h):
            return Output(tf.tanh(h * 2) + 1, extra=[h, np.arange(2)])
    """
    script = """
        for step in range(6):
            out = lib.f(x + w)
            seen.append([out["logits"], out.twice().numpy(), out.me is out, out.extra[1].copy()])
            out.extra[1] += 1
            w.assign_add([1.0, 1.0, 1.0])
    """
    with_package(package, script, least=3)


CHANGES = {
    "a global": "lib.scale = 5.0",
    "an item": "lib.table['shift'] = 7.0",
    "an array": "lib.weights[1] = 9",
    "an attribute": "lib.settings.power = 3",
    "a class's attribute": "lib.Settings.offset = 4.0",
    "a new attribute": "lib.settings.offset = 4.0",
    "a function": "lib.squash = tf.sin",
    "a method": "lib.Settings.apply = lambda self, h: h * 9",
    "a cell": "lib.set_factor(8.0)",
    "a default": "lib.f.__defaults__ = (6.0,)",
    "a thread's value": "lib.local.bias = 3.0",
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_package_reads_is_guarded(with_package, change):
    package = """
        scale, table, weights, squash = 2.0, {"shift": 1.0}, np.ones(3, "float32"), tf.tanh
        local = threading.local()
        local.bias = 0.5
        class Settings:
            offset = 0.0
            def apply(self, h):
                return h ** self.power + self.offset
        settings = Settings()
        settings.power = 2
        def make(factor):
            def set_factor(new):
                nonlocal factor
                factor = new
            return (lambda h: h * factor), set_factor
        times, set_factor = make(1.5)
        def f(h, extra=0.0):
            h = squash(h * scale + table["shift"]) * weights + extra + local.bias
            return times(settings.apply(h))
    """
    script = f"""
        for step in range(10):
            if step == 5:
                {CHANGES[change]}
            y = lib.f(x)
            seen.append(y)
    """
    with_package(package, script, least=4)


EFFECTS = {
    "a counter": "state.count += 1",
    "a global": "global count; count += 1",
    "a list": "log.append(len(log))",
    "an array": "array[0] += 1",
    "a class": "type(state).count += 1",
    "a byte array": "raw[0] += 1",
    "an array of objects": "things[0] += 1",
    "a context variable": "depth.set(depth.get() + 1)",
    "an iterator": "next(numbers)",
    "a file": "file.write('a')",
    "printing": "print('a', file=file)",
    "NumPy's draws": "h += np.random.normal()",
    "a generator's draws": "h += rng.normal()",
    "Python's draws": "import random; h += random.random()",
    "a cache": "h += remembered(len(log) + int(h[0, 0] * -4))",
    "a caught error": "h = h + is_positive(h)",
    "a tensor's kind": "h += float(hasattr(h, 'numpy'))",
    "a counter in a loop": "h += trips(h)",
    "a write in place": "rows = tf.TensorArray('float32', 1); rows.write(0, h); h = rows.stack()",
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_each_effect_of_a_package_happens_once(with_package, effect):
    package = f"""
        import contextvars, io, itertools
        raw, things = bytearray(1), np.zeros(1, object)
        depth = contextvars.ContextVar("depth", default=0)
        class State:
            count = 0
        state, count, log, array = State(), 0, [], np.zeros(2)
        numbers, file, rng = itertools.count(), io.StringIO(), np.random.default_rng(0)
        @functools.lru_cache
        def remembered(key):
            log.append(key)
            return float(key)
        def is_positive(h):
            try:
                return float(bool(tf.reduce_max(h) > 0))
            except Exception:
                return -1.0
        def trips(h):
            counts = [0]
            def body(i):
                counts[0] += 1
                return [i + 1]
            tf.while_loop(lambda i: i < 3, body, [tf.constant(0)])
            return float(counts[0])
        def f(h):
            {EFFECTS[effect]}
            return tf.tanh(h * 2) + 1
    """
    script = """
        seen += [lib.state.count, lib.State.count, lib.count, lib.log, lib.array]
        seen += [next(lib.numbers), lib.file.getvalue(), lib.raw[0], lib.things[0], lib.depth.get()]
    """
    with_package(package, LOOP + textwrap.dedent(script), least=0, declines=True)


def test_a_package_may_not_change_its_arguments(with_package):
    package = """
        def f(h, outputs):
            outputs.append(tf.tanh(h * 2) + 1)
    """
    script = """
        for step in range(6):
            outputs = []
            lib.f(x * w, outputs)
            seen.append(outputs)
    """
    with_package(package, script, least=0)


def test_new_modules_and_variables_reuse_a_trace(with_package):
    package = """
        class Linear(tf.Module):
            def __init__(self, value):
                self.w, self.shift = tf.Variable(tf.fill([3], value)), tf.constant(value)
            def __call__(self, h):
                return tf.tanh(h * self.w + self.shift)
        class Stack(tf.Module):
            def __init__(self, value):
                self.layers = [Linear(value), Linear(value / 2)]
            def __call__(self, h):
                for layer in self.layers:
                    h = layer(h)
                return h
    """
    script = """
        models = [lib.Stack(0.1 * n) for n in range(1, 21)]
        models[-1].layers[1] = models[-1].layers[0]
        for model in models:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x) ** 2)
            variables = model.trainable_variables
            for variable, slope in zip(variables, tape.gradient(loss, variables)):
                variable.assign_sub(0.1 * slope)
        seen += [model.trainable_variables for model in models]
    """
    with_package(package, script, least=16)


def test_attributes_that_a_package_sets_reach_the_real_object(with_package):
    package = """
        class Smoother:
            def __init__(self):
                self.calls, self.last = 0, tf.zeros([4, 3])
            def __call__(self, h):
                self.calls += 1
                self.last = 0.5 * self.last + tf.tanh(h)
                return self.last
    """
    script = """
        one, other = lib.Smoother(), lib.Smoother()
        for step in range(16):
            second = one if step > 12 else other
            y = one(x) + second(x * 2)
            seen.append([y, one.calls, other.calls, one.last])
    """
    with_package(package, script, least=6)


def test_numpy_meets_a_scalar_that_keeps_changing(with_package):
    package = """
        def f(h, size):
            return tf.tanh(h * 2) + tf.cast(np.array(5) - size, "float32")
    """
    script = """
        for step in range(12):
            y = lib.f(x, np.int32(step))
            seen.append(y)
    """
    with_package(package, script, least=6)


def test_no_symbolic_tensor_outlives_the_trace(with_package):
    package = """
        def f(h):
            end = tf.argmax(tf.tanh(h * 2)[:, 0])
            getter = lambda: None
            getter.end = end
            return slice(0, end), getter
    """
    script = """
        for step in range(6):
            rows, getter = lib.f(x * w)
            seen.append([x.numpy()[rows], int(getter.end)])
    """
    with_package(package, script, least=3)


def test_a_trace_keeps_no_model_alive(with_package):
    package = """
        class Block(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.inner, self.config = keras.layers.Dense(3), types.SimpleNamespace(scale=2.0)
            def call(self, h):
                return tf.tanh(self.inner(h) * self.config.scale)
        class Plain(tf.Module):
            def __init__(self):
                self.w = tf.Variable(tf.ones(3))
            def __call__(self, h):
                return tf.tanh(h * self.w) + 1
    """
    script = """
        import gc, weakref
        block, plain = lib.Block(), lib.Plain()
        for step in range(6):
            y = block(plain(x))
            seen.append(y)
        alive = [weakref.ref(it) for it in (block, block.inner.kernel, plain, plain.w)]
        del block, plain
        gc.collect(), gc.collect()
        seen.append([it() is None for it in alive])
    """
    with_package("import keras, types\n" + textwrap.dedent(package), script, least=3)


def test_nothing_symbolic_is_remembered_of_a_real_tensor(with_package):
    package = """
        import weakref
        class Key(weakref.ref):
            __hash__, __eq__ = lambda self: id(self()), lambda self, other: self() is other()
        point = tf.constant(0.5)
        memo = {Key(point): {}}
        def f(h):
            notes = memo[Key(point)]
            if "y" not in notes:
                notes["y"] = tf.tanh(point * 2)
            return h * notes["y"] + 1
    """
    script = """
        for step in range(6):
            [notes] = lib.memo.values()
            notes.clear()
            y = lib.f(x)
            seen.append([y, notes["y"].numpy()])
    """
    with_package(package, script, least=0)


def test_a_package_calls_the_user_back(with_package):
    package = """
        import inspect
        def f(function, h):
            count = len(inspect.signature(function).parameters)
            return function(*[tf.tanh(h)] * count) * 2
    """
    script = """
        def energy(a, b):
            return a * b * scale
        for step in range(12):
            scale = 0.5**step
            y = lib.f(energy, x) + lib.f(lambda a: a + scale, x)
            seen.append(y)
    """
    with_package(package, script, least=6)


def test_a_loop_in_a_package_is_captured(with_package):
    """It calls back on each step, so no trace of the user's statement can cover it."""
    package = """
        def step(h):
            return tf.tanh(h * 1.1) + 0.1
        def run(h, report):
            for _ in range(12):
                h = step(h)
                report(h)
    """
    with_package(package, "lib.run(x, seen.append)", least=6)


def test_a_package_that_runs_no_ops_stays_as_it_is(with_package):
    package = "def f(n):\n    return sum(i for i in range(n))\ncode = f.__code__"
    script = """
        for step in range(6):
            n = lib.f(step)
            y = tf.tanh(x * 2) + 1
            seen.append([n, y])
    """
    ran = with_package(package, script, least=3)
    assert ran.lib.f.__code__ is ran.lib.code


def test_an_error_in_a_package_is_as_on_stock(with_package):
    package = """
        def f(h, index):
            return tf.gather(tf.tanh(h * 2), index) + 1
    """
    script = """
        import traceback
        for index in [tf.constant([[i]]) for i in (0, 1, 2, 3, 1, 9, 2)]:
            try:
                y = lib.f(x, index)
            except tf.errors.InvalidArgumentError as error:
                y = [frame.name for frame in traceback.extract_tb(error.__traceback__)][:2]
            seen.append(y)
    """
    with_package(package, script, least=2, declines=True)


def test_failed_traces_are_rationed(with_package, monkeypatch):
    """Each of these functions is traced almost to its end."""
    charges = []
    charge = ledger.charge
    monkeypatch.setattr(ledger, "charge", lambda *cost: (charges.append(cost), charge(*cost)))
    package = """
        log = []
        def f(h):
            for _ in range(700):
                h = tf.tanh(h)
            log.append(1)
            return h
    """
    calls = "".join(f"    y{n} = lib.f(x)\n    seen.append(y{n})\n" for n in range(8))
    with_package(package, "for step in range(4):\n" + calls, least=0, always=False)
    assert 1 <= len(charges) <= 3


@pytest.mark.parametrize(
    "check",
    [
        "v = tf.get_static_value(h)\n    if v is not None and v.max() > 50: raise ValueError",
        "v = known(h)\n    if v is not None:\n        top = v.max()\n        assert top <= 50",
    ],
)
def test_a_check_of_static_values_is_made_when_hot(with_package, check):
    package = "def known(h):\n    return tf.get_static_value(h)\n"
    package += f"def f(h):\n    h = tf.abs(tf.sin(h)) + h\n    {check}\n    return tf.tanh(h) * 2"
    script = """
    for step in range(12):
        try:
            y = lib.f(x + (100.0 if step == 10 else float(step)))
            seen.append(y)
        except (ValueError, AssertionError):
            seen.append("raised")
    """
    assert with_package(package, script, least=0).seen[10] == "raised"


def test_a_static_value_that_is_only_a_shortcut_is_traced(with_package):
    package = """
    def f(h):
        flag = tf.get_static_value(tf.reduce_sum(h) > 0)
        if flag is not None and flag not in (0, 1):
            raise TypeError
        known = tf.get_static_value(tf.reduce_sum(h))
        return tf.tanh(h) * (tf.reduce_sum(h) if known is None else known)
    """
    assert not with_package(package, LOOP, least=4).declined
