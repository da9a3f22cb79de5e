"""Layers without variables, for `Sequential`. That takes plain functions too."""

from typing import Any, ClassVar

from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.nn import functional
from tensorplay.nn.functional.general import checked_probability
from tensorplay.nn.module import Module
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor

__all__ = [
    "GELU",
    "AvgPool1d",
    "AvgPool2d",
    "Dropout",
    "Flatten",
    "LeakyReLU",
    "MaxPool1d",
    "MaxPool2d",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "Upsample",
]


class Dropout(Module):
    """`dropout`, in the module's mode."""

    def __init__(self, *, rate: float = 0.5) -> None:
        self.rate = checked_probability(rate)

    def forward(self, x: Any) -> Tensor:
        return functional.dropout(x, rate=self.rate, training=self.training)


class Flatten(Module):
    """The axes from `start_axis` on as one."""

    def __init__(self, start_axis: int = 1) -> None:
        self.start_axis = start_axis

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        sizes, start = ops.shape_of(x), as_axis(self.start_axis, x.ndim)
        return ops.reshape(x, shape=(*sizes[:start], ops.product(sizes[start:])))


class _Applied(Module):
    """A function of `tp.nn`, with the arguments that follow its first."""

    _function: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._args, self._kwargs = args, kwargs

    def forward(self, x: Any) -> Tensor:
        return getattr(functional, self._function)(x, *self._args, **self._kwargs)


class ReLU(_Applied):
    """`relu`."""

    _function = "relu"


class ReLU6(_Applied):
    """`relu6`."""

    _function = "relu6"


class LeakyReLU(_Applied):
    """`leaky_relu`."""

    _function = "leaky_relu"


class GELU(_Applied):
    """`gelu`."""

    _function = "gelu"


class SiLU(_Applied):
    """`silu`."""

    _function = "silu"


class Sigmoid(_Applied):
    """`sigmoid`."""

    _function = "sigmoid"


class Tanh(_Applied):
    """`tanh`."""

    _function = "tanh"


class MaxPool1d(_Applied):
    """`max_pool1d`."""

    _function = "max_pool1d"


class MaxPool2d(_Applied):
    """`max_pool2d`."""

    _function = "max_pool2d"


class AvgPool1d(_Applied):
    """`avg_pool1d`."""

    _function = "avg_pool1d"


class AvgPool2d(_Applied):
    """`avg_pool2d`."""

    _function = "avg_pool2d"


class Upsample(_Applied):
    """`interpolate`."""

    _function = "interpolate"
