"""Draws whose values must not change. As a script it prints their digests, for any version."""

import hashlib

import numpy as np
from support import Feeds, run

import tensorplay as tp
from tensorplay.random import bernoulli, categorical, integers, normal, permutation, uniform


def _logits(*shape, dtype="float32"):
    return (np.arange(np.prod(shape)) * 7919 % 1009 / 128).reshape(shape).astype(dtype)


def _in_a_loop(logits):
    return tp.scan(lambda carry, row: (carry, categorical(row, 1601)), 0, logits)[1]


def _after_others():
    """Each call takes as many streams as it did."""
    bernoulli(1e-9), bernoulli(1 - 1e-9), integers(3 * 2**61), categorical(_logits(2000), 2000)
    normal(())
    return uniform(9)


DRAWS = {
    "coins": lambda fed: bernoulli([0, 1e-5, 1e-3, 0.3, 0.999, 1 - 1e-5, 1], (50_000, 7)),
    "fed coins": lambda fed: bernoulli(fed(np.arange(50_001, dtype="float32") / 50_000)),
    "float64 coins": lambda fed: bernoulli(fed(np.arange(50_001) / 50_000)),
    "dice": lambda fed: integers(-5, 1000, 50_000, "int16"),
    "fed dice": lambda fed: integers(fed(-5), fed([7, 10**10]), (20_000, 2)),
    "seeds": lambda fed: integers(0, 2**63 - 1, 50_000),
    "a power of two": lambda fed: integers(0, 2**63, 50_000, "uint64"),
    "a whole type": lambda fed: integers(-(2**63), 2**63, 50_000),
    "an order": lambda fed: permutation(100),
    "a class for each row": lambda fed: categorical(fed(_logits(300, 11))),
    "many classes": lambda fed: categorical(fed(_logits(100_000)), (23,)),
    "equal classes": lambda fed: categorical(fed(np.zeros(20_000, "float32")), (fed(211),)),
    "rows that broadcast": lambda fed: categorical(fed(_logits(3, 1, 700)), (2, 3, 257)),
    "float64 classes": lambda fed: categorical(fed(_logits(700, dtype="float64")), (1601,)),
    "classes in a vmap": lambda fed: tp.vmap(lambda x: categorical(x, 1601))(fed(_logits(2, 700))),
    "classes in a loop": lambda fed: _in_a_loop(fed(_logits(2, 700))),
    "later streams": lambda fed: _after_others(),
}


def digest(name, device, unknown_sizes=False):
    feeds = Feeds(unknown_sizes)
    values = run(DRAWS[name](feeds), feeds, device, seed=1)
    return hashlib.sha256(f"{values.dtype}{values.shape}".encode() + values.tobytes()).hexdigest()[
        :12
    ]


if __name__ == "__main__":
    for name in DRAWS:
        with tp.Graph():
            print(f'    "{name}": "{digest(name, "reference")}",')
