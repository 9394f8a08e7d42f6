"""Deep Q-learning with a replay buffer, in a class."""

import collections
import random

import numpy as np
import tensorflow as tf
from tensorflow import keras

keras.utils.set_random_seed(0)
Transition = collections.namedtuple("Transition", "state action reward next_state done")


class Agent:
    def __init__(self):
        self.net, self.target = self.build(), self.build()
        self.optimizer = keras.optimizers.Adam(1e-3)
        self.memory = collections.deque(maxlen=500)
        self.gamma, self.epsilon, self.steps = 0.9, 1.0, 0

    def build(self):
        i = keras.Input((4,))
        h = keras.layers.Dense(16, activation="relu")(i)
        return keras.Model(i, keras.layers.Dense(2)(h))

    def act(self, state):
        if np.random.rand() < self.epsilon:
            return np.random.randint(2)
        q = self.net(tf.convert_to_tensor([state], dtype=tf.float32))
        return int(tf.argmax(q[0]).numpy())

    def learn(self):
        batch = random.sample(self.memory, 16)
        states, actions, rewards, next_states, dones = map(np.array, zip(*batch, strict=True))
        next_q = self.target(next_states)
        targets = rewards + self.gamma * tf.reduce_max(next_q, axis=1) * (1 - dones)
        mask = tf.one_hot(actions, 2)
        with tf.GradientTape() as tape:
            q = tf.reduce_sum(self.net(states) * mask, axis=1)
            loss = keras.losses.Huber()(targets, q)
        grads = tape.gradient(loss, self.net.trainable_variables)
        grads = [tf.clip_by_norm(g, 1.0) for g in grads]
        self.optimizer.apply_gradients(zip(grads, self.net.trainable_variables, strict=False))
        for t, s in zip(self.target.weights, self.net.weights, strict=False):
            t.assign(0.99 * t + 0.01 * s)
        self.steps += 1
        self.epsilon = max(0.1, self.epsilon * 0.8)
        return loss.numpy()


agent, state, losses = Agent(), np.zeros(4), []
for t in range(40):
    action = agent.act(state)
    next_state = np.tanh(state + np.random.randn(4) * 0.3 + action - 0.5)
    agent.memory.append(Transition(state, action, float(state[0]), next_state, t % 20 == 0))
    state = next_state
    if len(agent.memory) >= 16:
        losses.append(agent.learn())
    if t % 50 == 0:
        agent.target.set_weights(agent.net.get_weights())
seen = [float(v) for v in (losses[-1], sum(losses), agent.epsilon)]
