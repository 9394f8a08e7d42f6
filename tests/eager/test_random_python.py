"""Random plain Python around a few ops: aliases, writes, NumPy, threads, exceptions and scopes.

Each seed stands for 20 scripts. STEPFUSE_TEST_SEEDS=first:end runs others.
"""

import os
import random
import textwrap

import pytest

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:4").split(":")))
SCRIPTS_PER_SEED = 20
PRELUDE = """\
import contextlib, threading, types
import numpy as np, tensorflow as tf
np.random.seed(3)
rng, seen, log, total = np.random.default_rng(4), [], [], 0
w, start = tf.Variable(np.array([0.5, -1.0, 2.0])), tf.constant(np.array([0.1, 0.2, -0.3]))
box, table = types.SimpleNamespace(gain=0.5, last=start), np.ones(3)
def elsewhere(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
"""
START = """\
n, gain, a, b = turn, 0.5, start, start
p, q, d, e, other = [a, b], [a, b], dict(t=a), dict(t=a), box
m, k = table, np.zeros(3)
"""
STATE = """[
    a, b, n, gain, list(p), list(q), dict(d), dict(e), m.copy(), k.copy(), other.gain, box.last,
    p is q, d is e, m is k, np.shares_memory(m, k), m is table, other is box, a is p[0], b is d["t"]
]"""
IN_FUNCTION = """
def step(turn):
    global total
{body}
    return {state}
for turn in range(7):
    try:
        seen.append(step(turn))
    except Exception as error:
        seen.append(type(error).__name__)
"""
INLINE = """
for turn in range(7):
    try:
{body}
    except Exception as error:
        seen.append(type(error).__name__)
    seen.append({state})
"""
END = "seen.append([log, total, table, w.numpy(), box.gain, np.random.rand(), rng.random()])\n"

# Few enough that the scripts share their compiled programs.
OPS = [
    ["a = tf.tanh(a * w + {factor})"],
    ["b = tf.sin(a + {held}) * a", "w.assign(tf.sin(a + {held}))"],
]
FIELDS = {
    "factor": ["gain", "box.gain", "m", "k"],
    "held": ["p[0]", "q[0]", "d['t']", "e['t']", "box.last", "m"],
    "t": "ab",
    "list": "pq",
    "dict": "de",
    "array": "mk",
    "object": ["box", "other"],
    "test": [
        "n % 2",
        "n > 3",
        "n == 5",
        "p is q",
        "m[0] > 0.5",
        "len(log) % 3",
        "float(a[0]) > 0.1",
    ],
}
ALIASES = [
    "{list} = {list}",
    "{list} = list({list})",
    "p, q = [{t}, b], [{t}, b]",
    "p = q = [{t}, {t}]",
    "{dict} = {dict}",
    "{dict} = dict({dict})",
    "{array} = {array}",
    "{array} = {array}[:]",
    "{array} = {array}[::-1]",
    "{array} = {array}.copy()",
    "other = types.SimpleNamespace(gain=gain, last={t})",
    "a, b = b, a",
]
WRITES = [
    "{list}[0] = {t}",
    "{list}.append({t})",
    "{list} += [{t}]",
    "{list}.reverse()",
    "{dict}['t'] = {t}",
    "{dict}.update(t={t})",
    "{dict}.setdefault(n % 2, {t})",
    "{object}.gain = {object}.gain * 0.5 + 0.1",
    "{object}.last = {t}",
    "log.append(n)",
    "total += n",
    "n += 1",
    "gain = gain + 0.25 * n",
]
NUMPY = [
    "m = np.zeros(3)\nk = np.zeros(3)",
    "m, k = np.ones(3) * gain, np.ones(3) * gain",
    "{array} = np.tanh({array})",
    "{array} = np.asarray({array})",
    "{array} = {t}.numpy()",
    "{array} = np.random.normal(size=3)",
    "{array} = rng.normal(size=3)",
    "gain = np.random.rand()",
    "np.random.shuffle({array})",
    "{array}[0] = n",
    "{array}[1] = float({t}[0])",
    "{array} *= 0.5",
    "{array} += 1",
    "{array}.fill(gain)",
    "np.add({array}, 1, out={array})",
]
THREADS = [
    "elsewhere(lambda: log.append(np.random.rand()))",
    "elsewhere(lambda: setattr(box, 'gain', box.gain + 0.125))",
    "elsewhere(lambda: table.fill(len(log)))",
    "elsewhere(lambda: w.assign(start))",
    "elsewhere(lambda: {list}.reverse())",
]
RAISING = [
    "gain = 1 / (n % 5)",
    "if {test}:\n    raise KeyError(n)",
    "assert n != 4",
    "{dict}[n % 2]",
    "tf.gather(start, n % 4)",
    "{array}[n % 4] = 0.5",
]
SCOPES = [
    "{list} = [a for a in {list}]",
    "n = sum(n for n in range(n % 3))",
    "log.extend([(gain := gain + 0.5) for _ in range(2)])",
    "late = [lambda: i for i in range(2)]\nn += late[0]()",
    "def read():\n    return {t}\nb = a\n{list}[0] = read()",
    "def bump():\n    {outer} n\n    n += 1\nbump()",
    "def keep(held={list}):\n    held[0] = {t}\nkeep()",
    "class Local:\n    n = 2\n    gain = n * 0.25\ngain = Local.gain",
    "del gain\ngain = 0.75",
]
SIMPLE = [ALIASES, ALIASES, WRITES, WRITES, NUMPY, NUMPY, THREADS, RAISING, SCOPES]
COMPOUND = [
    "if {test}:\n{block}",
    "if {test}:\n{block}\nelse:\n{block}",
    "for _ in range(2):\n{block}",
    "try:\n{risky}\n{block}\nexcept Exception:\n{block}",
    "try:\n{block}\n{risky}\nfinally:\n{block}",
    "with contextlib.suppress(Exception):\n{risky}\n{block}",
]


class Writer(dict):
    """Fills each field of a template with a new random choice."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_inline = self.random.random() < 0.4
        self["outer"] = "global" if self.is_inline else "nonlocal"

    def __missing__(self, field):
        if field in FIELDS:
            return self.pick(FIELDS[field])
        pool = RAISING if field == "risky" else self.random.choice(SIMPLE)
        return textwrap.indent(self.pick(pool), "    ")

    def pick(self, templates):
        return self.random.choice(templates).format_map(self)

    def statements(self):
        pools = self.random.choices([*SIMPLE, COMPOUND, COMPOUND], k=self.random.randint(0, 3))
        return [*map(self.pick, pools)]

    def script(self):
        lines = [START, *self.statements()]
        for choices in OPS:
            lines += [self.pick(choices), *self.statements()]
        frame, depth = (INLINE, 2) if self.is_inline else (IN_FUNCTION, 1)
        body = textwrap.indent("\n".join(lines), "    " * depth)
        return frame.format(body=body, state=STATE) + END


@pytest.mark.parametrize("seed", SEEDS)
def test_random_python(agree, seed):
    native = 0
    for number in range(seed * SCRIPTS_PER_SEED, (seed + 1) * SCRIPTS_PER_SEED):
        script = Writer(number).script()
        try:
            run = agree(script, prelude=PRELUDE, least=0, declines=True)
        except Exception as error:
            pytest.fail(f"script {number}: {error!r}\n{script}")
        assert "internal_error" not in [each.reason for each in run.declined], script
        native += run.native_calls > 0
    assert native >= SCRIPTS_PER_SEED // 2
