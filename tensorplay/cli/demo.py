"""`tensorplay demo`: a small network learns scikit-learn's handwritten digits."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tensorplay as tp
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError, MissingPackageError

EPOCHS = 30
BATCH_SIZE = 32
LAYER_SIZES = (64, 128, 64, 10)
HELD_OUT_FRACTION = 0.2
WEIGHT_DECAY = 1e-4


class Examples(NamedTuple):
    """Images as rows of 64 pixels in [0, 1], and their digits."""

    images: Array
    labels: Array


class Model(NamedTuple):
    """The tensors of the classifier that training feeds and fetches."""

    images: tp.Tensor
    labels: tp.Tensor
    loss: tp.Tensor
    accuracy: tp.Tensor
    step: tp.Tensor


def run_demo(device: str | None, aggregation: str) -> None:
    """Train on one device, or on the CPU and then on OpenCL if it works, and print the results."""
    with tp.Graph() as graph:
        model = build_model(aggregation)
    training, held_out = load_digits()

    def train_on(name: str) -> None:
        with tp.Session(graph, name) as session:
            first, *others = train(session, model, training)
            peak = session.peak_bytes
            accuracy = session.run(model.accuracy, dict(zip(model[:2], held_out, strict=True)))
        print(f"{name} ({aggregation})")
        print(f"  held-out accuracy  {accuracy:.1%} of {len(held_out.labels)} digits")
        print(f"  time per step      {statistics.median(others) * 1e3:.3f} ms (median)")
        print(f"  first step         {first:.2f} s (with compiling)")
        print(f"  peak memory        {peak / 2**10:,.0f} KiB", flush=True)

    train_on("cpu" if device is None else device)
    if device is not None:
        return
    if not any(name.startswith("opencl") for name in tp.devices()):
        print(f"There is no OpenCL device that works; `{_devices_command()}` says how to get one.")
        return
    try:
        train_on("opencl")
    except DeviceError as error:
        print(f"Not trained on OpenCL: {str(error).splitlines()[0]} See `{_devices_command()}`.")


def build_model(aggregation: str) -> Model:
    """A ReLU network with Adam. Weight decay gives each weight a second gradient term to sum."""
    rng = np.random.default_rng(0)
    images = tp.placeholder("float32", ("batch", LAYER_SIZES[0]), name="images")
    labels = tp.placeholder("int64", ("batch",), name="labels")
    activations, penalties = images, []
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(LAYER_SIZES)):
        with tp.name_scope(f"layer{layer}"):
            initial = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
            weight = tp.Variable(initial.astype("float32"), name="weight")
            bias = tp.Variable(np.zeros(outputs, "float32"), name="bias")
            logits = activations @ weight + bias
            activations = tp.nn.relu(logits)
            penalties.append(tp.sum(weight**2))
    loss = tp.nn.cross_entropy(logits, labels)
    objective = loss + WEIGHT_DECAY * tp.add_n(penalties)
    step = tp.optim.Adam(2e-3).minimize(objective, aggregation=aggregation)
    accuracy = tp.mean(tp.argmax(logits, axis=1) == labels, dtype="float32")
    return Model(images, labels, loss, accuracy, step)


def load_digits() -> tuple[Examples, Examples]:
    """The training set and the held-out set, split at random but always alike."""
    try:
        import sklearn.datasets
        import tqdm  # noqa: F401 (found missing here, before any training)
    except ImportError as error:
        raise MissingPackageError(
            f"the demo needs the module {error.name}; run: pip install scikit-learn tqdm"
        ) from None
    pixels, digits = sklearn.datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    held_out, training = np.split(order, [round(HELD_OUT_FRACTION * len(digits))])
    images = (pixels / 16).astype("float32")
    first, second = (Examples(images[rows], digits[rows]) for rows in (training, held_out))
    return first, second


def train(session: tp.Session, model: Model, examples: Examples) -> list[float]:
    """Run every epoch under a progress bar, and return the seconds that each step took."""
    from tqdm import tqdm

    step = session.compile([model.loss, model.step], [model.images, model.labels])
    rng, seconds = np.random.default_rng(1), []
    for _ in (progress := tqdm(range(EPOCHS), desc=session.device, unit="epoch")):
        losses = []
        for batch in _batches(examples, rng):
            start = time.perf_counter()
            losses.append(step(*batch)[0])
            seconds.append(time.perf_counter() - start)
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)
    return seconds


def _batches(examples: Examples, rng: np.random.Generator) -> Iterator[Examples]:
    order = rng.permutation(len(examples.labels))
    for start in range(0, len(order), BATCH_SIZE):
        rows = order[start : start + BATCH_SIZE]
        yield Examples(examples.images[rows], examples.labels[rows])


def _devices_command() -> str:
    """As it must be typed: `make demo` runs us from a virtual environment that is not active."""
    program = sys.argv[0] if Path(sys.argv[0]).name == "tensorplay" else "tensorplay"
    return f"{program} devices"
