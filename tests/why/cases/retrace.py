import itertools

import tensorflow as tf


@tf.function
def decayed(values, epoch):
    return values * 0.9**epoch


for epoch in itertools.count():
    decayed(tf.ones(3), epoch)  # At fault.
