"""A convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

The data is Debian's package dataset-fashion-mnist, or its four .gz files in any folder.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np

import tensorplay as tp
from tensorplay import nn
from tensorplay.utils.data import DataLoader

BATCH_SIZE = 64


def read(folder, part):
    """Images as NHWC in [0, 1], and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), "uint8")
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28, 1) / np.float32(255), labels[8:]


def build(steps):
    """The feeds, the training step, and the number of right answers."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding="same"), nn.relu, nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding="same"), nn.relu, nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(7 * 7 * 32, 128), nn.relu, nn.Dropout(rate=0.25)),
        nn.Linear(128, 10),
    )
    images = tp.placeholder("float32", ("batch", 28, 28, 1), name="images")
    labels = tp.placeholder("int32", ("batch",), name="labels")
    loss = nn.cross_entropy(model(images), labels)
    step = tp.optim.AdamW(tp.optim.schedules.cosine_decay(3e-3, steps)).minimize(loss)
    right = tp.sum(tp.argmax(model.eval()(images), axis=1) == labels, dtype="int32")
    return [images, labels], step, right


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    try:
        training, test = read(options.data, "train"), read(options.data, "t10k")
    except OSError as error:
        parser.exit(1, f"{error}; install dataset-fashion-mnist, or name a folder with --data\n")

    batches = DataLoader(training, BATCH_SIZE, shuffle=True, seed=0)
    with tp.Graph(), tp.Session(device=options.device, seed=0) as session:
        feeds, step, right = build(options.epochs * len(batches))
        train, count = session.compile(step, feeds), session.compile(right, feeds)
        for epoch in range(options.epochs):
            start = time.perf_counter()
            for batch in batches:
                train(*batch)
            accuracy = sum(count(*batch) for batch in DataLoader(test, 500)) / len(test[1])
            print(f"epoch {epoch + 1}: {accuracy:.2%} right, {time.perf_counter() - start:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
