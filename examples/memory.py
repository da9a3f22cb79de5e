"""Sum more than a device may hold: 4 GiB of gradient terms, and 1 GiB of feeds, in 128 MiB."""

import argparse

import numpy as np

import tensorplay as tp

MIB = 2**20


def attempt(label, fetch, feeds, expected, device, limit):
    """Print what a run would take without a limit, and how it fares under one."""
    unlimited = tp.Session(device=device).plan(fetch, feeds).peak_bytes
    with tp.Session(device=device, memory_limit=limit) as session:
        try:
            error = np.abs(session.run(fetch, feeds) - expected).max() / np.abs(expected).max()
            outcome = f"{session.peak_bytes / MIB:.0f} MiB, off by {error:.0e}"
            refusal = ""
        except MemoryError as problem:
            outcome, refusal = "refused", f"{label}: {problem}\n"
    print(f"{label:<28}{unlimited / MIB:>8.0f} MiB   {outcome}")
    return refusal


def main(device="opencl", terms=256, side=2048):
    rng, limit = np.random.default_rng(0), 8 * 4 * side**2
    initial = rng.normal(0, side**-0.5, (side, side)).astype("float32")
    weight = tp.Variable(initial, name="weight")
    batches = rng.normal(size=(terms, 4, side)).astype("float32")
    feeds = {tp.placeholder("float32", batch.shape): batch for batch in batches}
    # Each use of the weight gives its gradient a term as large as the weight.
    loss = sum(tp.sum(tp.tanh(x @ weight)) for x in feeds)
    rows = batches.reshape(-1, side).astype("float64")
    gradient = rows.T @ (1 - np.tanh(rows @ initial) ** 2)

    arrays = rng.standard_normal((terms // 4, side, side), "float32")
    fed = {tp.placeholder("float32", array.shape): array for array in arrays}
    total = arrays.sum(axis=0, dtype="float64")

    print(f"{'':<28}{'no limit':>12}   within {limit / MIB:.0f} MiB")
    refusals = []
    for method in ("add_n", "accumulate_n"):
        (grad,) = tp.gradients(loss, [weight], aggregation=method)
        refusals.append(attempt(f"{terms} terms by {method}", grad, feeds, gradient, device, limit))
    for method in (tp.add_n, tp.accumulate_n):
        attempt(
            f"{len(fed)} feeds by {method.__name__}", method(list(fed)), fed, total, device, limit
        )
    print("", *filter(None, refusals), sep="\n", end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    main(parser.parse_args().device)
