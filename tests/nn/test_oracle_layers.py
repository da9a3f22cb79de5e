"""Layers, optimisers and distilgpt2 against PyTorch's values and gradients."""

import importlib
from functools import partial

import numpy as np
import pytest
from support import Feeds, run

import tensorplay as tp
from tensorplay import nn

pytestmark = pytest.mark.oracle

RNG = np.random.default_rng(0)
X, P = RNG.normal(size=(2, 3, 8)), RNG.uniform(0.1, 0.9, (2, 3, 8))
IMAGES, KERNEL = RNG.normal(size=(2, 7, 6, 4)), RNG.normal(size=(3, 2, 2, 4))
LABELS, MASK = np.array([[0, 7, 2], [1, 1, 3]]), np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


def spatial(name, *args, **kwargs):
    """PyTorch's function, with channels last."""

    def function(f, x, *kernel):
        kernels = [k.movedim((-1, -2), (0, 1)) for k in kernel]
        return getattr(f, name)(x.movedim(-1, 1), *kernels, *args, **kwargs).movedim(1, -1)

    return function


def same(name, *arrays, **kwargs):
    return (
        lambda *a: getattr(nn, name)(*a, **kwargs),
        lambda f, *a: getattr(f, name)(*a, **kwargs),
        arrays,
    )


SPREAD = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
ALONG = {"stride": 2, "padding": 1, "groups": 2}
FUNCTIONS = [
    *(same(name, X) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")),
    same("gelu", X, approximate="tanh"),
    *(
        same(name, X, P)
        for name in ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits")
    ),
    same("binary_cross_entropy", P, P[::-1].copy(), reduction="sum"),
    same("cross_entropy", X[1], LABELS[1], ignore_index=3, label_smoothing=0.1),
    same("nll_loss", X[0], LABELS[0]),
    same("embedding", LABELS, X[0].T.copy()),
    same("scaled_dot_product_attention", X, P, X + P, MASK),
    same("scaled_dot_product_attention", X[:, :2], P, X + P, is_causal=True, scale=0.5),
    (nn.kl_div, lambda f, *a: f.kl_div(*a, reduction="batchmean"), [X[0], P[0]]),
    (nn.layer_norm, lambda f, x, w, b: f.layer_norm(x, (8,), w, b), [X, P[0, 0], P[0, 1]]),
    (nn.rms_norm, lambda f, x, w: f.rms_norm(x, (8,), w, 1e-5), [X, P[0, 0]]),
    (lambda *a: nn.conv2d(*a, **SPREAD), spatial("conv2d", **SPREAD), [IMAGES, KERNEL]),
    (lambda *a: nn.conv1d(*a, **ALONG), spatial("conv1d", **ALONG), [IMAGES[0], KERNEL[0]]),
    (
        lambda *a: nn.conv_transpose2d(*a, output_padding=1, **SPREAD),
        spatial("conv_transpose2d", output_padding=1, **SPREAD),
        [IMAGES, KERNEL],
    ),
    (
        lambda *a: nn.conv_transpose1d(*a, **ALONG),
        spatial("conv_transpose1d", **ALONG),
        [IMAGES[0], KERNEL[0]],
    ),
    same("relu6", np.round(5 * X)),
    (lambda x: nn.group_norm(x, 2), spatial("group_norm", 2), [IMAGES]),
    *(
        (partial(nn.interpolate, **options), spatial("interpolate", **options), [IMAGES])
        for amount in ({"size": (3, 13)}, {"scale_factor": 3}, {"scale_factor": (1.7, 0.6)})
        for mode in ({}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True})
        for options in [amount | mode]
    ),
    (lambda x: nn.max_pool2d(x, 2), spatial("max_pool2d", 2), [IMAGES]),
    (lambda x: nn.max_pool2d(x, 3, 2, 1), spatial("max_pool2d", 3, 2, 1), [IMAGES]),
    (lambda x: nn.avg_pool2d(x, 3, 2, 1), spatial("avg_pool2d", 3, 2, 1), [IMAGES]),
]


def compare(torch, ours, xs, theirs, leaves, feeds, session=None, tolerance=1e-10):
    weights = RNG.normal(size=theirs.shape).astype(ours.dtype)
    grads = torch.autograd.grad(theirs, leaves, torch.tensor(weights).to(theirs.dtype))
    found = (session or tp.Session()).run([ours, *tp.gradients(ours, xs, weights)], feeds)
    for actual, expected in zip(found, [theirs.detach(), *grads], strict=True):
        expected = expected.numpy().T if actual.shape != expected.shape else expected.numpy()
        np.testing.assert_allclose(
            actual, expected, atol=tolerance * max(1e-2, np.abs(expected).max())
        )


@pytest.mark.parametrize(("ours", "theirs", "arrays"), FUNCTIONS)
def test_functions(ours, theirs, arrays, torch):
    feeds = Feeds()
    xs = list(map(feeds, arrays))
    leaves = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    floating = [x for x in xs if x.dtype.kind == "f"], [t for t in leaves if t.requires_grad]
    compare(torch, ours(*xs), floating[0], theirs(torch.nn.functional, *leaves), floating[1], feeds)


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_recurrent_layers(name, torch):
    ours = getattr(nn, name)(8, 5, 2, bidirectional=True)
    theirs = getattr(torch.nn, name)(8, 5, 2, bidirectional=True, batch_first=True)
    session, leaves = tp.Session(), list(theirs.parameters())
    session.assign(
        {v: t.detach().numpy().T for v, t in zip(ours.parameters(), leaves, strict=True)}
    )
    (y, state), (z, other) = ours(X), theirs(torch.tensor(X).float())
    compare(torch, y, ours.parameters(), z, leaves, {}, session, 1e-5)
    np.testing.assert_allclose(
        session.run(tp.asarray(state)), torch.stack([*other]).detach(), atol=1e-6
    )


def test_multihead_attention(torch):
    ours, theirs = nn.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    values = run(dict(ours.named_parameters()))
    state = {
        f"in_proj_{kind}": np.concatenate(
            [values[f"{part}.{kind}"].T for part in ("query", "key", "value")]
        )
        for kind in ("weight", "bias")
    }
    state |= {f"out_proj.{kind}": values[f"output.{kind}"].T for kind in ("weight", "bias")}
    theirs.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    x, leaf = tp.constant(X, "float32"), torch.tensor(X).float().requires_grad_()
    result, _ = theirs(leaf, leaf, leaf, attn_mask=torch.ones(3, 3).triu(1) > 0)
    compare(torch, ours(x, is_causal=True), [x], result, [leaf], {}, tolerance=1e-5)


def test_batch_norm_trains_and_evaluates(torch):
    ours, theirs = nn.BatchNorm(8, momentum=0.3), torch.nn.BatchNorm1d(8, momentum=0.3)
    x, leaf, session = (
        tp.constant(X[0], "float32"),
        torch.tensor(X[0]).float().requires_grad_(),
        tp.Session(),
    )
    for is_training in (True, False):
        y, z = ours.train(is_training)(x), theirs.train(is_training)(leaf)
        compare(
            torch, y, [x, *ours.parameters()], z, [leaf, *theirs.parameters()], {}, session, 1e-5
        )
        session.run(tp.optim.state_updates(y))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
        ("AdamW", {}),
        ("RMSprop", {}),
        ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    ],
)
def test_optimisers_on_a_pytorch_loader(name, options, torch):
    v, leaf = tp.Variable(P[0, 0]), torch.tensor(P[0, 0], requires_grad=True)
    batch = tp.placeholder("float64", (None, 8))
    step = getattr(tp.optim, name)(0.05, clip_norm=9, **options).minimize(
        tp.sum(tp.sin(batch * v) ** 2)
    )
    theirs, session = getattr(torch.optim, name)([leaf], 0.05, **options), tp.Session()
    loader = torch.utils.data.DataLoader(torch.tensor(IMAGES.reshape(-1, 8)), batch_size=4)
    for ours, rows in zip(tp.utils.data.DataLoader(loader), loader, strict=True):
        assert np.array_equal(ours, rows)
        theirs.zero_grad()
        (torch.sin(rows * leaf) ** 2).sum().backward()
        torch.nn.utils.clip_grad_norm_([leaf], 9)
        theirs.step()
        session.run(step, {batch: rows})
    np.testing.assert_allclose(session.run(v), leaf.detach(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_distilgpt2(torch):
    gpt2, transformers = map(importlib.import_module, ["gpt2", "transformers"])
    folder = gpt2.download("distilbert/distilgpt2")
    model, tokens, _, loss, _ = gpt2.build(folder)
    # In float64, or PyTorch's own rounding would take up much of the tolerance.
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).eval().double()
    ids = np.array([464, 31312, 286, 257, 2163, 2173, 287, 262, 4571, 286])
    output = theirs(torch.tensor(ids[None]))
    torch.nn.functional.cross_entropy(output.logits[0, :-1], torch.tensor(ids[1:])).backward()
    session = tp.Session()
    session.restore(folder / "model.safetensors", model)
    fetches = [model.logits(model(tokens)), *tp.gradients(loss, model.parameters())]
    grads = [theirs.get_parameter(variable.name).grad for variable in model.parameters()]
    for actual, expected in zip(
        session.run(fetches, {tokens: ids}), [output.logits[0].detach(), *grads], strict=True
    ):
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max())
        )
