"""Microseconds for a cached call of a tiny function: `python benchmarks/call_overhead.py`."""

import timeit

import jax
import numpy as np

import tensorplay as tp

X = np.ones(8, "float32")
PARAMETERS = {f"w{number}": X for number in range(10)}
CASES = {
    "one array": (lambda x: x * x, [X]),
    "array, float and int": (lambda x, rate, n: rate * x + n, [X, 0.5, 3]),
    "dict of ten arrays": (lambda p: sum(p.values()), [PARAMETERS]),
}


def microseconds(call):
    call()
    return min(timeit.repeat(call, number=2000, repeat=7)) / 2000 * 1e6


def with_session(function, arguments):
    """The same work as `session.run`, with the feeds' dict made in each call as users make it."""
    leaves, structure = jax.tree.flatten(arguments)
    with tp.Graph() as graph:
        feeds = [tp.placeholder("float32", np.shape(leaf)) for leaf in leaves]
        result = function(*jax.tree.unflatten(structure, feeds))
    session, pairs = tp.Session(graph), list(zip(feeds, leaves, strict=True))
    return lambda: session.run(result, dict(pairs))


def row(function, arguments):
    ours, theirs = tp.jit(function), jax.jit(function)
    calls = [
        lambda: ours(*arguments),
        with_session(function, arguments),
        lambda: np.asarray(theirs(*arguments)),
    ]
    return [f"{microseconds(call):.1f}" for call in calls]


if __name__ == "__main__":
    print("| Arguments | `tp.jit` | `session.run` | `jax.jit` |\n|---|---|---|---|")
    for name, case in CASES.items():
        print(f"| {name} | {' | '.join(row(*case))} |")
