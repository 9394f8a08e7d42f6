"""Q-learning with a replay buffer and a target network, steering a damped point to the origin."""

import keras
import numpy as np

EPISODES, HORIZON, BATCH, DISCOUNT = 6, 40, 32, 0.9
PUSHES = np.array([-1.0, 0.0, 1.0])
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def network():
    hidden = [keras.layers.Dense(32, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(len(PUSHES))])


def move(state, action):
    speed = 0.9 * state[1] + 0.1 * PUSHES[action]
    following = np.array([state[0] + speed, speed])
    return following, -abs(following[0])


online, target = network(), network()
online.compile(keras.optimizers.Adam(1e-3), "huber")
memory, losses, returns = [], [], []
for _ in range(EPISODES):
    target.set_weights(online.get_weights())
    state, total = rng.uniform(-1, 1, 2), 0.0
    for _ in range(HORIZON):
        greedy = np.argmax(online.predict(state[None], verbose=0)[0])
        action = rng.integers(len(PUSHES)) if rng.random() < 0.3 else greedy
        following, reward = move(state, action)
        memory.append((state, action, reward, following))
        state, total = following, total + reward
        picks = [memory[i] for i in rng.integers(len(memory), size=BATCH)]
        states, actions, rewards, followings = map(np.array, zip(*picks))
        values = online.predict_on_batch(states)
        future = target.predict_on_batch(followings).max(axis=1)
        values[np.arange(BATCH), actions] = rewards + DISCOUNT * future
        losses += online.fit(states, values, verbose=0).history["loss"]
    returns.append(total)
print("returns:", np.round(returns, 3), "mean loss:", np.mean(losses))
