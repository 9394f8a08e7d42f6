"""The workloads as an expert would rewrite them by hand for PyTorch or JAX: the peers to beat.

Usage: rewrites.py NAME, with NAME one of the functions below. They do the same arithmetic per
step as the workload of the same name, from other starting weights.
"""

import sys
import time

import harness
import numpy as np


def run(one_round, steps, rounds=4):
    seconds, values = [], []
    for _ in range(rounds):
        begin = time.perf_counter()
        values.append(float(one_round()))
        seconds.append(time.perf_counter() - begin)
    harness.report(seconds, steps, values)


def train_torch(optimizer, loss_of, batches):
    def one_round():
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
        return loss.detach()

    run(one_round, len(batches))


def train_jax(params, loss_of, batches, adam):
    """A whole round is one compiled scan, so Python costs nothing."""
    import jax
    import jax.numpy as jnp

    def step(state, batch):
        params, m, v, t = state
        loss, grads = jax.value_and_grad(loss_of)(params, *batch)
        if not adam:
            return (jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), m, v, t), loss
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-7), params, m, v)
        return (params, m, v, t + 1), loss

    params, batches = jax.tree.map(jnp.asarray, (params, batches))
    zeros = jax.tree.map(jnp.zeros_like, params) if adam else ()
    state = [(params, zeros, zeros, jnp.float32(1))]
    scan = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches))

    def one_round():
        state[0], losses = scan(state[0], batches)
        return losses.mean()

    run(one_round, len(batches[0]))


def kernel(*shape):
    return np.random.default_rng(shape).normal(0, shape[0] ** -0.5, shape).astype("float32")


def bias(width):
    return np.zeros(width, "float32")


def small_batch_torch():
    import torch
    from torch import nn

    images, labels = (torch.tensor(array) for array in harness.fashion_mnist())
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    train_torch(
        torch.optim.SGD(net.parameters(), 0.01),
        lambda x, y: nn.functional.cross_entropy(net(x), y),
        list(zip((images / 255.0).split(32), labels.long().split(32))),
    )


def small_batch_jax():
    import jax

    def loss_of(p, x, y):
        logits = jax.nn.relu(x @ p[0] + p[1]) @ p[2] + p[3]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum(1).mean()

    images, labels = harness.fashion_mnist()
    batches = (images.reshape(-1, 32, 784) / np.float32(255), labels.reshape(-1, 32))
    train_jax(
        [kernel(784, 128), bias(128), kernel(128, 10), bias(10)], loss_of, batches, adam=False
    )


def eager_fit_torch():
    import torch

    low, high = (torch.tensor(value, requires_grad=True) for value in (-10.0, 10.0))
    grid = torch.linspace(-20, 20, 2000)
    train_torch(
        torch.optim.Adam([low, high], 1e-3, fused=True),
        lambda: (grid.sigmoid() - ((grid - low) / (high - low)).clamp(0, 1)).square().sum(),
        [()] * 1000,
    )


def eager_fit_jax():
    import jax
    import jax.numpy as jnp

    grid = jnp.linspace(-20, 20, 2000)

    def loss_of(p, _):
        return jnp.square(
            jax.nn.sigmoid(grid) - jnp.clip((grid - p[0]) / (p[1] - p[0]), 0, 1)
        ).sum()

    train_jax([np.float32(-10), np.float32(10)], loss_of, (np.arange(1000),), adam=True)


def branching_layer_jax():
    import jax
    import jax.numpy as jnp

    def loss_of(p, x, y):
        hidden = jax.nn.relu(jnp.where(x[:, 1:2] > 0, x @ p[0] + p[1], x @ p[2] + p[3]))
        return jnp.square(hidden @ p[4] + p[5] - y).mean()

    rows = np.random.default_rng(1).normal(size=(200, 64, 45)).astype("float32")
    targets = np.where(rows[..., 1:2] > 0, rows[..., 2:3], -rows[..., 3:4])
    params = [kernel(45, 45), bias(45), -kernel(45, 45), bias(45), kernel(45, 1), bias(1)]
    train_jax(params, loss_of, (rows, targets), adam=True)


def lstm_torch():
    """The LSTM of looped_augmentation.py alone, as in its form `none`."""
    import torch
    from torch import nn

    lstm, head = nn.LSTM(6, 64, batch_first=True), nn.Linear(64, 1)
    train_torch(
        torch.optim.Adam([*lstm.parameters(), *head.parameters()], fused=True),
        lambda x, y: nn.functional.binary_cross_entropy_with_logits(head(lstm(x)[0]), y),
        [(torch.randn(128, 200, 6), torch.rand(128, 200, 1).round()) for _ in range(10)],
    )


def regularized_resnet_torch():
    """Channels last, with the penalty folded into a fused optimizer."""
    import torch
    from torch import nn

    def conv_norm(inputs, outputs, size, stride=1):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Bottleneck(nn.Module):
        def __init__(self, inputs, width, stride):
            super().__init__()
            self.body = nn.Sequential(
                conv_norm(inputs, width, 1, stride),
                nn.ReLU(True),
                conv_norm(width, width, 3),
                nn.ReLU(True),
                conv_norm(width, 4 * width, 1),
            )
            self.skip = (
                nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)
            )

        def forward(self, x):
            return (self.body(x) + self.skip(x)).relu_()

    blocks, inputs = [conv_norm(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2)], 64
    for width, depth, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(depth):
            blocks.append(Bottleneck(inputs, width, stride if block == 0 else 1))
            inputs = 4 * width
    net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(2048, 10)).to(
        memory_format=torch.channels_last
    )
    images = torch.rand(4, 64, 32, 32, 3).permute(0, 1, 4, 2, 3)
    train_torch(
        torch.optim.SGD(net.parameters(), 0.01, weight_decay=2e-3, fused=True),
        lambda x, y: nn.functional.cross_entropy(net(x), y),
        list(zip(images, torch.randint(10, (4, 64)))),
    )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
