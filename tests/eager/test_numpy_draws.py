"""NumPy's draws under a tape join the run, and every generator ends where it does on stock."""

import pytest

STEP = """
rng, old = np.random.default_rng(1), np.random.RandomState(2)
other = rng
def step(i):
    with tf.GradientTape() as tape:
        y = tf.sin(x * w)
        {draw}
        loss = tf.reduce_sum(y * y)
    w.assign_sub(0.01 * tape.gradient(loss, w))
for i in range(40):
    try:
        step(i)
    except tf.errors.InvalidArgumentError:
        seen.append("raised")
    seen.append([w * 1, np.random.randn(), rng.random(), old.randn()])
"""
DRAWS = {
    "module": "y += np.random.normal(0, 1, (4, 3)).astype('float32') * np.random.randn(3)",
    "generator": "y *= rng.uniform(size=3) - other.uniform(size=3)",
    "numbers": "y = y * old.randn() + float(rng.random()) * i",
    "rows": "y = tf.gather(y, rng.choice(4, size=9)) + x[np.random.randint(4)]",
    "branch": "y = y * 2 if np.random.rand() < 0.5 else y + rng.random(3)",
}


@pytest.mark.parametrize("kind", DRAWS)
def test_whole_step_is_one_call(agree, kind):
    assert agree(STEP.format(draw=DRAWS[kind]), least=24).native_calls <= 60


@pytest.mark.parametrize(
    "draw",
    [
        "y = tf.gather(y, rng.integers(0, 4 + (i % 9 == 8), 20)) * np.random.randn(3)",
        "y += tf.map_fn(lambda row: row * np.random.randn(3), y)",
        "y += y * rng.random(3) if y[0, 0] > -0.4 else y",
        "buffer = np.zeros(3); rng.random(3, 'float64', buffer); y += buffer",
    ],
)
def test_failures_loops_and_buffers(agree, draw):
    agree(STEP.format(draw=draw), declines=True)
