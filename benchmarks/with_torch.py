"""The workloads in PyTorch. Each returns a function that gives NumPy arrays."""

from functools import partial

import formulas
import torch
from torch.nn import functional
from workloads import HEADS, LEARNING_RATE, VISCOSITY


def prepare(function):
    """with_torch_compile.py puts `torch.compile` here."""
    return function


def _value_and_gradients(function, *arrays):
    def call():
        xs = [torch.from_numpy(array).requires_grad_() for array in arrays]
        y = function(*xs)
        return [y.detach().numpy(), *(grad.numpy() for grad in torch.autograd.grad(y, xs))]

    return call


def _training(loss_of, parameters, *batch):
    parameters = [torch.as_tensor(array).clone().requires_grad_() for array in parameters]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

    def train():
        optimizer.zero_grad()
        loss = loss_of(parameters, *map(torch.from_numpy, batch))
        loss.backward()
        optimizer.step()
        return [loss.detach().numpy()]

    return train


def rosenbrock(x):
    return _value_and_gradients(prepare(partial(formulas.rosenbrock, torch)), x)


def hierarchical(point, *data):
    groups, data = (len(point) - 5) // 2, list(map(torch.from_numpy, data))
    return _value_and_gradients(
        prepare(lambda p: formulas.hierarchical(torch, lambda x, i: x[i], p, groups, *data)), point
    )


def mixture(*arrays):
    parameters, points = arrays[:-1], torch.from_numpy(arrays[-1])
    return _value_and_gradients(
        prepare(lambda *p: formulas.mixture(torch, torch.logsumexp, *p, points)), *parameters
    )


def ode(rates, start, observed):
    step, observed = prepare(partial(formulas.runge_kutta, torch)), torch.from_numpy(observed)

    def loss(rates, state):
        states = [state := step(rates, state) for _ in range(len(observed))]
        return torch.sum((torch.stack(states) - observed) ** 2)

    return _value_and_gradients(loss, rates, start)


def chain(x):
    return _value_and_gradients(prepare(partial(formulas.chain, torch, torch.sigmoid)), x)


def pinn(*arrays):
    """With `torch.func`, since `torch.compile` cannot differentiate its own backward pass."""

    def loss(parameters, x, t):
        def total(x, t):
            u = formulas.network(torch.tanh, parameters, torch.cat([x, t], 1))
            return u.sum(), u

        def slopes(x):
            (u_x, u_t), u = torch.func.grad(total, (0, 1), has_aux=True)(x, t)
            return u_x.sum(), (u, u_x, u_t)

        u_xx, (u, u_x, u_t) = torch.func.grad(slopes, has_aux=True)(x)
        return torch.mean((u_t + u * u_x - VISCOSITY * u_xx) ** 2)

    return _training(prepare(loss), *arrays)


def mlp(*arrays):
    return _training(
        prepare(
            lambda p, x, y: functional.cross_entropy(formulas.network(torch.relu, p, x), y.long())
        ),
        *arrays,
    )


def cnn(parameters, *batch):
    def loss(parameters, x, y):
        x = x.permute(0, 3, 1, 2)
        for kernel, bias in (parameters[:2], parameters[2:4]):
            x = functional.max_pool2d(torch.relu(functional.conv2d(x, kernel, bias, padding=1)), 2)
        logits = x.permute(0, 2, 3, 1).flatten(1) @ parameters[4] + parameters[5]
        return functional.cross_entropy(logits, y.long())

    def converted(array):
        if array.ndim < 4:
            return array
        return torch.from_numpy(array).permute(3, 2, 0, 1).clone(memory_format=torch.channels_last)

    return _training(prepare(loss), list(map(converted, parameters)), *batch)


def transformer(*arrays):
    def norm(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    def attention(packed):
        batch, length, _ = packed.shape
        parts = packed.view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        return (
            functional.scaled_dot_product_attention(*parts, is_causal=True)
            .transpose(1, 2)
            .flatten(2)
        )

    def loss(parameters, tokens, y):
        x = functional.embedding(tokens, parameters[0])
        logits = formulas.transformer(norm, attention, torch.relu, parameters, x)
        return functional.cross_entropy(logits.flatten(0, 1), y.long().flatten())

    return _training(prepare(loss), *arrays)
