"""The workloads in TensorPlay. Each returns a function that gives NumPy arrays."""

from functools import partial

import formulas
from workloads import HEADS, LEARNING_RATE, VISCOSITY

import tensorplay as tp
from tensorplay import Session, nn, optim

DEVICE = "cpu"


def _fed(arrays):
    return [tp.placeholder(array.dtype, array.shape) for array in arrays]


def _value_and_gradients(function, *arrays):
    xs = _fed(arrays)
    y = function(*xs)
    return partial(Session(device=DEVICE).compile([y, *tp.gradients(y, xs)], xs), *arrays)


def _training(loss_of, parameters, *batch):
    xs = _fed(batch)
    loss = loss_of(list(map(tp.Variable, parameters)), *xs)
    train = Session(device=DEVICE).compile([loss, optim.Adam(LEARNING_RATE).minimize(loss)], xs)
    return lambda: train(*batch)[:1]


def rosenbrock(x):
    return _value_and_gradients(partial(formulas.rosenbrock, tp), x)


def hierarchical(point, *data):
    groups = (len(point) - 5) // 2
    return _value_and_gradients(
        lambda p: formulas.hierarchical(tp, tp.take, p, groups, *data), point
    )


def mixture(*arrays):
    *parameters, points = arrays
    return _value_and_gradients(
        lambda *p: formulas.mixture(tp, tp.logsumexp, *p, tp.constant(points)), *parameters
    )


def ode(rates, start, observed):
    def loss(rates, start):
        _, states = tp.scan(
            lambda s, _: (formulas.runge_kutta(tp, rates, s),) * 2, start, length=len(observed)
        )
        return tp.sum((states - observed) ** 2)

    return _value_and_gradients(loss, rates, start)


def chain(x):
    return _value_and_gradients(partial(formulas.chain, tp, nn.sigmoid), x)


def pinn(*arrays):
    def loss(parameters, x, t):
        u = formulas.network(tp.tanh, parameters, tp.concat([x, t], axis=1))
        u_x, u_t = tp.gradients(u, [x, t])
        return tp.mean((u_t + u * u_x - VISCOSITY * tp.gradients(u_x, x)[0]) ** 2)

    return _training(loss, *arrays)


def mlp(*arrays):
    return _training(lambda p, x, y: nn.cross_entropy(formulas.network(nn.relu, p, x), y), *arrays)


def cnn(*arrays):
    def loss(parameters, x, y):
        for kernel, bias in (parameters[:2], parameters[2:4]):
            x = nn.max_pool2d(nn.relu(nn.conv2d(x, kernel, padding="same") + bias), 2)
        return nn.cross_entropy(x.reshape(len(x), -1) @ parameters[4] + parameters[5], y)

    return _training(loss, *arrays)


def transformer(*arrays):
    def attention(packed):
        batch, length, _ = packed.shape
        parts = tp.permute_dims(packed.reshape(batch, length, 3, HEADS, -1), (2, 0, 3, 1, 4))
        heads = nn.scaled_dot_product_attention(*parts, is_causal=True)
        return heads.swapaxes(1, 2).reshape(batch, length, -1)

    def loss(parameters, tokens, y):
        x = nn.embedding(tokens, parameters[0])
        return nn.cross_entropy(
            formulas.transformer(nn.layer_norm, attention, nn.relu, parameters, x), y
        )

    return _training(loss, *arrays)


def per_example(parameters, images, labels):
    def gradient(image, label):
        return tp.gradients(
            nn.cross_entropy(formulas.network(nn.relu, variables, image), label), variables
        )

    variables, xs = list(map(tp.Variable, parameters)), _fed([images, labels])
    return partial(Session(device=DEVICE).compile(tp.vmap(gradient)(*xs), xs), images, labels)
