"""A user's layers, optimisers and sessions. `make lint` checks it; it is never run."""

from typing import assert_type

import numpy as np

import tensorplay as tp
from tensorplay import nn
from tensorplay.graph.dtypes import Array


class Block(nn.Module):
    def __init__(self, features: int) -> None:
        self.layers = nn.ModuleList(nn.Linear(features, features) for _ in range(2))
        self.head = nn.Sequential(nn.Linear(features, 2), nn.relu, nn.ReLU(), lambda x: 2 * x)

    def forward(self, x: tp.Tensor, scale: float = 1.0) -> tp.Tensor:
        for layer in self.layers:
            x = assert_type(layer(x), tp.Tensor)
        return assert_type(self.head(x), tp.Tensor) * scale


x, labels, model = tp.placeholder("float32", (None, 4)), tp.placeholder("int64", (None,)), Block(4)
assert_type(model(x), tp.Tensor)
assert_type(model(x, scale=2.0, training=False), tp.Tensor)
assert_type(nn.Sequential(model, nn.Tanh()).eval()(x), tp.Tensor)
assert_type(nn.Conv2d(1, 2, (3, 3), padding=[(1, 1), 2])(np.ones((1, 4, 4, 1))), tp.Tensor)
assert_type(nn.LSTM(4, 4)(x), tuple[tp.Tensor, tuple[tp.Tensor, tp.Tensor]])
assert_type(nn.GRUCell(4, 4)(x), tp.Tensor)
assert_type(tp.vmap(model)(x), tp.Tensor)
assert_type(tp.checkpoint(model)(x), tp.Tensor)
assert_type(tp.jacobian(x, x), tp.Tensor)
assert_type(tp.linalg.svd(x).S, tp.Tensor)
assert_type(tp.linalg.qr(x, "r"), tp.Tensor)
assert_type(tp.stats.norm.logpdf([1.0], scale=x), tp.Tensor)
assert_type(tp.fft.rfft2(x, s=(4, 4)), tp.Tensor)
assert_type(tp.autograd.gradcheck(tp.sin, np.ones(2)), bool)

loss = nn.cross_entropy(model(x), labels)
(slope,) = tp.gradients(loss, x)
descent = x - 0.1 * slope
step = tp.optim.Adam(tp.optim.schedules.warmup(1e-3, 10), clip_norm=1).minimize(loss, model)
tp.optim.SGD(lambda updates: 1 / (1 + updates)).minimize(loss, model.parameters())
tp.optim.minimize(loss, {tp.optim.SGD(0.1): model.layers, tp.optim.Adam(): model.head.parameters()})
session, feeds = tp.Session(), {x: np.ones((1, 4))}
assert_type(session.run(loss, feeds), Array)
value, _ = session.run([loss, step], {x: np.ones((1, 4)), labels: [0], "scale": 2.0})
session.run({"loss": loss}, feeds)["loss"]
session.assign({variable: np.zeros(2) for variable in model.parameters()})
session.restore("model.safetensors", model, layout="torch")
tp.random.normal(x.shape, std=0.1, dtype=tp.float64)

# Sizes and biases need no test for None, and an array may stand to the left of a tensor.
rows, features = x.shape
scaled = x.reshape(rows, features // 2, 2) * features**-0.5 / x.size + tp.eye(x.shape[1])
nn.Linear(x.shape[1], 2).bias.assign([0.0, 0.0]).sum() + tp.Variable(0.0).grad.sum()
residuals: tp.Tensor = np.ones((3, 4)) - np.ones((3, 1)) @ x
smooth: tp.Tensor = tp.gradient(np.sum(x, axis=0))

# Mistakes. An `ignore` that no error needs is an error itself.
model("x")  # type: ignore[call-overload]
model(x, scales=2.0)  # type: ignore[call-overload]
model(x).softmax()  # type: ignore[attr-defined]
nn.Dropout(p=0.5)  # type: ignore[call-arg]
nn.MaxPool2d(kernel_size=2)  # type: ignore[call-arg]
nn.ReLU(inplace=True)  # type: ignore[call-arg]
nn.softmax(x, dim=1)  # type: ignore[call-arg]
nn.mse_loss(x, x, reduction="batchmean")  # type: ignore[arg-type]
nn.conv2d(x, x, padding="SAME")  # type: ignore[arg-type]
tp.optim.Adam(lr=0.1)  # type: ignore[call-arg]
tp.optim.SGD(model.parameters())  # type: ignore[arg-type]
tp.gradients(loss, x).sum()  # type: ignore[attr-defined]
tp.stats.norm.logpdf(x, mean=0)  # type: ignore[call-arg]
tp.linalg.solve(x, x, on_error="ignore")  # type: ignore[arg-type]
x.shape[0].upper()  # type: ignore[union-attr]
session.run(loss, [x])  # type: ignore[call-overload]
session.run(loss).numpy()  # type: ignore[attr-defined]
