"""DeepXDE: a network solves a reaction-diffusion equation, with Adam and then L-BFGS."""

import os

os.environ["DDE_BACKEND"] = "tensorflow"

import deepxde as dde
import harness
import numpy as np
import tensorflow as tf

EPOCHS, STEPS, POLISHING_STEPS = 5, 300, 40
watch = harness.Stopwatch()
dde.config.set_default_float("float64")
np.random.seed(0)


def residual(place: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
    u_t, u_xx = dde.grad.jacobian(u, place, j=1), dde.grad.hessian(u, place, i=0, j=0)
    return u_t - 0.1 * u_xx - u * (1 - u)


domain = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
conditions = [
    dde.icbc.DirichletBC(domain, lambda _: 0, lambda _, is_on_edge: is_on_edge),
    dde.icbc.IC(domain, lambda place: np.sin(np.pi * place[:, :1]), lambda _, is_first: is_first),
]
data = dde.data.TimePDE(domain, residual, conditions, 400, num_boundary=40, num_initial=40)
network = dde.nn.FNN([2, 24, 24, 24, 1], "tanh", "Glorot normal")
network(data.train_x[:1])
harness.fix_weights(network)
model = dde.Model(data, network)

model.compile("adam", lr=1e-3, verbose=0)
losses = []
for _ in range(EPOCHS):
    watch.begin_epoch()
    losses.append(sum(model.train(iterations=STEPS, verbose=0)[1].loss_train))
    watch.end_epoch()
dde.optimizers.set_LBFGS_options(maxiter=POLISHING_STEPS)
model.compile("L-BFGS", verbose=0)
model.train(verbose=0)
watch.report([*losses, model.predict(data.train_x).mean()])
