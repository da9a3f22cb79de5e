"""The larger workloads in tinygrad under TinyJit, on the OpenCL device that TensorPlay uses."""

import os
from pathlib import Path

import formulas
import pyopencl
from workloads import HEADS, LEARNING_RATE, VISCOSITY

# pyopencl's own loader knows of the drivers that pip has installed.
pyopencl.get_platforms()
for _loader in (Path(pyopencl.__file__).parent / ".libs").glob("libOpenCL*"):
    os.environ["OPENCL_PATH"] = str(_loader)
os.environ["DEV"] = "CL"

from tinygrad import Context, Tensor, TinyJit, nn  # noqa: E402 (it reads the environment as it loads)


def _jitted(function, arrays):
    step = TinyJit(function)
    return lambda: [y.numpy() for y in step(*(Tensor(array).realize() for array in arrays))]


def _value_and_gradients(function, *arrays):
    def both(*xs):
        y = function(*xs)
        results = [y, *y.gradient(*xs)]
        Tensor.realize(*results)
        return results

    return _jitted(both, arrays)


def _training(loss_of, parameters, *batch):
    variables = [Tensor(array).realize() for array in parameters]
    optimizer = nn.optim.Adam(variables, lr=LEARNING_RATE)

    def step(*xs):
        loss = loss_of(variables, *xs)
        for variable, grad in zip(variables, loss.gradient(*variables), strict=True):
            variable.grad = grad
        with Context(TRAINING=1):
            return [loss.realize(*optimizer.schedule_step())]

    return _jitted(step, batch)


def mixture(*arrays):
    *parameters, points = arrays
    data = Tensor(points).realize()
    return _value_and_gradients(
        lambda *p: formulas.mixture(Tensor, Tensor.logsumexp, *p, data), *parameters
    )


def chain(x):
    return _value_and_gradients(lambda x: formulas.chain(Tensor, Tensor.sigmoid, x), x)


def pinn(*arrays):
    def loss(parameters, x, t):
        u = formulas.network(Tensor.tanh, parameters, x.cat(t, dim=1))
        u_x, u_t = u.sum().gradient(x, t)
        return ((u_t + u * u_x - VISCOSITY * u_x.sum().gradient(x)[0]) ** 2).mean()

    return _training(loss, *arrays)


def mlp(*arrays):
    def loss(parameters, x, y):
        return formulas.network(Tensor.relu, parameters, x).sparse_categorical_crossentropy(y)

    return _training(loss, *arrays)


def cnn(parameters, images, labels):
    """In its own layout: channels first, and kernels as (out, in, height, width)."""
    first, first_bias, second, second_bias, dense, bias = parameters
    dense = dense.reshape(7, 7, -1, 10).transpose(2, 0, 1, 3).reshape(dense.shape)
    first, second = (kernel.transpose(3, 2, 0, 1).copy() for kernel in (first, second))

    def loss(parameters, x, y):
        for kernel, bias in (parameters[:2], parameters[2:4]):
            x = x.conv2d(kernel, bias, padding=1).relu().max_pool2d(2)
        return (x.flatten(1) @ parameters[4] + parameters[5]).sparse_categorical_crossentropy(y)

    own = [first, first_bias, second, second_bias, dense, bias]
    return _training(loss, own, images.transpose(0, 3, 1, 2).copy(), labels)


def transformer(*arrays):
    def attention(packed):
        batch, length, _ = packed.shape
        parts = packed.reshape(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        heads = parts[0].scaled_dot_product_attention(parts[1], parts[2], is_causal=True)
        return heads.transpose(1, 2).reshape(batch, length, -1)

    def norm(x, weight, bias):
        return x.layernorm() * weight + bias

    def loss(parameters, tokens, y):
        x = formulas.transformer(norm, attention, Tensor.relu, parameters, parameters[0][tokens])
        return x.sparse_categorical_crossentropy(y)

    return _training(loss, *arrays)
