"""Layers without variables, for `Sequential`. That takes plain functions too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar, cast

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import rename_callee
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.keywords import add_our_spelling
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.nn import functional
from tensorplay.nn.functional.activations import Approximation
from tensorplay.nn.functional.general import checked_probability
from tensorplay.nn.functional.resizing import Interpolation
from tensorplay.nn.functional.spatial import Padding, PerAxis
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

Init = TypeVar("Init", bound=Callable[..., None])


class Dropout(Module):
    """`dropout` in training mode, and nothing otherwise.

    Parameters
    ----------
    rate
        The chance that an element is dropped, from 0 to 1.
    """

    def __init__(self, *, rate: float = 0.5) -> None:
        self.rate = checked_probability(rate)

    def forward(self, x: ArrayLike) -> Tensor:
        """Drop elements at random, if the module trains.

        Parameters
        ----------
        x
            The input.

        Returns
        -------
        Tensor
            Of x's shape.
        """
        return functional.dropout(x, rate=self.rate, training=self.training)


class Flatten(Module):
    """A layer that joins its input's last axes into one.

    Parameters
    ----------
    start_axis
        The first of those axes. By default only the batch stays apart.
    """

    def __init__(self, start_axis: int = 1) -> None:
        self.start_axis = start_axis

    def forward(self, x: ArrayLike) -> Tensor:
        """Join the axes.

        Parameters
        ----------
        x
            The input.

        Returns
        -------
        Tensor
            Its elements in C order, with the axes before `start_axis` as they were.
        """
        x = as_tensor(x)
        sizes, start = ops.shape_of(x), as_axis(self.start_axis, x.ndim)
        return ops.reshape(x, shape=(*sizes[:start], ops.product(sizes[start:])))


class _Applied(Module):
    """A function of `tp.nn`, with the arguments that follow its first."""

    _function: ClassVar[str]
    # What is wrong with those arguments, if anything.
    _misfit = ""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._args, self._kwargs = args, kwargs

    def forward(self, x: ArrayLike) -> Tensor:
        """Apply the layer's function.

        Parameters
        ----------
        x
            That function's first argument.

        Returns
        -------
        Tensor
            Its result.
        """
        if self._misfit:
            raise ArgumentTypeError(self._misfit)
        return getattr(functional, self._function)(x, *self._args, **self._kwargs)


def _as_given(init: Init) -> Init:
    """Keep each argument by position or by keyword, as the call had it.

    A variable among them is named by that path, and checkpoints go by name. Arguments that do not
    fit are an error only in `forward`, as in the first release: a program may build a layer that it
    never calls, or a subclass with a `forward` of its own.
    """

    @functools.wraps(init)
    def keep(self: _Applied, *args: object, **kwargs: object) -> None:
        try:
            init(self, *args, **kwargs)
        except TypeError as error:
            rename_callee(error, type(self).__name__)
            add_our_spelling(error, init, kwargs)
            self._misfit = str(error)
        self._args, self._kwargs = args, kwargs

    return cast(Init, keep)


class _Op(_Applied):
    """A function that is one op, whose node can be named."""

    @_as_given
    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name=name)


class _Pool(_Applied):
    @_as_given
    def __init__(
        self, size: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid"
    ) -> None:
        super().__init__(size, stride, padding)


class ReLU(_Op):
    """`relu` as a layer: `max(x, 0)`, with slope 0 at 0.

    Parameters
    ----------
    name
        A name for the result.
    """

    _function = "relu"


class ReLU6(_Applied):
    """`relu6` as a layer: x clipped to between 0 and 6, with slope 0 at both ends."""

    _function = "relu6"

    def __init__(self) -> None:
        super().__init__()


class LeakyReLU(_Applied):
    """`leaky_relu` as a layer.

    Parameters
    ----------
    negative_slope
        The slope up to and at 0. A variable here is one of the module's parameters.
    """

    _function = "leaky_relu"

    @_as_given
    def __init__(self, negative_slope: ArrayLike = 0.01) -> None:
        super().__init__(negative_slope)


class GELU(_Applied):
    """`gelu` as a layer: x times the standard normal distribution function of x.

    Parameters
    ----------
    approximate
        "none" for the exact function, or "tanh" for GPT-2's approximation.
    """

    _function = "gelu"

    @_as_given
    def __init__(self, approximate: Approximation = "none") -> None:
        super().__init__(approximate)


class SiLU(_Applied):
    """`silu` as a layer: `x * sigmoid(x)`."""

    _function = "silu"

    @_as_given
    def __init__(self) -> None:
        super().__init__()


class Sigmoid(_Op):
    """`sigmoid` as a layer: `1 / (1 + exp(-x))`.

    Parameters
    ----------
    name
        A name for the result.
    """

    _function = "sigmoid"


class Tanh(_Op):
    """`tanh` as a layer.

    Parameters
    ----------
    name
        A name for the result.
    """

    _function = "tanh"


class MaxPool1d(_Pool):
    """`max_pool1d` as a layer, on (batch, length, channels).

    Parameters
    ----------
    size, stride, padding
        As for `max_pool2d`. By default the windows do not overlap.
    """

    _function = "max_pool1d"


class MaxPool2d(_Pool):
    """`max_pool2d` as a layer, on (batch, height, width, channels).

    Parameters
    ----------
    size, stride, padding
        As for `max_pool2d`. By default the windows do not overlap.
    """

    _function = "max_pool2d"


class AvgPool1d(_Pool):
    """`avg_pool1d` as a layer, on (batch, length, channels).

    Parameters
    ----------
    size, stride, padding
        As for `avg_pool2d`. By default the windows do not overlap.
    """

    _function = "avg_pool1d"


class AvgPool2d(_Pool):
    """`avg_pool2d` as a layer, on (batch, height, width, channels).

    Parameters
    ----------
    size, stride, padding
        As for `avg_pool2d`. By default the windows do not overlap.
    """

    _function = "avg_pool2d"


class Upsample(_Applied):
    """`interpolate` as a layer, on (batch, *spatial, channels).

    Parameters
    ----------
    size, scale_factor, mode, align_corners
        As for `interpolate`. Give one of the first two.
    """

    _function = "interpolate"

    def __init__(
        self,
        size: int | Tensor | Sequence[int | Tensor] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Interpolation = "nearest",
        align_corners: bool = False,
    ) -> None:
        super().__init__(size, scale_factor, mode, align_corners)
