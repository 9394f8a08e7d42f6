"""Policy gradient with one tape open over a whole episode, whose steps are Python."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(11)
rng = np.random.default_rng(11)
MOVES = np.array([[0.1, 0.0], [-0.1, 0.0], [0.0, 0.1], [0.0, -0.1]], "float32")

place = keras.Input((2,))
trunk = keras.layers.Dense(64, activation="tanh")(place)
agent = keras.Model(place, [keras.layers.Dense(4, "softmax")(trunk), keras.layers.Dense(1)(trunk)])
optimizer = keras.optimizers.Adam(3e-3)
value_error = keras.losses.MeanSquaredError()

totals = []
for episode in range(30):
    watch.begin_epoch()
    position = rng.uniform(-1, 1, 2).astype("float32")
    taken, guesses, rewards = [], [], []
    with tf.GradientTape() as tape:
        for _ in range(25 + episode % 20):
            chances, guess = agent(tf.convert_to_tensor(position)[None])
            move = int(np.searchsorted(np.cumsum(chances.numpy()[0])[:-1], rng.random()))
            taken.append(tf.math.log(chances[0, move]))
            guesses.append(guess[0, 0])
            position = position + MOVES[move]
            rewards.append(-float(np.abs(position).sum()) / 10)
        to_go = np.cumsum(rewards[::-1])[::-1].tolist()
        terms = []
        for log_chance, guess, outcome in zip(taken, guesses, to_go):
            terms.append(-log_chance * (outcome - tf.stop_gradient(guess)))
            terms.append(value_error(tf.constant([outcome]), guess[None]))
        loss = sum(terms)
    slopes = tape.gradient(loss, agent.trainable_variables)
    optimizer.apply_gradients(zip(slopes, agent.trainable_variables))
    totals.append(float(loss))
    watch.end_epoch()
watch.report(totals[::3])
