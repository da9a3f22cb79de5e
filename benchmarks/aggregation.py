"""Peak memory of a gradient with 64 terms, under each aggregation method."""

import argparse
import sys

import numpy as np

import tensorplay as tp

TERMS, SIDE, ROWS = 64, 1024, 8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    rng = np.random.default_rng(0)
    initial = rng.normal(0, SIDE**-0.5, (SIDE, SIDE)).astype("float32")
    weight = tp.Variable(initial)
    feeds = {
        tp.placeholder("float32", (ROWS, SIDE)): rng.normal(size=(ROWS, SIDE)) for _ in range(TERMS)
    }
    loss = sum(tp.sum(tp.tanh(x @ weight)) for x in feeds)
    grads, peaks = [], []
    for method in ("add_n", "accumulate_n"):
        with tp.Session(device=device) as session:
            grads += session.run(tp.gradients(loss, [weight], aggregation=method), feeds)
            peaks.append(session.peak_bytes / initial.nbytes)
        print(f"{method:<14}{session.peak_bytes / 2**20:>7.1f} MiB{peaks[-1]:>7.1f} times W")
    np.testing.assert_allclose(*grads, rtol=0, atol=1e-5 * np.abs(grads[0]).max())
    return int(peaks[-1] > 5)


if __name__ == "__main__":
    sys.exit(main())
