"""Running out of memory."""

import numpy as np
import tensorflow as tf

OUTGROWING = """
import resource
import tensorflow as tf

weights = tf.Variable([1.0])

@tf.function
def step(limit):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[1 << 20])
    row = tf.zeros([1 << 20])
    while row[0] < limit:
        row += weights
        rows = rows.write(rows.size(), row)
    return weights.assign(rows.read(0)[:1] + 1)[0]

print(float(step(tf.constant(3.0))))
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 29), resource.RLIM_INFINITY))
try:
    step(tf.constant(1e6))
except tf.errors.ResourceExhaustedError:
    print("exhausted", float(weights[0]))
print(float(step(tf.constant(3.0))))
"""


def test_a_list_that_outgrows_memory_raises_and_the_next_call_works(stepfuse_run, tmp_path):
    (tmp_path / "grow.py").write_text(OUTGROWING)
    ended = stepfuse_run("--always", "grow.py")
    assert ended.stdout.split() == ["2.0", "exhausted", "2.0", "3.0"], ended.stderr[-2000:]
    assert (ended.report["native_calls"], ended.report["declined"]) == (2, [])


def test_a_failed_allocation_leaves_the_weights_whole(compiled):
    weights = tf.Variable(np.ones((3, 3, 1, 1), "float32"))

    @tf.function
    def step(side):
        image = tf.ones([1, side, side, 1])
        weights.assign_add(tf.reduce_mean(tf.nn.conv2d(image, weights, 1, "VALID")) * weights)

    with compiled() as seen:
        step(tf.constant(8))
        with np.testing.assert_raises(tf.errors.ResourceExhaustedError):
            step(tf.constant(1 << 24))
        np.testing.assert_array_equal(weights.numpy(), 10)
        step(tf.constant(8))
    assert (seen.native_calls, weights[0, 0, 0, 0]) == (2, 910)
