"""`tp.nn`, against plain NumPy and finite differences. test_oracle_layers.py adds PyTorch."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from support import SLOW_OPENCL, Feeds, assert_same, check_derivatives, on_devices, run

import tensorplay as tp
from tensorplay import nn

RNG = np.random.default_rng(0)
X, TARGET = RNG.normal(size=(2, 3, 5)), RNG.uniform(0.1, 0.9, (2, 3, 5))
IMAGES, LABELS = RNG.normal(size=(2, 7, 6, 4)), np.array([[0, 4, 2], [1, 1, 3]])
KERNEL, LOGS = RNG.normal(size=(3, 2, 2, 6)), scipy.special.log_softmax(X, axis=-1)
CHOSEN = np.take_along_axis(LOGS, LABELS[..., None], -1)[..., 0]


def windows(x, taps, stride, padding, dilation=(1, 1), fill=0.0):
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(taps, dilation, strict=True)]
    found = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))
    return found[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def conv(x, kernel, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    patches = np.split(windows(x, kernel.shape[:2], stride, padding, dilation), groups, axis=3)
    pairs = zip(patches, np.split(kernel, groups, axis=3), strict=True)
    return np.concatenate([np.einsum("nhwcij,ijcf->nhwf", *pair) for pair in pairs], axis=-1)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attention(x, allowed):
    weights = np.exp(x @ x.mT / np.sqrt(5)) * allowed
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ TARGET


def zoomed(x, sizes, align_corners=False):
    factors = [1, *(new / old for new, old in zip(sizes, x.shape[1:], strict=False)), 1]
    return scipy.ndimage.zoom(x, factors, order=1, mode="nearest", grid_mode=not align_corners)


def rotated(pairs, positions, base):
    """Each pair as a complex number."""
    half = pairs.shape[-1]
    return pairs * np.exp(1j * np.asarray(positions)[..., None] * base ** (-np.arange(half) / half))


HALVES = rotated(IMAGES[..., :2] + 1j * IMAGES[..., 2:], np.arange(6), 10_000)
MASK = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
CASES = {
    "leaky_relu": (nn.leaky_relu, [X], np.where(X > 0, X, X / 100)),
    "elu": (nn.elu, [X], np.where(X > 0, X, np.expm1(X))),
    "relu6": (nn.relu6, [5 * X], np.clip(5 * X, 0, 6)),
    "silu": (nn.silu, [X], X / (1 + np.exp(-X))),
    "log_sigmoid": (nn.log_sigmoid, [X], scipy.special.log_expit(X)),
    "gelu": (nn.gelu, [X], X * scipy.special.ndtr(X)),
    "gelu tanh": (
        lambda x: nn.gelu(x, "tanh"),
        [X],
        X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))),
    ),
    "mse": (nn.mse_loss, [X, TARGET], np.mean((X - TARGET) ** 2)),
    "l1": (lambda *a: nn.l1_loss(*a, reduction="sum"), [X, TARGET], np.abs(X - TARGET).sum()),
    "huber": (nn.huber_loss, [X, TARGET], scipy.special.huber(1, X - TARGET).mean()),
    "bce": (
        lambda x, t: (
            nn.binary_cross_entropy(nn.sigmoid(x), t) + nn.binary_cross_entropy_with_logits(x, t)
        ),
        [X, TARGET],
        2 * np.mean(np.logaddexp(0, X) - TARGET * X),
    ),
    "kl": (nn.kl_div, [LOGS, TARGET], scipy.special.rel_entr(TARGET, np.exp(LOGS)).sum(-1).mean()),
    "nll": (lambda *a: nn.nll_loss(*a, reduction="none"), [LOGS, LABELS], -CHOSEN),
    "cross_entropy": (
        lambda *a: nn.cross_entropy(*a, ignore_index=1, label_smoothing=0.25),
        [X, LABELS],
        -(0.75 * CHOSEN + 0.25 * LOGS.mean(-1))[LABELS != 1].mean(),
    ),
    "embedding": (lambda w, i: nn.embedding(i, w), [X[0].T, LABELS], X[0].T[LABELS]),
    "one_hot": (lambda x, i: x * nn.one_hot(i, 5), [X, LABELS], X * np.eye(5)[LABELS]),
    "layer_norm": (nn.layer_norm, [X, X[0, 0], X[1, 1]], standardised(X, -1) * X[0, 0] + X[1, 1]),
    "layer_norm of two": (nn.layer_norm, [X, X[0]], standardised(X, (1, 2)) * X[0]),
    "rms_norm": (nn.rms_norm, [X], X / np.sqrt(np.mean(X**2, -1, keepdims=True) + 1e-5)),
    "batch_norm": (lambda x: nn.batch_norm(x, None, None), [X], standardised(X, (0, 1))),
    "group_norm": (
        lambda x, w, b: nn.group_norm(x, 2, w.reshape(4), b),
        [IMAGES, X[0, 0, :4], X[1, 1, :4]],
        standardised(IMAGES.reshape(2, 42, 2, 2), (1, 3)).reshape(IMAGES.shape) * X[0, 0, :4]
        + X[1, 1, :4],
    ),
    "nearest": (
        lambda x: nn.interpolate(x, scale_factor=(2, 0.7)),
        [IMAGES],
        IMAGES.repeat(2, 1)[:, :, [0, 1, 2, 4]],
    ),
    "bilinear": (
        lambda x: nn.interpolate(x, (14, 4), mode="bilinear"),
        [IMAGES],
        zoomed(IMAGES, (14, 4)),
    ),
    "bilinear enlargement": (
        lambda x: nn.interpolate(x, scale_factor=(2, 3), mode="bilinear"),
        [IMAGES],
        zoomed(IMAGES, (14, 18)),
    ),
    "even enlargement": (
        lambda x: nn.interpolate(x.reshape(2, -1, 6, 4), scale_factor=(2, 4), mode="bilinear"),
        [IMAGES],
        zoomed(IMAGES, (14, 24)),
    ),
    "linear between corners": (
        lambda x: nn.interpolate(x, tp.shape(x)[2], mode="linear", align_corners=True),
        [X],
        zoomed(X, (5,), align_corners=True),
    ),
    "rotary": (
        lambda x: nn.rotary_embedding(x.reshape(-1, 7, 6, 4)),
        [IMAGES],
        np.concatenate([HALVES.real, HALVES.imag], axis=-1),
    ),
    "rotary neighbours": (
        lambda x, p: nn.rotary_embedding(x.reshape(2, -1, 4), p, base=7, interleaved=True),
        [IMAGES[:, 0, :3], LABELS],
        rotated(IMAGES[:, 0, :3].copy().view(complex), LABELS, 7.0).view(float),
    ),
    "attention": (
        lambda x, v, m: nn.scaled_dot_product_attention(x, x, v, m, is_causal=True),
        [X, TARGET, MASK],
        attention(X, np.tril(MASK)),
    ),
    "attention with a bias": (
        lambda x, v: nn.scaled_dot_product_attention(x, x, v, np.where(MASK, 1, -np.inf)),
        [X, TARGET],
        attention(X, MASK),
    ),
    "conv2d": (nn.conv2d, [IMAGES[..., :2], KERNEL], conv(IMAGES[..., :2], KERNEL)),
    "conv2d same": (
        lambda x, k: nn.conv2d(x, k, 2, "same", groups=2),
        [IMAGES, KERNEL],
        conv(IMAGES, KERNEL, (2, 2), [(1, 1), (0, 0)], groups=2),
    ),
    "conv2d uneven": (
        lambda x, k: nn.conv2d(x, k, (1, 3), (2, (0, 3)), (2, 1), 2),
        [IMAGES, KERNEL],
        conv(IMAGES, KERNEL, (1, 3), [(2, 2), (0, 3)], (2, 1), 2),
    ),
    "conv1d": (
        lambda x, k: nn.conv1d(x, k, padding="same", groups=4),
        [IMAGES[:, 0], KERNEL[0, :, :1, :4]],
        conv(IMAGES[:, :1], KERNEL[:1, :, :1, :4], padding=[(0, 0), (0, 1)], groups=4)[:, 0],
    ),
    "max_pool2d": (
        lambda x: nn.max_pool2d(x, 2),
        [IMAGES],
        windows(IMAGES, (2, 2), (2, 2), [(0, 0)] * 2).max((4, 5)),
    ),
    "max_pool2d overlapping": (
        lambda x: nn.max_pool2d(x, 3, 2, 1),
        [IMAGES],
        windows(IMAGES, (3, 3), (2, 2), [(1, 1)] * 2, fill=-np.inf).max((4, 5)),
    ),
    "avg_pool1d": (lambda x: nn.avg_pool1d(x, 2, 1), [X], (X[:, 1:] + X[:, :-1]) / 2),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name, compiled_device):
    function, arrays, expected = CASES[name]
    feeds = Feeds(unknown_sizes=compiled_device == "cpu")
    inputs = list(map(feeds, arrays))
    y, xs = function(*inputs), [x for x in inputs if x.dtype.kind == "f"]
    with tp.Session(device=compiled_device) as session:
        assert_same(session.run(y, feeds), expected)
        second = tp.gradients(tp.gradients(y**2, xs), xs)
        assert session.plan(second, feeds).host_nodes == []
    if compiled_device == "cpu":
        check_derivatives([([y], xs)], feeds, "cpu", np.random.default_rng(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.interpolate(IMAGES), "either size or scale_factor"),
        (lambda: nn.interpolate(IMAGES, (2, 3, 4)), "each of 2 axes"),
        (lambda: nn.interpolate(IMAGES, 0), "at least 1"),
        (lambda: nn.interpolate(IMAGES, scale_factor=-2), "positive number"),
        (lambda: nn.interpolate(IMAGES, 3, mode="bicubic"), "not 'bicubic'"),
        (lambda: nn.interpolate(IMAGES, 3, align_corners=True), "only for the linear"),
        (lambda: nn.interpolate(IMAGES.astype(int), 3, mode="linear"), "only by the nearest"),
        (lambda: nn.group_norm(IMAGES, 3), "3 groups divide"),
        (lambda: nn.GroupNorm(3, 4), "3 groups do not divide"),
        (lambda: nn.rotary_embedding(X), "even number"),
        (lambda: nn.rotary_embedding(IMAGES[0, 0], np.ones((2, 6))), "positions"),
    ],
)
def test_bad_resizings_groups_and_rotations(call, message):
    with pytest.raises(tp.TensorPlayError, match=message):
        call()


def test_the_modules_of_group_norm_relu6_and_resizing():
    model = nn.Sequential(nn.GroupNorm(4, 4), nn.Upsample(scale_factor=2), nn.ReLU6())
    expected = standardised(IMAGES, (1, 2)).repeat(2, 1).repeat(2, 2).clip(0, 6)
    assert_same(run(model(IMAGES)), expected.astype("float32"))


@pytest.mark.parametrize(
    ("channels", "features", "side"),
    [(16, 32, 9), (1, 16, 12), (3, 5, 19), (32, 8, 5), (20, 7, 13), (5, 3, 6)],
)
def test_convolutions_large_enough_for_tiles(channels, features, side, compiled_device):
    feeds = Feeds(unknown_sizes=channels == 3)
    images, kernel = (
        RNG.normal(size=(7, side, side, channels)),
        RNG.normal(size=(3, 3, channels, features)),
    )
    x, k = feeds(images, "float32"), feeds(kernel, "float32")
    y = nn.conv2d(x, k, padding="same")
    fetches = [y, *tp.gradients(y**2, [x, k])]
    found, expected = run(fetches, feeds, compiled_device), run(fetches, feeds, "reference")
    assert_same(found[0], conv(images, kernel, padding=[(1, 1)] * 2).astype("float32"))
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    ("stride", "padding", "dilation"), list(itertools.product([1, (2, 3)], ["valid", 3], [1, 2]))
)
def test_a_transposed_convolution_is_the_transpose(stride, padding, dilation):
    forward = run(nn.conv2d(IMAGES, KERNEL, stride, padding, dilation, 2))
    y = RNG.normal(size=forward.shape)
    least = nn.conv_transpose2d(y, KERNEL, stride, padding, dilation, 2).shape
    extra = (7 - least[1], 6 - least[2])
    back = run(nn.conv_transpose2d(y, KERNEL, stride, padding, dilation, 2, output_padding=extra))
    assert np.vdot(back, IMAGES) == pytest.approx(np.vdot(y, forward))
    assert nn.ConvTranspose1d(5, 2, 3, 2, "same")(X).shape == (2, 6, 2)


class Model(nn.Module):
    def __init__(self):
        self.first = nn.Linear(5, 4)
        self.blocks = [nn.Sequential(nn.Linear(4, 4, bias=False), nn.relu, nn.BatchNorm(4))]
        self.scale, self.named = tp.Variable(np.float32(2)), tp.Variable(np.float32(0), name="own")
        self.tied, self.dropout = self.first, nn.Dropout(rate=0.25)

    def forward(self, x):
        return self.dropout(self.blocks[0](self.first(x))) * self.scale


def test_variables_are_named_by_path(graph):
    model = Model()
    norm = [f"blocks.0.2.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    paths = ["first.weight", "first.bias", "blocks.0.0.weight", *norm, "scale"]
    assert [v.name for v in graph.variables] == [*paths, "own"]
    assert [path for path, _ in model.named_parameters()] == [*paths[:5], "scale", "named"]
    assert (graph["first.weight"] is model.first.weight, model.first.weight.shape) == (True, (5, 4))
    assert model(X).dtype == "float32" and "first/matmul_1" in graph
    wrapper = nn.Sequential(model, nn.Linear(4, 1))
    assert [v.name for v in wrapper.parameters()[::7]] == ["first.weight", "1.weight"]
    with tp.name_scope("other"):
        again = nn.Sequential(nn.Linear(2, 2))
    assert (again[0].weight.name, nn.Sequential(nn.ReLU(), nn.Linear(1, 1))[1].weight.name) == (
        "other/0.weight",
        "1.weight_1",
    )


def test_modes_govern_the_nodes_built_afterwards(device):
    layer, x, flag = nn.Dropout(rate=0.25), tp.ones((4000,), "float32"), tp.placeholder("bool", ())
    training, switched = layer(x), nn.Sequential(layer)(x, training=flag)
    assert layer.eval()(x) is x
    with tp.Session(device=device, seed=0) as session:
        for values in session.run([training, switched], {flag: True}):
            assert (
                set(values) == {0, np.float32(1 / 0.75)} and abs((values == 0).mean() - 0.25) < 0.03
            )
        assert (session.run(switched, {flag: False}) == 1).all()


CALLS = {
    "plain": lambda layer, x: layer(x[0]) + layer(x[1]),
    "checkpoint": lambda layer, x: tp.checkpoint(lambda: layer(x[0]))() + layer(x[1]),
    "scan": lambda layer, x: tp.scan(lambda c, r: (c, layer(r)), None, x)[1],
    "while": lambda layer, x: tp.while_loop(
        lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + layer(x[c[0]])), (0, x[0])
    )[1],
    "cond": lambda layer, x: (
        layer(x[0]) + tp.cond(x[0, 0, 0] < 99, lambda: layer(x[1]), lambda: x[1])
    ),
}


@pytest.mark.parametrize("calls", CALLS.values(), ids=CALLS)
def test_a_step_chains_the_statistics_of_the_calls_behind_the_loss(calls):
    layer, x, flag = (
        nn.BatchNorm(5, momentum=0.25),
        tp.constant(X, "float32"),
        tp.placeholder("bool", ()),
    )
    layer(x * 100)
    y = calls(layer.train(flag), x)
    penalty = tp.sum(tp.gradients(y**3, layer.weight)[0])
    step = tp.optim.SGD(0.1).minimize(tp.sum(y**2) + penalty)
    mean, variance = np.zeros(5), np.ones(5)
    for batch in X:
        mean, variance = 0.75 * mean + batch.mean(0) / 4, 0.75 * variance + batch.var(0, ddof=1) / 4
    with tp.Session() as session:
        for is_training in (True, False):
            session.run(step, {flag: is_training})
            assert_same(session.run(layer.running_mean), mean.astype("float32"))
            assert_same(session.run(layer.running_var), variance.astype("float32"))


def test_statistics_without_minimize():
    layer = nn.BatchNorm(5, momentum=1)
    y = layer(X)
    applied = tp.optim.SGD(0).apply_gradients(
        zip(tp.gradients(y, layer.parameters()), layer.parameters(), strict=True)
    )
    for fetch in (applied, tp.optim.state_updates(y)):
        with tp.Session() as session:
            session.run(fetch)
            assert_same(session.run(layer.running_mean), X.mean((0, 1)).astype("float32"))
    with pytest.raises(ValueError, match="under vmap"):
        tp.optim.state_updates(tp.vmap(layer)(X.astype("float32")))
    with pytest.raises(ValueError, match="more than one value"):
        run(tp.optim.state_updates(layer(X[0, :1])))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_recurrent_layers_step_their_cells_and_respect_lengths(kind, device):
    layer, feeds = kind(5, 4, 2, bidirectional=True), Feeds(unknown_sizes=False)
    padded = np.where(np.arange(3)[:, None] < np.array([3, 2])[:, None, None], X, np.nan)
    outputs, _ = layer(feeds(padded, "float32"), lengths=feeds([3, 2]))
    one, state = kind(5, 4), None
    for time in range(3):
        state = one.cells[0](X[:, time], state)
    stepped = state if kind is nn.GRU else state[0]
    ours = [
        outputs[1, :2],
        one(X)[0][:, -1],
        outputs[1, 2],
        tp.hvp(outputs**2, layer.parameters(), layer.parameters()),
    ]
    short, last, beyond, products = run(ours, feeds, device)
    for pair in zip(
        (short, last), run([layer(X[1:, :2])[0][0], stepped], device="reference"), strict=True
    ):
        assert_same(*pair)
    assert not beyond.any() and all(
        np.isfinite(product).all() and product.any() for product in products
    )


def test_initial_values(graph):
    init, shape = nn.init, (3, 3, 40, 100)
    assert init.kaiming_normal(shape).var() == pytest.approx(2 / 360, rel=0.05)
    assert init.xavier_uniform(shape).var() == pytest.approx(2 / 1260, rel=0.05)
    assert np.abs(init.truncated_normal(shape)).max() == pytest.approx(2, abs=0.01)
    wide = init.orthogonal((4, 9))
    np.testing.assert_allclose(wide @ wide.T, np.eye(4), atol=1e-6)
    draws = []
    for seed in (0, 1, 0):
        init.seed(seed)
        with tp.Graph():
            draws.append((init.normal(3).tolist(), init.normal(3).tolist()))
    assert draws[0] == draws[2] != draws[1] and draws[0][0] != draws[0][1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(IMAGES, KERNEL), "channels come last"),
        (lambda: nn.conv2d(X, KERNEL), "4 dimensions"),
        (lambda: nn.conv2d(IMAGES, KERNEL, dilation=9, groups=2), "does not fit"),
        (lambda: nn.conv2d(IMAGES, KERNEL, 0), "stride"),
        (lambda: nn.conv2d(IMAGES, KERNEL, padding="full"), "padding"),
        (lambda: nn.max_pool2d(IMAGES, 7), "does not fit"),
        (lambda: nn.mse_loss(X[0, :, :1], X[0, :, 0]), "the target must have shape"),
        (lambda: nn.l1_loss(X, X, reduction="max"), "reduction"),
        (lambda: nn.dropout(X, rate=1.5), "from 0 to 1"),
        (lambda: nn.BatchNorm(5, momentum=None), "momentum must be a number from 0 to 1"),
        (lambda: nn.dropout(X, training="yes"), "bool"),
        (lambda: run(nn.embedding([-1], X)), "out of range"),
        (lambda: nn.MultiheadAttention(10, 3), "do not divide"),
        (lambda: nn.Sequential(nn.ReLU), "module or a function"),
        (lambda: nn.LSTM(5, 2)(X, np.zeros((2, 2))), "a state must be"),
        (lambda: nn.LSTMCell(5, 2)(X[0], np.zeros((2, 2))), "a pair"),
        (lambda: nn.GRU(5, 2)(X, lengths=[1]), "lengths must have shape"),
        (lambda: nn.GRU(5, 2)(X, lengths=[1.5] * len(X)), "integers"),
        (lambda: run(nn.GRU(5, 2)(X, lengths=[99] * len(X))[0]), "a length must lie"),
        (lambda: nn.LayerNorm(1)(X), "must have shape"),
        (lambda: nn.RMSNorm(5)(X[..., :1]), "must have shape"),
        (lambda: nn.BatchNorm(5).eval()(X[..., :1]), "must have shape"),
        (lambda: nn.MultiheadAttention(5, 1)(X, mask=np.ones((1, 1, 1), bool)), "the heads"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tp.TensorPlayError, match=message):
        call()


def test_binary_losses_at_certainty(device):
    target = np.array([0.0, 1, 1, 0])
    p, logits = tp.constant([0.0, 1, 0, 1]), tp.constant([-np.inf, np.inf, -np.inf, np.inf])
    losses = [
        nn.binary_cross_entropy(p, target, reduction="none"),
        nn.binary_cross_entropy_with_logits(logits, target, reduction="none"),
    ]
    found = tp.Session(device=device).run([*losses, *tp.gradients(losses, [p, logits])])
    expected = [[0, 0, 100, 100], [0, 0, np.inf, np.inf], [1, -1, 0, 0], [0, 0, -1, 1]]
    np.testing.assert_array_equal(found, expected)


def test_a_forward_that_asks_is_told_the_mode():
    class Telling(nn.Module):
        def forward(self, x, training=None):
            return training

    inner = Telling()
    outer = nn.Sequential(inner)
    assert [outer(0), outer(0, training=False), inner(0, "given")] == [True, False, "given"]
    assert [outer.eval()(0), outer(0, training=True)] == [False, True]


def test_parts_that_come_later_are_named_by_path():
    class Late(nn.Module):
        def forward(self, x):
            self.made = nn.Linear(5, 2, bias=False)
            return self.made(x)

    model = Late()
    model.added = nn.Linear(5, 1, bias=False)
    model.added(X)
    model(X)
    assert [v.name for v in model.parameters()] == ["added.weight", "made.weight"]


def test_a_slice_of_a_sequence_is_a_sequence():
    model = nn.Sequential(nn.Linear(5, 4), nn.relu, nn.Linear(4, 3))
    model[1] = nn.tanh
    assert_same(run(model[2:](model[:2](X))), run(model[2](nn.tanh(model[0](X)))))
    assert [v.name for v in model.parameters()[::2]] == ["0.weight", "2.weight"]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint32", "int32", "uint64"])
def test_losses_between_integers_do_not_wrap(dtype):
    ends = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array(ends, dtype)
    gap = float(ends[1] - ends[0])
    losses = [loss(x, x[::-1]) for loss in (nn.mse_loss, nn.l1_loss, nn.huber_loss)]
    assert run(losses, device="reference") == pytest.approx([gap**2, gap, gap - 0.5])


def test_the_slope_of_silu_has_its_limits_at_infinity(device):
    x = tp.placeholder("float32", (3,))
    (slope,) = tp.gradients(nn.silu(x), [x])
    found = tp.Session(device=device).run(slope, {x: [-np.inf, np.inf, np.nan]})
    np.testing.assert_array_equal(found, [0, 1, np.nan])
