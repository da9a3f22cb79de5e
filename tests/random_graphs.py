"""Random programs, each written at once in TensorPlay and in NumPy."""

from typing import NamedTuple

import numpy as np
from support import Feeds

import tensorplay as tp

# Around the vector widths and the tile sizes, with the degenerate sizes as well.
SIZES = [1, 1, 2, 3, 3, 5, 7, 8, 16, 17, 33, 70]
LARGEST = 40_000


class Both(NamedTuple):
    tensor: tp.Tensor
    array: np.ndarray


def updated(x, key, value, how):
    if isinstance(x, tp.Tensor):
        return getattr(x.at[key], how)(value)
    result = np.array(x)
    np.add.at(result, key, value) if how == "add" else result.__setitem__(key, value)
    return result


def scanned(xp, step, carry, rows, reverse):
    if xp is tp:
        return tp.scan(step, carry, rows, reverse=reverse)
    ys = np.zeros((len(rows), *carry.shape), carry.dtype)
    for i in range(len(rows))[:: -1 if reverse else 1]:
        carry, ys[i] = step(carry, rows[i])
    return carry, ys


class RandomGraph:
    """Grows a pool of values. Every step is smooth, or has its kinks where no value falls."""

    def __init__(self, seed, steps=14):
        self.rng = np.random.default_rng(seed)
        self.feeds = Feeds(unknown_sizes=seed % 2 == 1)
        self.sizes = [*self.rng.choice(SIZES, 3).tolist(), *[0] * (seed % 11 == 0)]
        self.leaves, self.pool = [], []
        for _ in range(2):
            self.leaf(self.shape())
        makers = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("make_")]
        while len(self.pool) < steps:
            self.choose(makers)(self.recent())

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def recent(self):
        return self.choose(self.pool[-3:] if self.rng.random() < 0.7 else self.pool)

    def shape(self):
        while True:
            shape = tuple(self.choose(self.sizes) for _ in range(self.rng.integers(1, 4)))
            if np.prod(shape) <= LARGEST:
                return shape

    def axis(self, x):
        return int(self.rng.integers(x.array.ndim))

    def leaf(self, shape):
        array = np.asarray(self.rng.normal(size=shape))
        self.leaves.append(Both(self.choose([self.feeds, self.feeds, tp.Variable])(array), array))
        self.pool.append(self.leaves[-1])
        return self.leaves[-1]

    def partner(self, shape):
        """A value that broadcasts to `shape`: from the pool if there is one."""
        fitting = [x for x in self.pool if _broadcasts_to(x.array.shape, shape)]
        if fitting and self.rng.random() < 0.8:
            return self.choose(fitting)
        return self.leaf([size if self.rng.random() < 0.6 else 1 for size in shape])

    def apply(self, function, *operands):
        try:
            array = np.asarray(function(np, *(x.array for x in operands)))
        except (ValueError, IndexError):
            return  # NumPy does not define it, as for the largest of nothing.
        if array.size <= LARGEST:
            self.pool.append(Both(function(tp, *(x.tensor for x in operands)), array))

    def make_unary(self, x):
        functions = [
            lambda xp, a: xp.tanh(a),
            lambda xp, a: xp.sin(a) * 2,
            lambda xp, a: xp.exp(-(a**2)),
            lambda xp, a: xp.log1p(a * a),
            lambda xp, a: xp.sqrt(a * a + 1),
            lambda xp, a: xp.where(a > 0.123, xp.cos(a), a / 3),
        ]
        self.apply(self.choose(functions), x)

    def make_binary(self, x):
        functions = [
            lambda xp, a, b: a + b,
            lambda xp, a, b: b - a / 2,
            lambda xp, a, b: xp.tanh(a * b),
            lambda xp, a, b: a / (b * b + 1),
            lambda xp, a, b: xp.maximum(a, b + 0.317),
        ]
        self.apply(self.choose(functions), x, self.partner(x.array.shape))

    make_another_binary = make_binary

    def make_reduction(self, x):
        axes = tuple(axis for axis in range(x.array.ndim) if self.rng.random() < 0.5)
        keepdims, name = bool(self.rng.integers(2)), self.choose(["sum", "sum", "prod"])

        def reduce(xp, a):
            terms = 1 + xp.sin(a) / 64 if name == "prod" else a / 4
            return xp.tanh(getattr(xp, name)(terms, axis=axes, keepdims=keepdims))

        self.apply(reduce, x)

    def make_extreme(self, x):
        if x.array.ndim:
            axis, name = self.axis(x), self.choose(["max", "min"])
            # The noise keeps rounding from deciding between elements that are nearly equal.
            noise = self.leaf(x.array.shape)
            self.apply(lambda xp, a, b: getattr(xp, name)(a + b, axis=axis), x, noise)

    def make_cumulative(self, x):
        if x.array.ndim:
            axis = self.axis(x)
            self.apply(lambda xp, a: xp.sin(xp.cumsum(a, axis=axis) / 8), x)

    def make_permutation(self, x):
        axes = self.rng.permutation(x.array.ndim).tolist()
        self.apply(lambda xp, a: xp.permute_dims(a, axes), x)

    def make_reshape(self, x):
        sizes = self.rng.permutation([*x.array.shape, 1]).tolist()
        if self.rng.random() < 0.5 or len(sizes) > 4:
            sizes = [-1, *sizes[2:]]
        self.apply(lambda xp, a: xp.reshape(a, sizes), x)

    def slices(self, x):
        bounds, steps = [None, None, 0, 1, 2, -1, -3, 20], [None, None, 1, 2, 3, -1, -2]
        key = tuple(slice(*map(self.choose, (bounds, bounds, steps))) for _ in x.array.shape)
        return (
            key
            if x.array[key].size or self.rng.random() < 0.1 or not x.array.size
            else self.slices(x)
        )

    def indices(self, x):
        axis = self.axis(x)
        size = max(x.array.shape[axis], 1)
        return (*[slice(None)] * axis, self.rng.integers(-size, size, self.choose(self.sizes)))

    def make_slice(self, x):
        key = self.slices(x)
        self.apply(lambda xp, a: a[key], x)

    def make_gather(self, x):
        if x.array.ndim and x.array.size:
            key = self.indices(x)
            self.apply(lambda xp, a: a[key], x)

    def make_update(self, x):
        if x.array.ndim and x.array.size:
            key, how = self.choose([self.slices, self.indices])(x), self.choose(["add", "set"])
            self.apply(
                lambda xp, a, b: updated(a, key, b, how), x, self.partner(x.array[key].shape)
            )

    def make_concat(self, x):
        if x.array.ndim:
            axis = self.axis(x)
            self.apply(lambda xp, a: xp.concat([a, xp.cos(a), a * 2], axis=axis), x)

    def make_product(self, x):
        if x.array.ndim:
            batch = [size for size in x.array.shape[-3:-2] if self.rng.random() < 0.5]
            w = self.leaf((*batch, self.choose(self.sizes), x.array.shape[-1]))
            self.apply(lambda xp, a, b: xp.tanh(a @ xp.matrix_transpose(b) / 4), x, w)

    def make_scan(self, x):
        if x.array.ndim and x.array.shape[0] <= 17:
            reverse, output = bool(self.rng.integers(2)), self.rng.integers(2)

            def loop(xp, rows, start, weight):
                def step(carry, row):
                    return xp.tanh(carry * weight / 2 + row), carry * row

                return scanned(xp, step, start, rows, reverse)[output]

            self.apply(loop, x, self.leaf(x.array.shape[1:]), self.partner(x.array.shape[1:]))

    def fetches(self):
        """Some values and their NumPy twins, then gradients, then updates of the variables."""
        values = [self.pool[-1], self.recent(), self.recent()]
        leaves = [leaf.tensor for leaf in self.leaves]
        method = self.choose(["add_n", "accumulate_n"])
        losses = [tp.sin(value.tensor) for value in values]
        grads = tp.gradients(losses, leaves, aggregation=method, unconnected="zero")
        pairs = zip(leaves, grads, strict=True)
        step = tp.group(*(x.assign_sub(g / 64) for x, g in pairs if isinstance(x, tp.Variable)))
        return values, grads[:: self.choose([1, 3])], step


def _broadcasts_to(shape, target):
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)


def check_random_graph(seed, device):
    """The values agree with NumPy's, and gradients and updates with the reference device's."""
    with tp.Graph() as graph:
        program = RandomGraph(seed)
        values, grads, step = program.fetches()
    outcomes = []
    for name in (device, "reference"):
        with tp.Session(graph, name) as session:
            fetches = [[value.tensor for value in values], grads, step]
            computed, derivatives, _ = session.run(fetches, program.feeds)
            outcomes.append([*derivatives, *session.run(graph.variables)])
        for actual, value in zip(computed, values, strict=True):
            np.testing.assert_allclose(actual, value.array, rtol=1e-10, atol=1e-10, strict=True)
    for actual, expected in zip(*outcomes, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)
