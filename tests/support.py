"""Helpers that several test files share."""

import atexit
import functools
import inspect
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from pathlib import Path

import numpy as np
import pytest

import tensorplay as tp
from tensorplay.registry.table import all_ops

TESTS = Path(__file__).parent
ROOT = TESTS.parent
COMPILED_DEVICES = ["cpu", "opencl"]
DEVICES = ["reference", *COMPILED_DEVICES]
# PoCL takes a second to compile each program, so its widest sweeps are among the slow tests.
SLOW_OPENCL = pytest.param("opencl", marks=pytest.mark.slow)
# For a long test of rules that are the same on every device, which one device is enough to check.
SLOW_CPU = pytest.param("cpu", marks=pytest.mark.slow)
SLOW_REFERENCE = pytest.param("reference", marks=pytest.mark.slow)
# Taken before any test declares an op of its own.
BUILT_IN_OPS = all_ops()

HOSTILE_NAMES = [
    '</script><b>"',
    "<!--<script>",
    "<img src=x>&amp;$data",
    'a\\N"]\\',
    "\x1b[2J\n\0",
]

_op_numbers = itertools.count()


def unique(name):
    """A name that no other test has registered."""
    return f"{name}_{next(_op_numbers)}"


def from_another_module(function, *arguments, **options):
    """Call `function` from this module, which is not the one that a test registers things from."""
    return function(*arguments, **options)


def here():
    """The caller's file and line, as messages write them."""
    frame = inspect.currentframe().f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Feeds(dict):
    """A feed dict that makes its own placeholders. Fed values keep the planner from folding."""

    def __init__(self, unknown_sizes=False):
        super().__init__()
        self.unknown_sizes = unknown_sizes

    def __call__(self, value, dtype=None):
        array = np.asarray(value, dtype)
        tensor = tp.placeholder(
            array.dtype, [None] * array.ndim if self.unknown_sizes else array.shape
        )
        self[tensor] = array
        return tensor


def small_model():
    """A network with name scopes, gradients, and a weight that receives two terms."""
    with tp.Graph() as graph:
        x = tp.placeholder("float32", ("batch", 64), name="x")
        labels = tp.placeholder("int64", ("batch",), name="labels")
        with tp.name_scope("hidden"):
            first = tp.Variable(np.ones((64, 32), "float32"), name="weight")
            hidden = tp.tanh(x @ first + tp.Variable(np.ones(32, "float32"), name="bias"))
        with tp.name_scope("output"):
            second = tp.Variable(np.ones((32, 10), "float32"), name="weight")
            logits = hidden @ second
        with tp.name_scope("loss"):
            loss = tp.nn.cross_entropy(logits, labels) + 0.01 * tp.sum(second**2)
        tp.gradients(loss, graph.variables)
    return graph


def run(fetches, feeds=None, device="cpu", **options):
    with tp.Session(device=device, **options) as session:
        return session.run(fetches, feeds)


def evaluate(function, *arrays, device="cpu", unknown_sizes=False):
    """`function` of placeholders that are fed `arrays`."""
    feeds = Feeds(unknown_sizes)
    return run(function(*map(feeds, arrays)), feeds, device)


def gradient_of(function, order=1):
    """The gradient of the summed function, in its first argument, applied `order` times."""

    def differentiated(x, *others):
        y = function(x, *others)
        for _ in range(order):
            (y,) = tp.gradients(y, [x], unconnected="zero")
        return y

    return differentiated


def hessian_of(function):
    """The Hessian of the summed function of a vector."""

    def hessian(x):
        slope = gradient_of(function)(x)
        return tp.stack([tp.gradients(entry, [x], unconnected="zero")[0] for entry in slope])

    return hessian


def assert_same(actual, expected, ulps=64):
    """Equal shape and type, and values within `ulps` of the largest finite one."""
    expected = np.asarray(expected)
    assert isinstance(actual, np.ndarray)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = ulps * float(np.finfo(expected.dtype).eps)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * float(scale))


def random_like(rng, array):
    noise = rng.normal(size=array.shape)
    if array.dtype.kind == "c":
        noise = noise + 1j * rng.normal(size=array.shape)
    return np.asarray(noise, array.dtype)


def check_derivatives(cases, feeds, device, rng, order=2):
    """Compare derivatives on `device` with central differences on the reference device.

    Each case is (ys, xs), where the xs are among `feeds`. A random projection of the ys is
    differentiated, then a projection of that gradient, and so on; each along a random direction.
    """
    reference = tp.Session(device="reference")
    checks = []
    for ys, xs in cases:
        for _ in range(order):
            weights = [random_like(rng, value) for value in run(ys, feeds, "reference")]
            loss = sum(tp.sum(tp.real(y * w)) for y, w in zip(ys, weights, strict=True))
            ys = tp.gradients(loss, xs, unconnected="zero")
            checks.append((loss, xs, ys))
    computed = run([grads for _, _, grads in checks], feeds, device)
    for (loss, xs, _), grads in zip(checks, computed, strict=True):
        for x, grad in zip(xs, grads, strict=True):
            assert (grad.shape, grad.dtype) == (feeds[x].shape, feeds[x].dtype)
            if grad.size == 0:
                continue
            direction, step = random_like(rng, feeds[x]), 1e-6
            above, below = (
                reference.run(loss, {**feeds, x: feeds[x] + sign * step * direction})
                for sign in (1, -1)
            )
            terms = np.real(np.conj(grad) * direction)
            slack = 1e-6 * np.abs(terms).sum() + 1e-8 * (1 + abs(above))
            assert abs(terms.sum() - (above - below) / (2 * step)) <= slack


def on_devices(*names):
    """Run a test on these, in place of all the devices."""
    return pytest.mark.parametrize("device", names, indirect=True)


def in_a_process(script, *arguments, folders=(), **environment):
    """Run Python code in a new process, which can also import from `folders` and from the tests."""
    path = os.pathsep.join(map(str, [*folders, ROOT, TESTS, os.getenv("PYTHONPATH", "")]))
    settings = {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env=os.environ | settings | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(script, *arguments, **options):
    """What `in_a_process` prints, if it ends well."""
    done = in_a_process(script, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def is_refusal_of_float64(error):
    """Whether a device without float64 has named the line that made one."""
    return "has no float64" in str(error) and "The float64 was made at" in str(error)


def cache_of_verdicts(folder):
    """A new disk cache with the drivers' verdicts and no plans. Trying a driver takes seconds."""
    return shutil.copytree(_tried_drivers().name, str(folder), dirs_exist_ok=True)


@functools.cache
def _tried_drivers():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    output_of("import tensorplay as tp; tp.devices()", TENSORPLAY_CACHE=folder.name)
    return folder


def oclgrind_library():
    found = glob("/usr/lib*/**/liboclgrind-rt-icd.so") + glob("/usr/lib*/liboclgrind-rt-icd.so")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    return found[0]
