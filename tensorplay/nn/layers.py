"""Layers that hold variables. They are float32, and start as PyTorch's do unless given `init`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.variables import Variable
from tensorplay.graph.dtypes import FLOAT32, Array, as_array
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.nn import functional, init
from tensorplay.nn.functional.general import checked_probability
from tensorplay.nn.functional.spatial import per_axis
from tensorplay.nn.module import Module
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor

__all__ = [
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
]

# From a shape to a weight's initial value.
Init = Callable[[tuple[int, ...]], Array]


def weight_of(shape: tuple[int, ...], fan: int, make: Init | None = None) -> Variable:
    """A variable from `make`, or uniform within one over the root of `fan`."""
    bound = per_axis(fan, 1, "a number of features")[0] ** -0.5
    value = (
        init.uniform(shape, -bound, bound) if make is None else _checked_value(make(shape), shape)
    )
    return Variable(value)


def _checked_value(value: Any, shape: tuple[int, ...]) -> Array:
    """What an `init` gave, checked."""
    array = as_array(value, FLOAT32)
    if array.shape != shape:
        raise ShapeError(f"init gave shape {array.shape} for a weight of shape {shape}")
    return array


def as_input(x: Any) -> Tensor:
    """A layer's input. An array is converted, as one of float64 would widen the network."""
    return x if isinstance(x, Tensor) else converted(x, FLOAT32)


class Linear(Module):
    """`x @ weight + bias`, with the weight as (in, out)."""

    _kernels = ("weight",)

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, init: Init | None = None
    ) -> None:
        self.weight = weight_of((in_features, out_features), in_features, init)
        self.bias = weight_of((out_features,), in_features) if bias else None

    def forward(self, x: Any) -> Tensor:
        return functional.linear(as_input(x), self.weight, self.bias)


class Embedding(Module):
    """A row of `weight` for each index."""

    def __init__(self, count: int, features: int, *, init: Init = init.normal) -> None:
        self.weight = weight_of((count, features), 1, init)

    def forward(self, indices: Any) -> Tensor:
        return functional.embedding(indices, self.weight)


class _Conv(Module):
    _rank: ClassVar[int]
    _is_transposed: ClassVar[bool] = False
    _kernels = ("weight",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = "valid",
        *,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        output_padding: Any = 0,
        init: Init | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        if output_padding and not self._is_transposed:
            raise ArgumentError("only a transposed convolution has output_padding")
        first, second = (
            (out_channels, in_channels) if self._is_transposed else (in_channels, out_channels)
        )
        shape = (*per_axis(kernel_size, self._rank, "kernel_size"), first // groups, second)
        self.weight = weight_of(shape, math.prod(shape[:-1]), init)
        self.bias = weight_of((out_channels,), math.prod(shape[:-1])) if bias else None
        self._options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
        }
        self._options |= {"output_padding": output_padding} if self._is_transposed else {}

    def forward(self, x: Any) -> Tensor:
        function = getattr(functional, f"conv{'_transpose' * self._is_transposed}{self._rank}d")
        return function(as_input(x), self.weight, bias=self.bias, **self._options)


class Conv1d(_Conv):
    """`conv1d` with a bias, on (N, length, C)."""

    _rank = 1


class Conv2d(_Conv):
    """`conv2d` with a bias, on NHWC."""

    _rank = 2


class ConvTranspose1d(_Conv):
    """`conv_transpose1d` with a bias, on (N, length, C)."""

    _rank, _is_transposed = 1, True


class ConvTranspose2d(_Conv):
    """`conv_transpose2d` with a bias, on NHWC."""

    _rank, _is_transposed = 2, True


class LayerNorm(Module):
    """`layer_norm` over a last axis of this size, or last axes of this shape."""

    def __init__(self, features: Any, eps: float = 1e-5, *, bias: bool = True) -> None:
        self.weight, self.eps = Variable(init.ones(features)), eps
        self.bias = Variable(init.zeros(features)) if bias else None

    def forward(self, x: Any) -> Tensor:
        return functional.layer_norm(as_input(x), self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`rms_norm` over a last axis of this size, or last axes of this shape."""

    def __init__(self, features: Any, eps: float = 1e-5) -> None:
        self.weight, self.eps = Variable(init.ones(features)), eps

    def forward(self, x: Any) -> Tensor:
        return functional.rms_norm(as_input(x), self.weight, self.eps)


class GroupNorm(Module):
    """`group_norm`, with a weight and a bias for each channel.

    Parameters
    ----------
    groups, channels
        Their numbers. The first divides the second.
    eps
        It is added to the variance.
    """

    def __init__(self, groups: int, channels: int, eps: float = 1e-5) -> None:
        if groups < 1 or channels % groups:
            raise ArgumentError(f"{groups} groups do not divide {channels} channels")
        self.weight, self.bias = Variable(init.ones(channels)), Variable(init.zeros(channels))
        self.groups, self.eps = groups, eps

    def forward(self, x: Tensor | ArrayLike) -> Tensor:
        return functional.group_norm(as_input(x), self.groups, self.weight, self.bias, self.eps)


class BatchNorm(Module):
    """`batch_norm` of a last axis of this size, in any number of dimensions."""

    def __init__(self, features: int, eps: float = 1e-5, *, momentum: float = 0.1) -> None:
        self.weight, self.bias = Variable(init.ones(features)), Variable(init.zeros(features))
        self.running_mean = Variable(init.zeros(features), trainable=False)
        self.running_var = Variable(init.ones(features), trainable=False)
        self.eps, self.momentum = eps, checked_probability(momentum)

    def forward(self, x: Any) -> Tensor:
        statistics = (self.running_mean, self.running_var)
        return functional.batch_norm(
            as_input(x),
            *statistics,
            self.weight,
            self.bias,
            self.training,
            momentum=self.momentum,
            eps=self.eps,
        )


class MultiheadAttention(Module):
    """Attention with several heads, on (..., positions, features). It gives just the result."""

    def __init__(
        self, features: int, heads: int, *, dropout_rate: float = 0, bias: bool = True
    ) -> None:
        if heads < 1 or features % heads:
            raise ArgumentError(f"{heads} heads do not divide {features} features")
        self.query, self.key, self.value, self.output = (
            Linear(features, features, bias) for _ in range(4)
        )
        self.heads, self.dropout_rate = heads, checked_probability(dropout_rate)

    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        *,
        mask: Any = None,
        is_causal: bool = False,
    ) -> Tensor:
        """The key is by default the query, and the value the key.

        `mask` is as for `scaled_dot_product_attention`, of shape (queries, keys) or with all the
        axes of (..., heads, queries, keys), any of which may be 1.
        """
        query = as_input(query)
        if mask is not None and 2 < as_tensor(mask).ndim <= query.ndim:
            raise ShapeError(
                "the mask's third axis from the end would be taken for the heads; give it one of "
                "their own, as in mask[:, None]"
            )
        key = query if key is None else key
        parts = (self.query(query), self.key(key), self.value(key if value is None else value))
        result = functional.scaled_dot_product_attention(
            self._by_head(parts[0]),
            self._by_head(parts[1]),
            self._by_head(parts[2]),
            mask,
            is_causal=is_causal,
            dropout_rate=self.dropout_rate,
            training=self.training,
        )
        joined = result.swapaxes(-2, -3)
        return self.output(joined.reshape(*ops.shape_of(joined)[:-2], parts[0].shape[-1]))

    def _by_head(self, x: Tensor) -> Tensor:
        *leading, features = ops.shape_of(x)
        return x.reshape(*leading, self.heads, features // self.heads).swapaxes(-2, -3)
