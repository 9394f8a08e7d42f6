import time

import tensorflow as tf


def rows():
    while True:
        time.sleep(0.02)  # At fault.
        yield 1.0


for row in tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec(())):
    tf.square(row)
