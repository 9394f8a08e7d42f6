"""Instrumented code is the same code to everything that looks at it."""

import ast
import gc
import importlib
import json
import marshal
import sys
import textwrap
import tracemalloc
import types

import pytest
import tensorflow as tf

from stepfuse.frontends.eager.instrument import markers, marking
from stepfuse.frontends.eager.interpret import tracer

STEP = """
    def step(t):
        "One step."
        y = tf.tanh(t * w)
        if tf.reduce_sum(y) > 0:
            y = -y
        return y * 2 + 1
"""


def has_markers(function):
    return any(isinstance(part, markers.Marker) for part in function.__code__.co_consts)


def test_source_names_and_autograph_are_untouched(agree):
    script = """
    import inspect
    seen += [step(x) for i in range(8)]
    seen += [inspect.getsource(step), step.__doc__, step.__code__.co_varnames, sorted(globals())]
    traced = tf.function(step)
    seen += [traced(x), traced(-x), tf.autograph.to_code(step)]
    plain = tf.function(lambda t: [step2(t) for i in range(8)], autograph=False)
    def step2(t):
        return tf.tanh(t * w) + 1
    graph = plain.get_concrete_function(x).graph
    seen.append([op.type for op in graph.get_operations()])
    """
    assert has_markers(agree(STEP + script).step)


def test_marshalled_code_needs_no_stepfuse(agree):
    script = agree(STEP + "    seen += [step(x) for i in range(8)]")
    code = marshal.loads(marshal.dumps(script.step.__code__))
    copy = types.FunctionType(code, {"tf": tf, "w": script.w})
    assert not has_markers(copy)
    tf.debugging.assert_near(copy(script.x), script.seen[0])


def test_functions_for_other_compilers_have_no_markers(agree):
    script = """
    njit = lambda function: function
    @njit
    def decorated(a): return a * 2
    def wrapped(a): return a * 2
    def looks_around(a): return eval("a * 2") * 2
    seen.append(njit(wrapped)(1))
    """
    script = agree(script, least=0)
    assert not any(map(has_markers, [script.decorated, script.wrapped, script.looks_around]))


def test_imported_module(compiled, tmp_path, monkeypatch):
    source = "import tensorflow as tf\nw = tf.Variable(0.5)" + textwrap.dedent(STEP)
    (tmp_path / "users_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with compiled():
        module = importlib.import_module("users_module")
        results = [float(module.step(tf.constant(1.0))) for _ in range(12)]
    del sys.modules["users_module"]
    assert max(results) - min(results) < 1e-6
    for cached in tmp_path.rglob("*.pyc"):  # It is the one that plain Python would write.
        assert marshal.loads(cached.read_bytes()[16:]) == compile(source, module.__file__, "exec")


def test_cold_code_is_never_traced(agree, monkeypatch):
    monkeypatch.setattr(markers.LiveMarker, "make_site", None)
    script = agree(STEP + "    seen += [step(x) for i in range(9)]", least=0, always=False)
    found = [part for part in script.step.__code__.co_consts if isinstance(part, markers.Marker)]
    assert {type(marker) for marker in found} == {markers.LiveMarker}
    assert script.native_calls == 0


def test_a_sweep_of_short_lived_models_is_never_traced(agree, monkeypatch):
    monkeypatch.setattr(tracer, "trace_statements", None)
    script = """
    for width in range(2, 8):
        model = keras.Sequential([keras.layers.Dense(width), keras.layers.Dense(1)])
        for _ in range(20):
            y = model(x)
        seen.append(y)
    """
    assert agree(script, least=0, always=False).native_calls == 0


def test_plain_python_has_no_markers(agree):
    script = """
    def add(a):
        b = a * 2
        return b + 1
    seen.append(sum(map(add, range(300))))
    """
    code = agree(script, least=0, always=False).add.__code__
    assert not any(isinstance(part, markers.Switch) for part in code.co_consts)


def test_a_function_is_marked_once_it_has_run_ops(agree):
    script = """
    def step(t, scale):
        return (t * scale + 1) * t - t / 2
    seen += [step(x, w) for i in range(1500)][-1:]
    """
    assert has_markers(agree(script, least=500, always=False).step)


def test_every_kind_of_block_compiles():
    """The standard library's own source has them all."""
    for name in ("asyncio.base_events", "dataclasses", "traceback"):
        path = importlib.import_module(name).__file__
        with open(path) as file:  # noqa: PTH123
            tree = ast.parse(file.read())
        for scope in [tree, *(node for node in ast.walk(tree) if type(node) is ast.FunctionDef)]:
            marking.mark(scope, lambda _: True)
        code = marking.compiled(tree, lambda tree: compile(tree, "sample", "exec"))
        assert b"stepfuse switch" not in marshal.dumps(code)


def test_memory_is_flat(agree, compiled):
    script = """
    def step(rate):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x * w + tf.random.normal([3], seed=1)) * rate)
            float(loss)
        w.assign_sub(rate * tf.tanh(tape.gradient(loss, w)) / 100)
    seen += [step(1 / i) for i in range(1, 20)]
    """
    step = agree(script).step
    with compiled():
        tracemalloc.start()
        sizes = []
        for _ in range(3):
            for i in range(1000):
                step(1 / (20 + i))
            gc.collect()  # It also empties the lists of free tuples.
            sys._clear_type_cache()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert min(sizes[1] - sizes[0], sizes[2] - sizes[1]) < 8000  # A table may grow, but only once.
    assert not markers.covered


def test_notebook(python, tmp_path):
    (tmp_path / "cells.py").write_text(
        textwrap.dedent("""
        import json
        from IPython.core.interactiveshell import InteractiveShell
        from stepfuse.diagnostics import report
        shell = InteractiveShell.instance()
        step = '''def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(tf.tanh(w * grid) - tf.sin(grid)))
            w.assign_sub(0.01 * tf.clip_by_norm(tape.gradient(loss, w), 1.0))'''
        def train():
            shell.run_cell("w = tf.Variable(0.1)")
            shell.run_cell(step)
            result = shell.run_cell("for i in range(120):\\n    step()\\nfloat(w)").result
            return result, report.counters.native_calls
        shell.run_cell("import tensorflow as tf; grid = tf.linspace(0.0, 1.0, 9)")
        runs = [train()]
        shell.run_cell("%load_ext stepfuse")
        runs.append(train())
        shell.run_cell("%unload_ext stepfuse")
        runs.append(train())
        print(json.dumps(runs))
        """)
    )
    output = python("cells.py", IPYTHONDIR=str(tmp_path)).stdout
    (expected, before), (got, calls), (_, after) = json.loads(output.splitlines()[-1])
    assert abs(got - expected) < 1e-5
    assert before == 0
    assert calls == after >= 30


LOOPS = {
    "for i in range(70):\n {}": 62,
    "class A: n = 5\nfor e in range(1, 2 * A.n):\n for i in [0] * 8:\n  {}": 64,
    "def train(n):\n for e in range(7):\n  for i in range(n):\n   {}\ntrain(10)": 54,
    "for i in range(70):\n {}\n if i < 0: break": 20,
    "for i in list(range(70)):\n {}": 20,
    "for i in range(45):\n {}": 0,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_range_that_promises_many_iterations_is_compiled_early(agree, loop):
    work = "def work(): w.assign(sum(tf.sin(w * k + 1) * 0.1 for k in range(9)))\n"
    script = work + loop.format("work()") + "\nseen.append(w)"
    assert abs(agree(script, least=0, always=False).native_calls - LOOPS[loop]) <= 1


def test_a_step_of_thousands_of_ops_is_hot_at_its_third_visit(agree):
    script = """
        def heavy(h):
            for _ in range(1500):
                h = tf.tanh(h * w + 0.1)
            return h
        for n in range(6, 0, -1):
            x = heavy(x)
        seen.append(x)
    """
    agree(script, least=1, always=False)
