"""A function at a point, as a map between real vectors, with its derivatives compiled."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorplay.arrays.standard import finfo
from tensorplay.autograd.forward import jvp
from tensorplay.autograd.gradients import gradients
from tensorplay.autograd.traced import scratch
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry import ops
from tensorplay.session import Session


def as_reals(arrays: Sequence[Array]) -> Array:
    """The arrays as one float64 vector. A complex element is its real and its imaginary part."""
    wide = (
        np.ascontiguousarray(a, "complex128" if a.dtype.kind == "c" else "float64") for a in arrays
    )
    return np.concatenate([np.empty(0), *(array.reshape(-1).view("float64") for array in wide)])


class Layout:
    """Where the elements of some arrays lie in their vector."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.ends = np.cumsum(
            [0, *(array.size * (1 + (array.dtype.kind == "c")) for array in arrays)]
        )
        self.size = int(self.ends[-1])

    def span(self, number: int) -> slice:
        """The part of the vector that holds one array."""
        return slice(self.ends[number], self.ends[number + 1])

    def split(self, vector: Array) -> list[Array]:
        """The inverse of `as_reals`."""
        parts = (np.array(vector[self.span(number)]) for number in range(len(self.arrays)))
        return [
            part.view("complex128" if like.dtype.kind == "c" else "float64")
            .astype(like.dtype)
            .reshape(like.shape)
            for part, like in zip(parts, self.arrays, strict=True)
        ]

    def locate(self, position: int) -> tuple[int, str]:
        """The number of the array at a position, and the element in words."""
        number = int(np.searchsorted(self.ends, position, side="right")) - 1
        array, offset, part = self.arrays[number], position - int(self.ends[number]), ""
        if array.dtype.kind == "c":
            offset, part = offset // 2, (".real", ".imag")[offset % 2]
        index = [int(each) for each in np.unravel_index(offset, array.shape)]
        return number, f"{index or ''}{part}"


class Problem:
    """`ys` as a function of `xs`, at the values in `feeds`. Nothing passes behind a feed."""

    def __init__(
        self,
        ys: Sequence[Tensor],
        xs: Sequence[Tensor],
        feeds: Mapping[Tensor, Array],
        session: Session,
    ) -> None:
        self.ys, self.xs, self.feeds = [y for y in ys if is_inexact(y.dtype)], list(xs), feeds
        self._session, varied = session, set(xs)
        self._fixed = {x: array for x, array in feeds.items() if x not in varied}
        self._forward = self._compiled(self.ys, [])
        self.inputs = Layout([feeds[x] for x in xs])
        self.point = as_reals(self.inputs.arrays)
        self.outputs = Layout(self._forward(self.point))
        self.value = as_reals(self.outputs.arrays)

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that compute the ys from the feeds."""
        return ancestors(self.ys, cut=self.feeds)

    @cached_property
    def precision(self) -> float:
        """The spacing at 1 of the coarsest type that the xs' values pass through."""
        varying = set(self.xs)
        for node in self.nodes:
            if not varying.isdisjoint(node.inputs):
                varying.update(
                    y for inner in with_bodies([node]) if inner.inputs for y in inner.outputs
                )
        return max(float(finfo(x.dtype).eps) for x in varying if is_inexact(x.dtype))

    def rounded(self, point: Array) -> Array:
        """The point as the xs' types hold it."""
        return as_reals(self.inputs.split(point))

    def at(self, point: Array) -> Array:
        """The function's value."""
        return as_reals(self._forward(point))

    def pull(self, weights: Array) -> Array:
        """The gradient of the weighted sum of the values, by the gradient rules."""
        return as_reals(self._reverse(self.point, *self.outputs.split(weights)))

    def push(self, direction: Array) -> Array:
        """The derivative along a direction, by forward mode."""
        return as_reals(self._tangents(self.point, *self.inputs.split(direction)))

    @cached_property
    def _reverse(self) -> Callable[..., list[Array]]:
        with scratch():
            weights = _placeholders(self.outputs)
            grads = gradients(
                self.ys, self.xs, weights, stop_gradients=list(self.feeds), unconnected="zero"
            )
            return self._compiled(grads, weights)

    @cached_property
    def _tangents(self) -> Callable[..., list[Array]]:
        with scratch():
            directions = _placeholders(self.inputs)
            return self._compiled(jvp(self.ys, self.xs, directions), directions)

    def _compiled(self, fetches: list[Tensor], more: list[Tensor]) -> Callable[..., list[Array]]:
        run = self._session.compile(fetches, [*self._fixed, *self.xs, *more])
        return lambda point, *rest: run(*self._fixed.values(), *self.inputs.split(point), *rest)


def _placeholders(layout: Layout) -> list[Tensor]:
    return [ops.placeholder(shape=array.shape, dtype=array.dtype) for array in layout.arrays]
