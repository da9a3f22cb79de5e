"""Layers that hold variables. They are float32, and start as PyTorch's do unless given `init`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.variables import Variable, VariableOrNone
from tensorplay.graph.aliases import ArrayLike, ShapeLike
from tensorplay.graph.dtypes import FLOAT32, Array, as_array
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.nn import functional, init
from tensorplay.nn.functional.general import checked_probability
from tensorplay.nn.functional.spatial import Padding, PerAxis, per_axis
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
Init: TypeAlias = Callable[[tuple[int, ...]], ArrayLike]


def weight_of(shape: tuple[int, ...], fan: int, make: Init | None = None) -> Variable:
    """A variable from `make`, or uniform within one over the root of `fan`."""
    bound = per_axis(fan, 1, "a number of features")[0] ** -0.5
    value = (
        init.uniform(shape, -bound, bound) if make is None else _checked_value(make(shape), shape)
    )
    return Variable(value)


def _checked_value(value: ArrayLike, shape: tuple[int, ...]) -> Array:
    """What an `init` gave, checked."""
    array = as_array(value, FLOAT32)
    if array.shape != shape:
        raise ShapeError(f"init gave shape {array.shape} for a weight of shape {shape}")
    return array


def as_input(x: ArrayLike) -> Tensor:
    """A layer's input. An array is converted, as one of float64 would widen the network."""
    return x if isinstance(x, Tensor) else converted(x, FLOAT32)


class Linear(Module):
    """A dense layer: `x @ weight + bias`.

    Parameters
    ----------
    in_features, out_features
        The sizes of the last axes of the input and the result, and so the shape of `weight`.
    bias
        Whether it has one.
    init
        A function from a shape to the weight's initial value, such as those of `tp.nn.init`. By
        default the weight starts as the bias does: uniform within `in_features ** -0.5` of 0.

    Examples
    --------
    >>> layer = tp.nn.Linear(3, 2)
    >>> layer(tp.ones((5, 3), "float32")).shape, layer.weight.shape
    ((5, 2), (3, 2))
    """

    _kernels = ("weight",)

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, init: Init | None = None
    ) -> None:
        self.weight = weight_of((in_features, out_features), in_features, init)
        self.bias: VariableOrNone = weight_of((out_features,), in_features) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the layer.

        Parameters
        ----------
        x
            Of shape (..., in_features). An array is converted to float32.

        Returns
        -------
        Tensor
            Of shape (..., out_features).
        """
        return functional.linear(as_input(x), self.weight, self.bias)


class Embedding(Module):
    """A table with a learnt vector for each index.

    Parameters
    ----------
    count, features
        How many vectors there are, and their length: the shape of `weight`.
    init
        A function from that shape to the initial value. By default it is standard normal.
    """

    def __init__(self, count: int, features: int, *, init: Init = init.normal) -> None:
        self.weight = weight_of((count, features), 1, init)

    def forward(self, indices: ArrayLike) -> Tensor:
        """Look up the vectors.

        Parameters
        ----------
        indices
            Integers of any shape. One outside [0, count) fails the run.

        Returns
        -------
        Tensor
            Of shape `(*indices.shape, features)`.
        """
        return functional.embedding(indices, self.weight)


class _Conv(Module):
    _rank: ClassVar[int]
    _is_transposed: ClassVar[bool] = False
    _kernels = ("weight",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = "valid",
        *,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        output_padding: PerAxis = 0,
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
        fan_in = math.prod(shape[:-1])
        self.weight = weight_of(shape, fan_in, init)
        self.bias: VariableOrNone = weight_of((out_channels,), fan_in) if bias else None
        self._options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
        }
        self._options |= {"output_padding": output_padding} if self._is_transposed else {}

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the convolution, and add the bias.

        Parameters
        ----------
        x
            Of shape (batch, *spatial, in_channels). An array is converted to float32.

        Returns
        -------
        Tensor
            Of shape (batch, *spatial, out_channels), with new spatial sizes.
        """
        function = getattr(functional, f"conv{'_transpose' * self._is_transposed}{self._rank}d")
        return function(as_input(x), self.weight, bias=self.bias, **self._options)


class Conv1d(_Conv):
    """`conv1d` with a learnt kernel and bias, on (batch, length, channels).

    Parameters
    ----------
    in_channels, out_channels, kernel_size
        `weight` has the shape (kernel_size, in_channels / groups, out_channels).
    stride, padding, dilation, groups, bias, output_padding, init
        As for `Conv2d`.
    """

    _rank = 1


class Conv2d(_Conv):
    """`conv2d` with a learnt kernel and bias, on (batch, height, width, channels).

    Parameters
    ----------
    in_channels, out_channels
        The sizes of the last axes of the input and the result.
    kernel_size
        An int, or (height, width). `weight` has the shape (height, width, in_channels / groups,
        out_channels).
    stride, padding, dilation, groups
        As for `conv2d`.
    bias
        Whether it has one.
    output_padding
        It must be 0. Only a transposed convolution has any.
    init
        A function from a shape to the weight's initial value. By default the weight starts as the
        bias does: uniform within one over the root of the weight's elements per output channel.

    Examples
    --------
    >>> tp.nn.Conv2d(3, 16, 5, padding="same")(tp.ones((8, 28, 28, 3), "float32")).shape
    (8, 28, 28, 16)
    """

    _rank = 2


class ConvTranspose1d(_Conv):
    """`conv_transpose1d` with a learnt kernel and bias, on (batch, length, channels).

    Parameters
    ----------
    in_channels, out_channels, kernel_size
        `weight` has the shape (kernel_size, out_channels / groups, in_channels).
    stride, padding, dilation, groups, output_padding
        As for `conv_transpose2d`.
    bias, init
        As for `ConvTranspose2d`.
    """

    _rank, _is_transposed = 1, True


class ConvTranspose2d(_Conv):
    """`conv_transpose2d` with a learnt kernel and bias, on (batch, height, width, channels).

    Parameters
    ----------
    in_channels, out_channels
        The sizes of the last axes of the input and the result.
    kernel_size
        An int, or (height, width). `weight` has the shape (height, width, out_channels / groups,
        in_channels).
    stride, padding, dilation, groups, output_padding
        As for `conv_transpose2d`.
    bias
        Whether it has one.
    init
        A function from a shape to the weight's initial value. By default the weight starts as the
        bias does: uniform within one over the root of the weight's elements per input channel.
    """

    _rank, _is_transposed = 2, True


class LayerNorm(Module):
    """`layer_norm` with a learnt weight and bias, which start at 1 and 0.

    Parameters
    ----------
    features
        The size of the input's last axis, or the shape of its last axes.
    eps
        It is added to the variance.
    bias
        Whether it has one.
    """

    def __init__(self, features: ShapeLike, eps: float = 1e-5, *, bias: bool = True) -> None:
        self.weight, self.eps = Variable(init.ones(features)), eps
        self.bias: VariableOrNone = Variable(init.zeros(features)) if bias else None

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise over the features.

        Parameters
        ----------
        x
            Of shape (..., *features). An array is converted to float32.

        Returns
        -------
        Tensor
            Of x's shape.
        """
        return functional.layer_norm(as_input(x), self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`rms_norm` with a learnt weight, which starts at 1.

    Parameters
    ----------
    features
        The size of the input's last axis, or the shape of its last axes.
    eps
        It is added to the mean square.
    """

    def __init__(self, features: ShapeLike, eps: float = 1e-5) -> None:
        self.weight, self.eps = Variable(init.ones(features)), eps

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise over the features.

        Parameters
        ----------
        x
            Of shape (..., *features). An array is converted to float32.

        Returns
        -------
        Tensor
            Of x's shape.
        """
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

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise each example over each group of channels.

        Parameters
        ----------
        x
            Of shape (batch, ..., channels). An array is converted to float32.

        Returns
        -------
        Tensor
            Of x's shape.
        """
        return functional.group_norm(as_input(x), self.groups, self.weight, self.bias, self.eps)


class BatchNorm(Module):
    """`batch_norm` with a learnt weight and bias, for any number of dimensions.

    Its `running_mean` and `running_var` are variables that are not trainable. An optimiser's step
    updates them, if its loss was built in training mode.

    Parameters
    ----------
    features
        The size of the input's last axis.
    eps
        It is added to the variance.
    momentum
        A step moves the running statistics this share of the way to the batch's.
    """

    def __init__(self, features: int, eps: float = 1e-5, *, momentum: float = 0.1) -> None:
        self.weight, self.bias = Variable(init.ones(features)), Variable(init.zeros(features))
        self.running_mean = Variable(init.zeros(features), trainable=False)
        self.running_var = Variable(init.ones(features), trainable=False)
        self.eps, self.momentum = eps, checked_probability(momentum, "momentum")

    def forward(self, x: ArrayLike) -> Tensor:
        """Normalise by the batch's statistics in training, and else by the running ones.

        Parameters
        ----------
        x
            Of shape (batch, ..., features). An array is converted to float32.

        Returns
        -------
        Tensor
            Of x's shape.
        """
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
    """`scaled_dot_product_attention` in several heads, between learnt projections.

    Those are the `Linear` layers `query`, `key`, `value` and `output`.

    Parameters
    ----------
    features
        The size of the last axis of each input, and of the result.
    heads
        Their number, which divides the features.
    dropout_rate
        The chance that an attention weight is dropped in training.
    bias
        Whether the projections have one.

    Examples
    --------
    >>> attention = tp.nn.MultiheadAttention(16, heads=4)
    >>> attention(tp.ones((2, 10, 16), "float32"), is_causal=True).shape
    (2, 10, 16)
    """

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
        query: ArrayLike,
        key: ArrayLike | None = None,
        value: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Attend from each query to the keys.

        Parameters
        ----------
        query, key, value
            Of shape (..., positions, features). The key is by default the query, and the value the
            key.
        mask
            True where a query may attend to a key, or floats to add to the scores. It has the shape
            (queries, keys), or all the axes of (..., heads, queries, keys), any of which may be 1.
        is_causal
            Whether query i attends only to the keys up to i.

        Returns
        -------
        Tensor
            Of the query's shape. The attention weights are not returned.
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
