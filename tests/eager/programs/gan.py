"""A GAN with two tapes, and a short last batch."""

import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

tf.keras.utils.set_random_seed(1)
generator = tf.keras.Sequential(
    [
        layers.Input((4,)),
        layers.Dense(16),
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.Dense(2),
    ]
)
discriminator = tf.keras.Sequential(
    [layers.Input((2,)), layers.Dense(16), layers.LeakyReLU(), layers.Dropout(0.3), layers.Dense(1)]
)
cross_entropy = tf.keras.losses.BinaryCrossentropy(from_logits=True)
g_opt, d_opt = tf.keras.optimizers.Adam(1e-3), tf.keras.optimizers.RMSprop(1e-3)


def discriminator_loss(real, fake):
    return cross_entropy(tf.ones_like(real), real) + cross_entropy(tf.zeros_like(fake), fake)


def train_step(images):
    noise = tf.random.normal([images.shape[0], 4])
    with tf.GradientTape() as gen_tape, tf.GradientTape() as disc_tape:
        generated = generator(noise, training=True)
        real = discriminator(images, training=True)
        fake = discriminator(generated, training=True)
        gen_loss = cross_entropy(tf.ones_like(fake), fake)
        disc_loss = discriminator_loss(real, fake)
    g = gen_tape.gradient(gen_loss, generator.trainable_variables)
    d = disc_tape.gradient(disc_loss, discriminator.trainable_variables)
    g_opt.apply_gradients(zip(g, generator.trainable_variables, strict=False))
    d_opt.apply_gradients(zip(d, discriminator.trainable_variables, strict=False))
    return {"g": gen_loss, "d": disc_loss}


data = np.random.randn(150, 2).astype("float32") + 2
history = []
for _epoch in range(4):
    for batch in tf.data.Dataset.from_tensor_slices(data).batch(32):
        out = train_step(batch)
    history += [float(out["g"]), float(out["d"])]
seen = history
