"""Augment images one at a time in Dataset.map, with tf.image, for a small convolutional network."""

import harness
import keras
import tensorflow as tf

IMAGES = 16_000
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
images, labels = (array[:IMAGES] for array in harness.fashion_mnist())


def augment(image, label):
    image = tf.image.convert_image_dtype(image[..., None], tf.float32)
    image = tf.image.random_crop(tf.image.resize_with_crop_or_pad(image, 32, 32), (28, 28, 1))
    image = tf.image.random_flip_left_right(tf.image.resize(image, (16, 16)))
    image = tf.image.random_contrast(tf.image.random_brightness(image, 0.1), 0.8, 1.2)
    return tf.image.per_image_standardization(image), label


data = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(1000, seed=0)
data = data.map(augment).batch(32).prefetch(tf.data.AUTOTUNE)
model = keras.Sequential(
    [
        keras.Input((16, 16, 1)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(10, "softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
watch.report(model.fit(data, epochs=4, shuffle=False, verbose=0).history["loss"])
