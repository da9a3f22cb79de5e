"""The workloads in TensorPlay. Each returns a function that gives NumPy arrays."""

from functools import partial

from workloads import LEARNING_RATE

import tensorplay as tp
from tensorplay import Session


def chain(values):
    with tp.Graph() as graph:
        x = tp.placeholder("float32", values.shape)
        y = tp.mean(tp.tanh(x) * tp.exp(-(x**2) / 2) + tp.log(1 + x**2) * tp.nn.sigmoid(x))
        fetches = [y, *tp.gradients(y, [x])]
    return partial(Session(graph).compile(fetches, [x]), values)


def mlp(layers, images, labels):
    with tp.Graph() as graph:
        x = tp.placeholder("float32", images.shape)
        y = tp.placeholder("int32", labels.shape)
        hidden = x
        for weight, bias in layers:
            logits = hidden @ tp.Variable(weight) + tp.Variable(bias)
            hidden = tp.nn.relu(logits)
        loss = tp.nn.cross_entropy(logits, y)
        step = tp.optim.Adam(LEARNING_RATE).minimize(loss)
    train = Session(graph).compile([loss, step], [x, y])
    return lambda: train(images, labels)[:1]


def per_example(layers, images, labels):
    def gradient(hidden, label):
        for weight, bias in zip(variables[::2], variables[1::2], strict=True):
            logits = hidden @ weight + bias
            hidden = tp.nn.relu(logits)
        return tp.gradients(tp.nn.cross_entropy(logits, label), variables)

    with tp.Graph() as graph:
        x, y = tp.placeholder("float32", images.shape), tp.placeholder("int32", labels.shape)
        variables = [tp.Variable(array) for layer in layers for array in layer]
        fetches = tp.vmap(gradient)(x, y)
    return partial(Session(graph).compile(fetches, [x, y]), images, labels)
