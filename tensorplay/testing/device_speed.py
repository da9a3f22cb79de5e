"""A device's speed, as a user's program meets it: by the host's clock, around whole runs.

Sizes grow for as long as runs are quick. Every result is checked too, since these are the only
arrays of the check that are large enough to fill a GPU.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import tensorplay as tp
from tensorplay.backends.discovery import open_devices
from tensorplay.graph.dtypes import Array
from tensorplay.graph.text import in_units
from tensorplay.testing.agreement import require_close

# Display drivers reset a kernel that runs for about two seconds.
_LONGEST_RUN = 1.0
_TIME_FOR_REPEATS = 0.5
_LENGTHS = (2**16, 2**21, 2**26)
_SIDES = (64, 256, 1024, 4096)
_CHAIN = 100
_TRAINING_STEPS = 3
# Rounding errors grow from step to step. This is about a thousandth of the loss.
_TRAINING_ULPS = 2**13


def _seconds(run: Callable[[], object]) -> float:
    """The median time of a call, after one that compiles."""
    run()
    times, end = list[float](), time.perf_counter() + _TIME_FOR_REPEATS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _fits(byte_count: int, device: str) -> bool:
    """Whether several arrays of this size leave most of the device's memory free."""
    devices = open_devices(device)
    own = devices[devices.home].device
    return byte_count <= min(own.largest_allocation, own.memory_bytes // 8)


def _bandwidth(device: str) -> str:
    for length, following in itertools.zip_longest(_LENGTHS, _LENGTHS[1:]):
        with tp.Graph(), tp.Session(device=device) as session:
            seconds = _passes_over(np.random.default_rng(0).random(length, "float32"), session)
        is_quick = following and max(seconds.values()) * following / length < 4 * _LONGEST_RUN
        if not (is_quick and _fits(4 * following, device)):
            break
    rates = (f"{name} {4 * length / each / 1e9:,.1f}" for name, each in seconds.items())
    return f"GB/s over {in_units(4 * length)}: {', '.join(rates)}"


def _passes_over(values: Array, session: tp.Session) -> dict[str, float]:
    """The seconds to read or write the array once, in each of several ways."""
    x, y = tp.Variable(values), tp.Variable(np.zeros_like(values))
    total = session.compile(tp.sum(x))
    seconds = {
        "map": _seconds(session.compile(tp.group(y.assign(x + 1)))) / 2,
        "sum": _seconds(total),
        "to the device": _seconds(partial(session.assign, {x: values})),
        "to the host": _seconds(session.compile(x)),
    }
    require_close(session.run(y), values + 1, "the map", ulps=0)
    require_close(total(), np.array(values.sum(dtype="float64"), "float32"), "the sum")
    return seconds


def _products(device: str) -> str:
    rates = []
    for side in _SIDES:
        a, b = np.random.default_rng(side).standard_normal((2, side, side), "float32")
        with tp.Graph(), tp.Session(device=device) as session:
            product = tp.Variable(np.zeros_like(a))
            step = tp.group(product.assign(tp.Variable(a) @ tp.Variable(b)))
            seconds = _seconds(session.compile(step))
            require_close(session.run(product), a @ b, f"the product of side {side}")
        rates.append(f"{2 * side**3 / seconds / 1e9:,.1f} at side {side}")
        # The next side is 64 times the work.
        if 64 * seconds > _LONGEST_RUN or not _fits(16 * a.nbytes, device):
            break
    return f"float32 GFLOP/s: {', '.join(rates)}"


def _latency(device: str) -> str:
    x = tp.Variable(np.arange(16, dtype="float32"))
    chain: list[tp.Tensor] = [x]
    for _ in range(_CHAIN):  # Each needs all of the one before, so they cannot be one kernel.
        chain.append(chain[-1] - tp.max(chain[-1]) / 2)
    with tp.Session(device=device) as session:
        one, many = (_seconds(session.compile(y)) for y in (x + 1, chain[-1]))
        count = len(session.plan(chain[-1]).kernels)
        require_close(session.run(chain[-1]), tp.Session(device="reference").run(chain[-1]), "x")
    return (
        f"{one * 1e6:,.0f} us for a run of one kernel, "
        f"and {many / count * 1e6:,.1f} us a kernel in a run of {count}"
    )


def _weight(*shape: int) -> tp.Variable:
    rng = np.random.default_rng(len(tp.default_graph().variables))
    return tp.Variable((rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32"))


def _perceptron(x: tp.Tensor) -> tp.Tensor:
    hidden = tp.nn.relu(tp.nn.relu(x @ _weight(784, 512)) @ _weight(512, 512))
    return hidden @ _weight(512, 10)


def _convolutions(x: tp.Tensor) -> tp.Tensor:
    for channels, features in itertools.pairwise((3, 32, 64)):
        x = tp.nn.conv2d(x, _weight(3, 3, channels, features), padding="same")
        x = tp.nn.max_pool2d(tp.nn.relu(x), 2)
    return tp.reshape(x, (-1, 8 * 8 * 64)) @ _weight(8 * 8 * 64, 10)


def _transformer(x: tp.Tensor) -> tp.Tensor:
    normal = tp.nn.layer_norm(x)
    heads = (tp.reshape(normal @ _weight(128, 128), (-1, 64, 4, 32)) for _ in range(3))
    query, key, value = (tp.permute_dims(each, (0, 2, 1, 3)) for each in heads)
    mixed = tp.nn.scaled_dot_product_attention(query, key, value, is_causal=True)
    x = x + tp.reshape(tp.permute_dims(mixed, (0, 2, 1, 3)), (-1, 64, 128)) @ _weight(128, 128)
    x = x + tp.nn.gelu(tp.nn.layer_norm(x) @ _weight(128, 512)) @ _weight(512, 128)
    return tp.mean(x, axis=1) @ _weight(128, 10)


def _training(
    network: Callable[[tp.Tensor], tp.Tensor], shape: tuple[int, ...], device: str
) -> str:
    rng = np.random.default_rng(0)
    batch = rng.standard_normal(shape, "float32"), rng.integers(0, 10, shape[0])
    x, labels = (tp.placeholder(array.dtype, array.shape) for array in batch)
    loss = tp.nn.cross_entropy(network(x), labels)
    fetches = [loss, tp.optim.SGD(0.01, momentum=0.9).minimize(loss)]
    steps = [tp.Session(device=d).compile(fetches, [x, labels]) for d in (device, "reference")]
    for number in range(_TRAINING_STEPS):
        actual, expected = (step(*batch)[0] for step in steps)
        require_close(actual, expected, f"the loss of step {number + 1}", _TRAINING_ULPS)
    seconds = _seconds(partial(steps[0], *batch))
    return f"{seconds * 1e3:,.2f} ms a step, on a batch of {' x '.join(map(str, shape))}"


MEASUREMENTS: dict[str, Callable[[str], str]] = {
    "bandwidth": _bandwidth,
    "matrix products": _products,
    "launch latency": _latency,
    "training a perceptron": partial(_training, _perceptron, (256, 784)),
    "training convolutions": partial(_training, _convolutions, (32, 32, 32, 3)),
    "training a transformer": partial(_training, _transformer, (16, 64, 128)),
}
