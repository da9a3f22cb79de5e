"""The ways to grow a random graph. Each takes the pool and one of its items.

A step draws all that is random before it applies a function, which is called more than once. What
the library refuses, such as a shift of floats or an axis of a scalar, is simply not added.
"""

import functools

import numpy as np

import tensorplay as tp
from fuzzing.pool import DTYPES, FLOATS, HALVES, LARGEST
from tensorplay.registry import ops

STEPS = []
_NUMBERS = [0, 1, -1, 2, 3, 4, 0.5, -0.0, 0.25, 1.7, -2.5, True]
# A staircase is flat, but differences see it rise where its steps are shorter than theirs.
_STAIRCASES = {"floor", "ceil", "trunc", "round", "floor_divide", "remainder"}
_UNLIKE_THEIR_DIFFERENCES = {"stop_gradient", *_STAIRCASES}


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def named(name):
    return functools.reduce(getattr, name.split("."), tp)


def floating(x):
    return x if x.dtype.kind in "fc" and x.dtype != tp.float16 else x.astype("float32")


def real(x):
    return tp.real(floating(x))


@step(7)
def unary(pool, x):
    name = pool.name_among(
        "abs negative sign square reciprocal sqrt floor ceil trunc round real imag conj angle "
        "isnan isinf isfinite signbit logical_not bitwise_invert identity stop_gradient nn.relu"
    )
    if not (pool.is_differenced and name in _UNLIKE_THEIR_DIFFERENCES):
        pool.apply(named(name), x)


@step(7)
def transcendental(pool, x):
    name = pool.name_among(
        "exp exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh tanh asinh "
        "acosh atanh nn.sigmoid nn.gelu nn.silu nn.elu special.erf special.erfc special.erfinv "
        "special.gammaln special.digamma special.logit special.log_ndtr special.softplus "
        "cbrt special.erfcx special.i0e"
    )
    pool.apply(named(name), x)


@step(12)
def binary(pool, x):
    name = pool.name_among(
        "add subtract multiply divide maximum minimum"
        if pool.chance(0.5)
        else "floor_divide remainder pow pow copysign nextafter hypot atan2 logaddexp "
        "special.xlogy equal not_equal less less_equal greater greater_equal logical_and "
        "logical_xor"
    )
    if x.dtype.kind in "biu" and pool.chance(0.1):
        pool.apply(tp.ldexp, pool.partner(x.shape, pool.choose(FLOATS)), x)
        return
    if x.dtype.kind in "biu" and pool.chance(0.4):
        name = "bitwise_" + pool.name_among("and or xor left_shift right_shift")
    if pool.is_differenced and name in _UNLIKE_THEIR_DIFFERENCES:
        return
    order, number = pool.choose([1, -1]), pool.choose(_NUMBERS)
    if pool.chance(0.25):
        pool.apply(lambda a: named(name)(*[a, number][::order]), x)
    else:
        pool.apply(named(name), *[x, pool.partner(x.shape)][::order])


@step(3)
def selection(pool, x):
    function = pool.choose(
        [
            tp.clip,
            lambda a, b, c: tp.where(a > b, c, a),
            lambda a, b, c: tp.where(b.astype("bool"), a, c),
            lambda a, b, c: tp.where(a > 0, tp.log(a), b),
        ]
    )
    pool.apply(function, x, pool.partner(x.shape), pool.partner(x.shape))


@step(3)
def cast(pool, x):
    dtype = pool.allowed(pool.choose(DTYPES[14:]))
    if not (pool.is_differenced and dtype.kind in "iu"):
        pool.apply(lambda a: a.astype(dtype), x)


@step(1)
def many_terms(pool, x):
    alike = [item for item in pool.items if item.shape == x.shape]
    terms = [pool.choose(alike) for _ in range(pool.choose([1, 2, 3, 5, 19]))]
    join = pool.choose([tp.add_n, tp.accumulate_n, tp.stack, tp.concat])
    pool.apply(lambda *each: join(each), *terms)


@step(8)
def reduction(pool, x):
    name = pool.name_among(
        "sum sum sum sum prod max max min mean var std logsumexp any all count_nonzero "
        "linalg.vector_norm argmax argmin"
    )
    axis = pool.axis(x) if name.startswith("arg") else pool.axes(x)
    options = {"axis": None if pool.chance(0.15) else axis, "keepdims": pool.chance(0.5)}
    pool.apply(lambda a: named(name)(_factors(a) if name == "prod" else a, **options), x)


def _factors(x):
    """Floats near 1, for whether a long product overflows on the way depends on its order."""
    return 1 + tp.sin(real(x)) / 64 if x.dtype.kind not in "biu" else x


@step(4)
def along_lines(pool, x):
    name = pool.name_among("cumsum cumsum cumprod nn.softmax nn.log_softmax diff flip")
    axis = pool.axis(x)
    pool.apply(lambda a: named(name)(a, axis=axis), x)


@step(1)
def normalisation(pool, x):
    if x.ndim and pool.chance(0.5):
        labels = pool.positions(x.shape[:-1], x.shape[-1], lowest=0)
        pool.apply(tp.nn.cross_entropy, x, labels)
    else:
        pool.apply(pool.choose([tp.nn.layer_norm, tp.nn.rms_norm]), x)


@step(3)
def permutation(pool, x):
    axes = pool.rng.permutation(x.ndim).tolist()
    pool.apply(lambda a: tp.permute_dims(a, axes), x)


@step(4)
def reshape(pool, x):
    order, joined = pool.rng.permutation(x.ndim + 1).tolist(), pool.between(0, 2)

    def reshaped(a):
        sizes = [(*tp.shape(a), 1)[axis] for axis in order]
        return tp.reshape(a, [-1, *sizes[joined + 1 :]] if joined else sizes)

    pool.apply(reshaped, x)


@step(4)
def rearrangement(pool, x):
    axis, count, offset = pool.axis(x), pool.between(1, 3), pool.between(-3, 3)
    widths = [(pool.between(0, 3), pool.between(0, 3)) for _ in x.shape]
    mode = pool.name_among("edge reflect symmetric wrap")
    function = pool.choose(
        [
            lambda a: tp.pad(a, widths),
            lambda a: tp.pad(a, widths, constant_values=1),
            lambda a: tp.pad(a, widths, mode=mode),
            lambda a: tp.broadcast_to(tp.expand_dims(a, 0), (count, *tp.shape(a))),
            lambda a: tp.roll(a, offset, axis=axis),
            lambda a: tp.tile(a, count),
            lambda a: tp.repeat(a, count, axis=axis),
            lambda a: tp.diagonal(a, offset),
            lambda a: tp.tril(a, k=offset),
            lambda a: tp.array_split(a, count, axis=axis)[-2:],
            lambda a: a + tp.arange(tp.shape(a)[-1] if a.ndim else 3),
        ]
    )
    pool.apply(function, x)


@step(2)
def concatenation(pool, x):
    axis, order = pool.axis(x), pool.choose([1, -1])
    other = pool.leaf((*x.shape[:axis], *pool.shape(1), *x.shape[axis + 1 :]), x.dtype)
    pool.apply(lambda a, b: tp.concat([a, b, a * a][::order], axis=axis), x, other)


def _key(pool, x):
    """An index, as a function of the index tensors that follow it."""
    bounds, steps = [None, None, None, 0, 1, 2, -1, -3, 20], [None, None, 1, 2, 3, -1, -2]
    is_advanced, entries, tensors = pool.chance(0.5), [], []
    shape = pool.shape(pool.between(0, 2))
    for size in x.shape:
        if is_advanced and pool.chance(0.5):
            entries.append(Ellipsis)
            tensors.append(pool.positions(shape, size))
        elif size and pool.chance(0.15):
            entries.append(pool.between(-size, size - 1))
        else:
            entry = slice(*map(pool.choose, (bounds, bounds, steps)))
            entries.append(entry if range(size)[entry] or pool.chance(0.1) else slice(None))

    def key(indices):
        remaining = iter(indices)
        return tuple(next(remaining) if entry is Ellipsis else entry for entry in entries)

    return key, tensors


@step(6)
def indexing(pool, x):
    key, tensors = _key(pool, x)
    pool.apply(lambda a, *indices: a[key(indices)], x, *tensors)


@step(3)
def update(pool, x):
    (key, tensors), count = _key(pool, x), len(pool.items)
    how = pool.name_among("add add set set max min multiply")
    pool.apply(lambda a, *indices: a[key(indices)], x, *tensors)
    if len(pool.items) > count:
        new = pool.partner(pool.items.pop().shape, x.dtype)
        pool.apply(lambda a, b, *indices: getattr(a.at[key(indices)], how)(b), x, new, *tensors)


@step(1)
def lookup(pool, x):
    axis, count = pool.axis(x), pool.between(1, 5)
    if x.ndim and pool.chance(0.5):
        indices = pool.positions(x.shape, x.shape[axis])
        pool.apply(lambda a, i: tp.take_along_axis(a, i, axis=axis), x, indices)
    else:
        ids = pool.positions(x.shape[:1], count, lowest=0)
        pool.apply(lambda a, i: tp.segment_sum(a, i, count), x, ids)


@step(1)
def long_scatter(pool, x):
    """More updates than a plain loop adds, into a table that is smaller than they are or larger."""
    count, rows = pool.choose([4097, 5003]), pool.choose([1, 3, 70, 30_011])
    width = pool.choose([(), (1,), (2,), (5,)] if rows < count else [(2,)])
    dtype = x.dtype if x.dtype.kind == "c" else "float32"
    table = pool.partner((rows, *width), dtype)
    ids, updates = pool.positions((count,), min(rows, 70)), pool.partner((count, *width), dtype)

    def scattered(a, i, b):
        return tp.broadcast_to(a, (rows, *width)).at[i].add(b)

    pool.apply(scattered, table, ids, updates)


@step(7)
def product(pool, x):
    if not x.ndim:
        return
    batch = [size for size in x.shape[-3:-2] if pool.chance(0.5)]
    shape = (*batch, *pool.shape(1), x.shape[-1])
    # The pool sees only the size of a result, and not that of a hidden layer.
    if np.prod(shape) > LARGEST or np.prod(x.shape[:-1]) * shape[-2] > 300 * LARGEST:
        return
    function = pool.choose(
        [
            lambda a, b: a @ b.mT,
            lambda a, b: a @ b.mT,
            lambda a, b: b @ a.mT,
            lambda a, b: tp.nn.relu(a @ b.mT + 1) @ b,
            lambda a, _: a.mT @ a,
            lambda a, b: tp.einsum("...i,...ji->...j", a, b),
            lambda a, _: tp.vecdot(a, a),
        ]
    )
    pool.apply(function, x, pool.leaf(shape, x.dtype if pool.chance(0.8) else None))


@step(1)
def large_product(pool, x):
    """Several blocks of rows or of columns, or several slabs deep, and so work for two threads."""
    rows, columns = pool.size([2, 5, 73, 150, 263]), pool.size([3, 37, 131, 263])
    depth, flips = pool.size([19, 257, 523, 1100]), pool.between(0, 3)
    a, b = (
        pool.leaf((size, depth)[:: -1 if flips & bit else 1], x.dtype)
        for size, bit in ((rows, 1), (columns, 2))
    )
    pool.apply(lambda a, b: (a.T if flips & 1 else a) @ (b if flips & 2 else b.T), a, b)


@step(1)
def layer_jacobian(pool, x):
    """Each row of it masks the weight differently."""
    inputs, outputs = pool.size([5, 67]), pool.size([3, 65])
    weight, vector = (pool.leaf(shape, x.dtype) for shape in ((outputs, inputs), (inputs,)))
    pool.apply(lambda w, v: tp.jacobian(tp.nn.relu(floating(w) @ v), v), weight, vector)


@step(2)
def half_precision(pool, x):
    """A weight of 16 bits in either layout, which is large enough for each schedule."""
    half, width = pool.allowed(pool.choose(HALVES)), pool.choose([3, 37, 990])
    if not 0 < x.ndim < 4 or x.shape[-1] > 70 or pool.chance(0.2):
        rows = pool.choose([(), (2,), (4,), (7,), (3, 1)])
        x, width = pool.leaf((*rows, pool.choose([67, 70])), "float32"), 990
    function, shape = pool.choose(
        [
            (lambda a, w: a @ w, (x.shape[-1], width)),
            (lambda a, w: a @ w.T, (width, x.shape[-1])),
            (lambda a, w: tp.concat([real(a).astype(half).reshape(-1), w]), (width,)),
        ]
    )
    pool.apply(function, x, pool.leaf(shape, half))


@step(2)
def windows(pool, x):
    images = x if x.ndim == 4 else pool.leaf(pool.shape(4), pool.choose(FLOATS))
    window = (pool.between(1, 3), pool.between(1, 3))
    kernel = pool.leaf((*window, images.shape[-1], pool.choose([1, 3, 17])), images.dtype)
    stride, padding = pool.between(1, 2), pool.name_among("same valid")
    dilation, channels = pool.choose([1, 1, 2]), images.shape[-1]

    def depthwise(convolve, a, w):
        return convolve(a, w[..., :1].mT, stride, padding, dilation, channels)

    function = pool.choose(
        [
            lambda a, w: depthwise(tp.nn.conv2d, a, w),
            lambda a, w: depthwise(tp.nn.conv_transpose2d, a, w),
            lambda a, w: tp.nn.conv2d(a, w, stride, padding, dilation=dilation),
            lambda a, w: tp.nn.conv2d(a, w, stride, padding),
            lambda a, w: tp.nn.conv_transpose2d(a, w.mT @ w, stride, padding),
            lambda a, _: tp.nn.max_pool2d(a, window, stride, padding),
            lambda a, _: tp.nn.avg_pool2d(a, window, stride, padding),
        ]
    )
    if kernel.size * images.size <= 100 * LARGEST:
        pool.apply(function, images, kernel)


@step(1)
def signals(pool, x):
    length, taps = pool.size([1, 9, 70, 1025]), pool.size([1, 3, 17, 40])
    mode, stride = pool.name_among("full same valid"), pool.between(1, 2)
    if pool.chance(0.5):
        line = x if x.ndim == 1 else pool.leaf((length,), x.dtype)
        pool.apply(lambda a, v: tp.convolve(a, v, mode), line, pool.leaf((taps,), x.dtype))
    elif (x := x if x.ndim == 3 else pool.leaf(pool.shape(3), pool.choose(FLOATS))).size < 9000:
        kernel = pool.leaf((pool.between(1, 4), x.shape[-1], pool.choose([1, 3, 17])), x.dtype)
        # The layer makes an image of height 1, and an ONNX model uses the op of any rank.
        spacing = {"stride": (2,), "padding": (1, 2), "dilation": (1,), "groups": 1}
        of_any_rank = functools.partial(ops.conv, **spacing)
        layer = functools.partial(tp.nn.conv1d, stride=stride, padding="same")
        pool.apply(of_any_rank if mode == "full" else layer, x, kernel)


@step(1)
def draw(pool, x):
    dtype = pool.choose(FLOATS)
    function = pool.choose(
        [
            lambda a: a * tp.random.uniform(tp.shape(a), dtype=dtype),
            lambda a: a + tp.random.normal(tp.shape(a), dtype=dtype),
            lambda a: a - tp.random.integers(-3, 9, tp.shape(a)),
            lambda a: tp.nn.dropout(a, rate=0.25),
        ]
    )
    pool.apply(function, x)


def _body(pool, depth=0):
    """A function of (x, other) that keeps x's shape and type. It may hold control flow."""
    if depth < 2 and pool.chance(0.2):
        return pool.choose([_branch, _loop])(pool, depth + 1)
    function = pool.choose(
        [
            lambda a, b: a * b,
            lambda a, b: a + b,
            lambda a, b: a,
            lambda a, b: tp.broadcast_to(b, tp.shape(a)),
            lambda a, b: tp.tanh(a * b / 2),
            lambda a, b: tp.flip(a) * b,
            lambda a, b: tp.where(a > b, a * a, b),
            lambda a, b: a - tp.mean(a * b),
            lambda a, b: tp.sin(a) + tp.random.uniform(tp.shape(a)),
            lambda a, b: tp.tanh(a @ (a.mT @ a) / 64) if a.ndim > 1 and _is_modest(a) else a,
        ]
    )
    return lambda a, b: function(a, b).astype(a.dtype)


def _is_modest(a):
    return not isinstance(a.shape[-1], int) or a.shape[-1] < 100


def _branch(pool, depth=0):
    first, second = _body(pool, depth), _body(pool, depth)
    return lambda a, b: tp.cond(tp.sum(real(b)) > 0, first, lambda c, _: second(c, b), a, b)


def _loop(pool, depth=0):
    body, most, swaps = _body(pool, depth), pool.choose([0, 1, 2, 3, 11]), pool.chance(0.3)

    def loop(a, b):
        def trip(state):
            count, now, _ = state
            return (count + 1, *[body(now, b), now][:: -1 if swaps else 1])

        def goes_on(state):
            return (state[0] < most) & ~tp.any(tp.abs(real(state[1])) > 1e4)

        return tp.while_loop(goes_on, trip, (0, a, a))[1]

    return loop


@step(3)
def control_flow(pool, x):
    function = pool.choose([_branch, _loop])(pool)
    if max(x.shape, default=0) < 300:
        pool.apply(function, x, pool.partner(x.shape))


@step(2)
def scan(pool, x):
    if not x.ndim or x.shape[0] > 33 or max(x.shape) > 300:
        return
    body, reverse = _body(pool), pool.chance(0.5)

    def scanned(rows, start):
        return tp.scan(lambda c, row: (body(c, row), c * row), start, rows, reverse=reverse)

    pool.apply(scanned, x, pool.leaf(x.shape[1:], x.dtype))


@step(3)
def transformation(pool, x):
    if max(x.shape, default=0) > 70:
        return
    body, axis = _body(pool), pool.axis(x)

    @tp.custom_gradient
    def clipped(a):
        return a * 2, lambda g: tp.clip(g, -1, 1)

    function = pool.choose(
        [
            tp.checkpoint(body),
            lambda a, b: tp.vmap(body, axis, axis)(a, tp.broadcast_to(b, tp.shape(a))),
            body if pool.is_differenced else lambda a, b: clipped(body(a, b)),
            lambda a, b: tp.jvp([body(a, b)], [a], [tp.cos(a)]),
            lambda a, b: tp.gradients(tp.sin(real(body(a, b))), [a], unconnected="zero"),
            lambda a, b: tp.jacobian(a * body(a, b), a) if x.size < 20 else a,
        ]
    )
    pool.apply(function, x, pool.partner(x.shape))
