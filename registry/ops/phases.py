"""A transposed convolution as small convolutions, with no zeros put between its input's pixels.

Along one axis, tap k of pixel i adds to position `i * step + k`. So position `m * step + p`, whose
phase is p, sums tap `p + t * step` of pixel `m - t` over t. That is a convolution of stride 1 with
every `step`th tap. Phases with equally many taps share one, and there are at most two such sets.
A kernel as long as its stride has one tap in each phase, which makes a plain product.

Where that does not fit, as with both a stride and a dilation, every pixel is multiplied by every
tap, and the windows that this gives are added where they overlap.
"""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorplay.graph.dtypes import BOOL
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size
from tensorplay.registry.ops.window_sums import correlate, runs_along_groups, windows_by_channel

# So few channels would leave most of each vector idle.
_FEW_CHANNELS = 4


class _Phases(NamedTuple):
    """`width` neighbouring phases from `first`, each with so many taps."""

    first: int
    width: Size
    taps: Size


@dataclass(frozen=True)
class _Axis:
    """One spatial axis, of `given` pixels. Of its result, `size` from `start` are wanted."""

    given: Size
    taps: Size
    step: int
    dilation: int
    start: int
    size: Size
    # If so, each tap is a phase of its own, and the phases are added where they overlap.
    overlaps: bool

    @property
    def gap(self) -> int:
        """The dilation of the small convolutions."""
        return self.dilation if self.step == 1 else 1

    def phase_sets(self) -> list[_Phases]:
        """The phases that have taps, by how many."""
        if self.overlaps:
            return [_Phases(0, self.taps, 1)]
        if not isinstance(self.taps, int):
            return [_Phases(0, 1, self.taps)]
        taps, longer = divmod(self.taps, self.step)
        sets = [_Phases(0, longer, taps + 1), _Phases(longer, self.step - longer, taps)]
        return [each for each in sets if each.width and each.taps]

    def periods(self, phases: _Phases | None = None) -> tuple[int, Size]:
        """The first m that is needed for some phases, or for all, and how many are."""
        if self.overlaps:
            return 0, self.given
        if phases is None or not (isinstance(self.size, int) and isinstance(phases.width, int)):
            first, last = 0, self.step - 1
        else:
            first, last = phases.first, phases.first + phases.width - 1
        low = -((last - self.start) // self.step)
        return low, ops.at_least((self.start + self.size - 1 - first) // self.step + 1 - low, 1)

    def pixels(self, phases: _Phases) -> tuple[Size, Size]:
        """The first pixel of the input that the phases read, and how many they do."""
        (low, count), margin = self.periods(phases), ops.reach(phases.taps, self.gap) - 1
        return low - margin, count + margin


def transposed_by_phases(
    y: Tensor,
    kernel: Tensor,
    starts: Sequence[int],
    sizes: Sequence[Size],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """The transpose of `correlate`, from `starts`. The operands are split by group as its are."""
    *taps, channels, groups, features = ops.shape_of(kernel)
    is_narrow = _is_narrow(ops.product(taps), channels, groups, features)
    overlaps = [_overlaps(*each, is_narrow) for each in zip(taps, stride, dilation, strict=True)]
    axes = list(map(_Axis, ops.shape_of(y)[1:], taps, stride, dilation, starts, sizes, overlaps))
    if max(stride) > 1 and not any(overlaps) and runs_along_groups(groups, channels):
        return _all_phases_at_once(y, kernel, axes)
    return _by_phase_sets(y, kernel, axes)


def _overlaps(taps: Size, step: int, dilation: int, is_narrow: bool) -> bool:
    if not isinstance(taps, int):
        return step > 1
    return (step > 1 and dilation > 1) or (is_narrow and taps > step)


def _is_narrow(taps: Size, channels: Size, groups: Size, features: Size) -> bool:
    """Whether the result has so few channels that a product's columns had better be every tap's."""
    if not (isinstance(channels, int) and isinstance(features, int) and isinstance(taps, int)):
        return False
    return groups == 1 and channels <= _FEW_CHANNELS and taps * channels <= 4 * features


def _all_phases_at_once(y: Tensor, kernel: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """Groups side by side do little arithmetic, so it pays to write the result only once.

    Every phase gets equally many taps, and a mask leaves out those that the kernel lacks.
    """
    rank, (batch, *_, groups, _) = len(axes), ops.shape_of(y)
    # Shifting the kernel makes the first wanted position one of phase 0.
    shifts = [-a.start % a.step for a in axes]
    taps = [-(-(a.taps + shift) // a.step) for a, shift in zip(axes, shifts, strict=True)]
    periods = [ops.at_least(-(-a.size // a.step), 1) for a in axes]
    margins = [ops.reach(count, a.gap) - 1 for a, count in zip(axes, taps, strict=True)]
    firsts = [-(-a.start // a.step) - margin for a, margin in zip(axes, margins, strict=True)]
    y = ops.framed_images(y, firsts, list(map(operator.add, periods, margins)))
    found = windows_by_channel(y, taps, [1] * rank, [a.gap for a in axes], 1)
    places = (size for count in periods for size in (count, 1))
    found = ops.reshape(found, shape=(batch, *places, *ops.shape_of(found)[rank + 1 :]))

    def by_phase(x: Tensor) -> Tensor:
        """(1, phase, 1, phase, ..., *taps, features, channels, groups), with the taps reversed."""
        for i, a in enumerate(axes):
            x = _in_rounds(x, 2 * i, shifts[i], taps[i], a.step)
        rounds, last = tuple(range(0, 2 * rank, 2)), 2 * rank
        order = (*range(1, last, 2), *rounds, last + 2, last, last + 1)
        x = ops.permute_dims(ops.flip(x, axis=rounds), axes=order)
        phases = (size for a in axes for size in (1, a.step))
        return ops.reshape(x, shape=(*phases, *ops.shape_of(x)[rank:]))

    is_tap = by_phase(ops.filled((*(a.taps for a in axes), 1, 1, 1), True, BOOL))
    products = ops.where(is_tap, found * by_phase(kernel), 0)
    x = ops.sum(products, axis=tuple(range(2 * rank + 1, 3 * rank + 2)), keepdims=False).mT
    whole = (count * a.step for count, a in zip(periods, axes, strict=True))
    x = ops.reshape(x, shape=(batch, *whole, groups, ops.size_of(x, -1)))
    return ops.framed_images(x, [0] * rank, [a.size for a in axes])


def _by_phase_sets(y: Tensor, kernel: Tensor, axes: Sequence[_Axis]) -> Tensor:
    rank = len(axes)
    # One padded copy serves every set of phases.
    firsts, counts = zip(*map(_all_pixels, axes), strict=True)
    y = ops.framed_images(y, firsts, counts)

    def result(sets: Sequence[_Phases]) -> Tensor:
        own, lengths = zip(*map(_Axis.pixels, axes, sets), strict=True)
        corner = (0, *(a - b for a, b in zip(own, firsts, strict=True)), 0, 0)
        batch, *_, groups, features = ops.shape_of(y)
        shape = (batch, *lengths, groups, features)
        part = ops.slice(y, starts=corner, steps=[1] * y.ndim, shape=shape)
        found = correlate(part, _weights(kernel, axes, sets), [1] * rank, [a.gap for a in axes])
        return _in_common_periods(found, axes, sets)

    parts = list(map(result, itertools.product(*(a.phase_sets() for a in axes))))
    for i in reversed(range(rank)):
        count = len(axes[i].phase_sets())
        neighbours = (parts[j : j + count] for j in range(0, len(parts), count))
        parts = [ops.concat(*each, axis=1 + rank + i) for each in neighbours]
    (x,) = parts
    for i, a in enumerate(axes):
        x = _joined(ops.moved(x, 1 + rank, 2 + i), 1 + i, a)
    return x


def _all_pixels(a: _Axis) -> tuple[Size, Size]:
    """The range of the input that all the phases read between them."""
    (first, count), *others = map(a.pixels, a.phase_sets())
    for other, length in others:
        earlier = ops.at_least(first - other, 0)
        later = ops.at_least(other + length - (first + count), 0)
        first, count = first - earlier, count + earlier + later
    return first, count


def _weights(kernel: Tensor, axes: Sequence[_Axis], sets: Sequence[_Phases]) -> Tensor:
    """(*taps, features, *phases, groups, channels), with the taps reversed."""
    for i, (a, phases) in enumerate(zip(axes, sets, strict=True)):
        rounds, period = (1, a.taps) if a.overlaps else (-(-a.taps // a.step), a.step)
        table = _in_rounds(kernel, 2 * i, 0, rounds, period)
        table = ops.slice_along(table, 2 * i, 0, phases.taps)
        kernel = ops.slice_along(table, 2 * i + 1, phases.first, phases.width)
    channels, groups, features = range(kernel.ndim - 3, kernel.ndim)
    taps, phase_axes = tuple(range(0, channels, 2)), range(1, channels, 2)
    order = (*taps, features, *phase_axes, groups, channels)
    return ops.permute_dims(ops.flip(kernel, axis=taps), axes=order)


def _in_rounds(kernel: Tensor, axis: int, start: int, rounds: Size, period: Size) -> Tensor:
    """An axis of taps, put at `start` among zeros, as an axis of rounds and one of phases."""
    shape, whole = ops.shape_of(kernel), ops.pad_along(kernel, axis, start, rounds * period)
    return ops.reshape(whole, shape=(*shape[:axis], rounds, period, *shape[axis + 1 :]))


def _in_common_periods(x: Tensor, axes: Sequence[_Axis], sets: Sequence[_Phases]) -> Tensor:
    """The results of some phases, placed among the periods that any phase needs."""
    lows, counts = zip(*(a.periods() for a in axes), strict=True)
    own = [a.periods(phases)[0] for a, phases in zip(axes, sets, strict=True)]
    return ops.framed_images(x, [a - b for a, b in zip(lows, own, strict=True)], counts)


def _joined(x: Tensor, axis: int, a: _Axis) -> Tensor:
    """An axis of periods and the axis of phases after it, as one of the wanted positions."""
    (low, count), shape = a.periods(), ops.shape_of(x)
    if a.overlaps:
        length = count * a.step + ops.reach(a.taps, a.dilation) + (a.start + a.size)
        x = ops.skew_pad(x, axis=axis, step=a.step, dilation=a.dilation, length=(length,))
        x = ops.slice_along(x, axis, a.start, a.size)
        return ops.sum(x, axis=(axis + 1,), keepdims=False)
    x = ops.pad_along(x, axis + 1, 0, a.step)
    x = ops.reshape(x, shape=(*shape[:axis], count * a.step, *shape[axis + 2 :]))
    return ops.slice_along(x, axis, a.start - low * a.step, a.size)
