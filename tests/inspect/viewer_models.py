"""Models of the kinds that people open in the viewer."""

import numpy as np

import tensorplay as tp


class ConvNet(tp.nn.Module):
    """Eight convolutions, of which every second is strided, and a classifier."""

    def __init__(self):
        self.conv1 = tp.nn.Conv2d(3, 8, 3, padding=1)
        self.conv2 = tp.nn.Conv2d(8, 8, 3, stride=2, padding=1)
        self.blocks = [Block(8), Block(8), Block(8)]
        self.head = tp.nn.Linear(8, 10)

    def forward(self, x):
        x = tp.nn.relu(self.conv1(x))
        x = tp.nn.relu(self.conv2(x))
        for block in self.blocks:
            x = block(x)
        return self.head(tp.mean(x, axis=(1, 2)))


class Block(tp.nn.Module):
    def __init__(self, channels):
        self.first = tp.nn.Conv2d(channels, channels, 3, padding=1)
        self.second = tp.nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        return tp.nn.relu(x + self.second(tp.nn.relu(self.first(x))))


def convolutions():
    """`ConvNet` with a step of Adam, which is named "step"."""
    with tp.Graph() as graph:
        images = tp.placeholder("float32", ("batch", 32, 32, 3), name="images")
        labels = tp.placeholder("int64", ("batch",), name="labels")
        logits = ConvNet()(images)
        loss = tp.nn.functional.cross_entropy(logits, labels)
        tp.optim.Adam(1e-3).minimize(loss, name="step")
    return graph


def loops():
    """A recurrence with a branch in it, then an iteration to a fixed point, and their gradient."""
    with tp.Graph() as graph:
        rows = tp.placeholder("float32", ("time", 4), name="rows")
        start = tp.placeholder("float32", (4,), name="start")
        weight = tp.Variable(np.eye(4, dtype="float32"), name="weight")

        def step(state, row):
            mixed = tp.tanh(state @ weight + row)
            state = tp.cond(tp.sum(mixed) > 0, tp.sin, tp.cos, mixed)
            return state, tp.sum(state)

        last, sums = tp.scan(step, start, rows)
        settled = tp.while_loop(lambda x: tp.max(x) > 0.1, lambda x: x * 0.5, last)
        loss = tp.identity(tp.sum(settled) + tp.mean(sums), name="loss")
        tp.gradients(loss, weight)
    return graph
