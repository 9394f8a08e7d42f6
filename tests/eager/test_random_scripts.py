"""Random eager steps with branches, loops and writes. STEPFUSE_TEST_SEEDS=first:end runs others."""

import os
import random
import textwrap

import pytest

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:10").split(":")))
SCRIPT = """
u, v, memory = (tf.Variable(np.random.normal(size=3)) for _ in range(3))
box = types.SimpleNamespace(last=u * 1)
def f(a, b, c):
    n, gain, flag, pair = 1, 0.5, False, [a, b]
{body}
    return a, b, c, n, gain, flag, pair
def step(a, b, c):
    with tf.GradientTape() as tape:
        tape.watch(a)
        result = f(a, b * u, c)
        loss = tf.reduce_sum(tf.sin(result[0]) + result[-1][0]{connection})
    return result, tape.gradient(loss, [u, v, a]), tf.cos(a * b) + c
for rows in np.random.normal(size=(16, 3, 3)):
    a, b, c = tf.unstack(rows)
    seen.append(len(seen))
    result = step(a, b, c)
    seen.append([result, memory * 1, box.last])
"""
TENSORS = [
    "{t}",
    "{t} * 0.5 + {t} * 0.25",
    "tf.tanh({t} * v) + {t} * gain",
    "tf.sin({t} * u + n)",
    "tf.sqrt(tf.nn.relu({t}))",
    "pair[{side}] - tf.cos(memory)",
    "tf.sin(box.last) * {t}",
    "tf.gather(v, [0, 2, 2]) * tf.tanh({t})",
    "({t} if {test} else tf.sin({t} * v))",
    "tf.cond({compare}, lambda: tf.cos({t}), lambda: {t} * 0.5)",
    "tf.map_fn(lambda r: r * v[0] if r > 0 else tf.sin(r), {t})",
    "tf.while_loop(lambda k, y: k < n % 3 + 1, lambda k, y: (k + 1, tf.sin(y * u)), (0, {t}))[1]",
]
TESTS = ["{compare}", "{compare}", "not {compare}", "{compare} and n < 3", "flag or {compare}"]
SIMPLE = [
    *["{t} = {tensor}"] * 6,
    "n += 1",
    "gain = gain * 0.5 + 0.1",
    "flag = not flag",
    "pair[{side}] = {tensor}",
    "pair = [{tensor}, {t}]",
    "memory.assign(tf.sin(memory + {t}))",
    "box.last = {t} * 0.5",
]
EXITS = ["return a, b * 2, c, n, gain, flag, [c, a]"]


class Writer(dict):
    """Fills each field of a template with a new random choice."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def __missing__(self, field):
        choices = {
            "t": "abc",
            "side": "01",
            "compare": ["{t}[{side}] > 0.1", "tf.reduce_sum({t}) < 0.3"],
            "test": TESTS,
            "tensor": TENSORS,
        }
        return self.pick(choices[field])

    def pick(self, templates):
        return self.random.choice(templates).format_map(self)

    def block(self, depth, exits):
        lines = [self.statement(depth, exits) for _ in range(self.random.randint(1, 3))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth, exits):
        if depth == 2 or self.random.random() < 0.45:
            return self.pick(SIMPLE)
        test, counter, trip_exits = self["test"], f"k{depth}", ["break", "continue"]
        kind = self.random.choice(["if", "if else", "exit", "for", "while"])
        body = self.block(depth + 1, trip_exits if kind in ("for", "while") else exits)
        if kind == "for":
            return f"for {counter} in range(3):\n{body}"
        if kind == "while":
            head = f"{counter} = 0\nwhile {counter} < 1 or {counter} < 4 and ({test}):"
            return f"{head}\n    {counter} += 1\n{body}"
        if kind == "if else":
            return f"if {test}:\n{body}\nelse:\n{self.block(depth + 1, exits)}"
        return f"if {test}:\n{body}" + (f"\n    {self.pick(exits)}" if kind == "exit" else "")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_step(agree, seed):
    writer = Writer(seed)
    start = "    a = a + b * v * 0.1"
    body = "\n".join([start, writer.block(0, EXITS), writer.block(0, EXITS)])
    # Without this a gradient is often None, and the step is then left to eager code.
    connection = " + a * u * v" if seed % 4 else ""
    agree(SCRIPT.format(body=body, connection=connection), declines=True)
