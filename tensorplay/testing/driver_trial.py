"""The self-test of an OpenCL driver. `backends/opencl/trials.py` runs it as a child process.

Its arguments are "load", to only list the devices, or else the identity of the device to test.
"""

import os
import sys
from collections.abc import Callable

import numpy as np

import tensorplay as tp
from tensorplay.backends.opencl import discovery, drivers, trials
from tensorplay.graph.dtypes import Array
from tensorplay.testing.agreement import MismatchError, require_close

# Rows end in a partial vector, and a product has more than one tile.
_SHAPE = (19, 37)
# In units of the type's precision. It is far more than OpenCL allows, and far less than a fault.
_TOLERANCE = 256


def _arithmetic(x: tp.Tensor) -> tp.Tensor:
    return (x * x - 3 * x) / (x + 1) + tp.sqrt(x) + abs(x - 2) + tp.floor(x)


def _functions(x: tp.Tensor) -> tp.Tensor:
    return tp.exp(x) + 2 * tp.log(x) + 3 * tp.sin(x) + 4 * tp.cos(x) + 5 * tp.tanh(x) + x**x


def _conversions(x: tp.Tensor) -> tp.Tensor:
    whole = x.astype("int64") * 3 + tp.arange(_SHAPE[1])
    return tp.where(whole % 2 == 0, whole.astype("int32").astype(x.dtype), x) + (x > 1)


_CASES: dict[str, Callable[[tp.Tensor], tp.Tensor]] = {
    "arithmetic": _arithmetic,
    "elementary functions": _functions,
    "conversions": _conversions,
    "sums": lambda x: tp.sum(x, axis=1),
    "indexing": lambda x: x[::-1].at[np.array([3, 0, 3])].add(x[:3]),
    "a matrix product": lambda x: x @ x.T,
}
# The other cases have the same code in both precisions, and each takes time to compile.
_FLOAT64_CASES = ("arithmetic", "conversions")


def wrong_results(device: str, has_float64: bool) -> list[str]:
    """The names of the cases in which the device differs from NumPy."""
    # No value is near a whole number, where `floor` would jump.
    values = (np.random.default_rng(0).integers(0, 24, _SHAPE) + 0.5) / 8
    cases = [("float32", name) for name in _CASES]
    cases += [("float64", name) for name in _FLOAT64_CASES if has_float64]
    with tp.Graph() as graph:
        inputs = {dtype: tp.placeholder(dtype, _SHAPE) for dtype, _ in cases}
        fetches = {f"{name} in {dtype}": _CASES[name](inputs[dtype]) for dtype, name in cases}
    feeds = dict.fromkeys(inputs.values(), values)
    actual, expected = (tp.Session(graph, d).run(fetches, feeds) for d in (device, "reference"))
    return [name for name in fetches if not _agree(actual[name], expected[name])]


def _agree(actual: Array, expected: Array) -> bool:
    try:
        require_close(actual, expected, "the result", _TOLERANCE)
    except MismatchError:
        return False
    return True


def _verdict(arguments: list[str]) -> str:
    trials.trust_every_driver()
    identities = list(map(discovery.identity, discovery.all_devices()))
    if arguments == [drivers.LOAD]:
        return trials.PASSED
    if arguments not in identities:
        return "a new process does not find the device"
    position = identities.index(arguments)
    has_float64 = "cl_khr_fp64" in discovery.all_devices()[position].extensions.split()
    try:
        wrong = wrong_results(f"opencl:{position}", has_float64)
    except tp.TensorPlayError as error:
        return " ".join(str(error).split())
    return f"it gave wrong results for {', '.join(wrong)}" if wrong else trials.PASSED


if __name__ == "__main__":
    print(trials.VERDICT, _verdict(sys.argv[1:]), flush=True)
    os._exit(0)  # The verdict stands, however the driver takes being unloaded.
