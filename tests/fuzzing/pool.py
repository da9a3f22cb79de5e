"""A growing pool of random tensors, and the inputs that they come from."""

import math
from typing import NamedTuple

import numpy as np

import tensorplay as tp
from tensorplay.graph.dtypes import is_inexact

# Around the vector widths and the tile sizes, with the degenerate sizes as well.
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70]
# Past the lengths at which a reduction is split, and a kernel is shared among threads.
LONG_SIZES = [129, 257, 1025, 4099, 20_011]
LARGEST = 70_000

FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
HALVES = [tp.float16, tp.bfloat16]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS * 9, *COMPLEX, *HALVES, *INTEGERS, "bool", "bool"]


class Item(NamedTuple):
    """A tensor, and its shape in the first run."""

    tensor: tp.Tensor
    shape: tuple

    @property
    def dtype(self):
        return self.tensor.dtype

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


class Pool:
    """The tensors of one random graph, which is the current one."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.sizes = [self.choose(SIZES) for _ in range(3)]
        if self.chance(0.08):
            self.sizes[0] = 0
        if self.chance(0.1):
            self.sizes[1] = self.choose(LONG_SIZES)
        # The sizes that placeholders leave unknown, and what each becomes in a second run.
        self.resized = {}
        if self.chance(0.45):
            self.resized = {size: self._other(size) for size in self.sizes if self.chance(0.8)}
        # Its derivative is compared with finite differences. Those need double precision, and
        # values without ties, since a function may have a kink at a tie.
        self.is_differenced = self.chance(0.15)
        self.has_special_values = not self.is_differenced and self.chance(0.35)
        self.dtype = self.choose([*FLOATS * 3, *COMPLEX[:1]] if self.is_differenced else DTYPES)
        self.items, self.leaves = [], []
        self.feeds = [{}, {}] if self.resized else [{}]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def name_among(self, names):
        return self.choose(names.split())

    def recent(self):
        return self.choose(self.items[-2:] if self.chance(0.7) else self.items)

    def axis(self, x):
        return self.between(0, max(x.ndim - 1, 0))

    def axes(self, x):
        return tuple(axis for axis in range(x.ndim) if self.chance(0.5))

    def size(self, options):
        """A size for a new leaf. If no leaf has it yet, it may become another in the second run."""
        size = self.choose(options)
        is_new = size not in self.sizes and all(size not in x.shape for x in self.leaves)
        if self.resized and size > 1 and is_new and self.chance(0.5):
            self.resized.setdefault(size, self.choose(options))
        return size

    def allowed(self, dtype):
        """The type, or its double precision in a graph that is differenced."""
        if self.is_differenced and is_inexact(np.dtype(dtype)):
            return np.dtype("complex128" if np.dtype(dtype).kind == "c" else "float64")
        return np.dtype(dtype)

    def shape(self, rank=None):
        sizes = []
        for _ in range(self.choose([0, 1, 1, 2, 2, 2, 3, 3, 4, 5]) if rank is None else rank):
            size = self.choose(self.sizes)
            sizes.append(size if math.prod(filter(None, sizes)) * size <= LARGEST // 3 else 1)
        return tuple(sizes)

    def leaf(self, shape, dtype=None, draw=None):
        """A new feed, variable or constant. `draw(shape)` gives its values."""
        dtype = self.allowed(self.dtype if dtype is None else dtype)
        arrays = [
            np.asarray(draw(each) if draw else self._values(each, dtype)).astype(dtype)
            for each in (shape, tuple(self.resized.get(size, size) for size in shape))
            if math.prod(each) <= 8 * LARGEST or each is shape
        ]
        if any(size in self.resized for size in shape) or self.chance(0.6):
            tensor = tp.placeholder(dtype, list(map(self._declared, shape)))
            for feeds, array in zip(self.feeds, (arrays[0], arrays[-1]), strict=False):
                feeds[tensor] = array
        else:
            tensor = self.choose([tp.Variable, tp.Variable, tp.constant])(arrays[0], dtype=dtype)
        self.leaves.append(Item(tensor, tuple(shape)))
        return self.leaves[-1]

    def partner(self, shape, dtype=None):
        """A value that broadcasts to `shape`: from the pool if there is one."""
        fitting = [
            x
            for x in self.items
            if _broadcasts_to(x.shape, shape) and (dtype is None or x.dtype == self.allowed(dtype))
        ]
        if fitting and self.chance(0.6):
            return self.choose(fitting)
        if dtype is None and self.chance(0.25):
            dtype = self.choose(DTYPES)
        kept = shape[self.choose([0, 0, 0, 1, len(shape)]) :]
        return self.leaf(tuple(size if self.chance(0.7) else 1 for size in kept), dtype)

    def some_floating_leaves(self):
        floating = [x for x in self.leaves if is_inexact(x.dtype)]
        return [floating[i] for i in self.rng.permutation(len(floating))[: self.between(2, 4)]]

    def positions(self, shape, size, lowest=None):
        """Indices into an axis of `size`. Once in a while one is out of range."""
        lowest = -size if lowest is None else lowest
        bound = size + self.chance(0.02)
        dtype = self.choose(["int64", "int64", "int32", "int16" if size < 2**15 else "int64"])
        return self.leaf(shape, dtype, lambda each: self.rng.integers(lowest, max(bound, 1), each))

    def apply(self, function, *operands):
        """Add the tensors that `function` gives, unless it refuses the operands."""
        try:
            with tp.Graph():
                stand_ins = [tp.placeholder(x.dtype, x.shape) for x in operands]
                shapes = [y.shape for y in _listed(function(*stand_ins))]
            if not all(_is_small(shape) for shape in shapes):
                return
            results = _listed(function(*(x.tensor for x in operands)))
        except tp.TensorPlayError:
            return
        self.items += map(Item, results, shapes)

    def _other(self, size):
        return self.choose(SIZES if self.chance(0.1) else SIZES[2:]) if size > 1 else size

    def _declared(self, size):
        if size not in self.resized:
            return size
        return f"size{size}" if self.chance(0.4) else None

    def _values(self, shape, dtype):
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        if dtype.kind == "c":
            parts = self._values((*shape, 2), np.dtype(dtype.char.lower()))
            return np.ascontiguousarray(parts, dtype.char.lower()).view(dtype).reshape(shape)
        if is_inexact(dtype):
            draws = [*[self._normal] * 4, self._positive, self._halves]
            values = self.choose(draws[:-1] if self.is_differenced else draws)(shape)
        else:
            values = self.rng.integers(-9 * (dtype.kind == "i"), 10, shape)
        values = np.array(values, dtype)
        if self.has_special_values:
            chosen = self.rng.random(shape) < self.choose([0, 0.02, 0.3])
            values[chosen] = self.rng.choice(_special_values(dtype), np.count_nonzero(chosen))
        return values

    def _normal(self, shape):
        return self.rng.normal(size=shape)

    def _positive(self, shape):
        return self.rng.uniform(0.1, 0.9, shape) * self.choose([1, 1, 5, 40])

    def _halves(self, shape):
        """Values with ties and zeros among them."""
        return self.rng.integers(-4, 5, shape) / 2


def _special_values(dtype):
    if not is_inexact(dtype):
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, info.max, info.max - 1, info.bits, 0], dtype)
    info = tp.finfo(dtype)
    sizes = [0, 0, info.smallest_subnormal, info.tiny, info.eps, 1, 2.0**31, 1e6, np.inf, np.inf]
    with np.errstate(over="ignore"):
        return np.array([np.nan, *sizes, *(-np.array(sizes, dtype))], dtype)


def _listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def _is_small(shape):
    is_known = all(isinstance(size, int) for size in shape)
    return is_known and len(shape) <= 6 and math.prod(filter(None, shape)) <= LARGEST


def _broadcasts_to(shape, target):
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)
