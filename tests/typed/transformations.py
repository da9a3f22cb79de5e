"""A user's branches, loops, transformations and solvers. `make lint` checks it; it is never run."""

from typing import Any, NamedTuple, assert_type

import numpy as np
import scipy.sparse

import tensorplay as tp
from tensorplay import Tensor

Pair = tuple[Tensor, Tensor]
x, w, array = tp.placeholder("float64", (3,)), tp.Variable(np.ones(3)), np.ones(3)
flag, matrix = x[0] > 0, tp.sparse.matrix(scipy.sparse.eye_array(3))


class State(NamedTuple):
    position: Tensor
    speed: Tensor


def both(v: Tensor, scale: float = 1.0) -> Pair:
    return v, scale * v


def swap(pair: Pair) -> Pair:
    return pair[1], pair[0]


def move(state: State, force: Tensor) -> tuple[State, Tensor]:
    return State(state.position + state.speed, state.speed + force), state.position


def decay(i: Tensor, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value / (i + 1) for name, value in weights.items()}


# One number, array or variable comes back as a tensor.
assert_type(tp.cond(flag, tp.sqrt, tp.negative, x), Tensor)
assert_type(tp.cond(flag, lambda: 0.0, lambda: x[0]), Tensor)
assert_type(tp.cond(flag, lambda: w, lambda: w), Tensor)
assert_type(tp.switch(1, [tp.sqrt, tp.square], x), Tensor)
assert_type(tp.while_loop(lambda n: n < 100, lambda n: 2 * n, 3), Tensor)
assert_type(tp.fori_loop(0, 5, lambda i, v: v * i, w), Tensor)
assert_type(tp.scan(lambda total, row: (total + row, None), 0.0, x), tuple[Tensor, Any])
assert_type(tp.vmap(tp.sin)(array), Tensor)
assert_type(tp.solvers.root(lambda v: tp.cos(v) - v, 1.0), Tensor)
assert_type(tp.solvers.fixed_point(tp.cos, array, tol=1e-9), Tensor)
assert_type(tp.solvers.implicit(lambda v: v * v - w, x), Tensor)
assert_type(tp.solvers.linear(lambda v: matrix @ v, x, positive_definite=True), Tensor)
assert_type(tp.solvers.ode(lambda t, y: -y, w, [0.0, 1.0]), Tensor)

# A nest of tensors keeps its type.
assert_type(tp.cond(flag, both, both, x), Pair)
assert_type(tp.cond(flag, lambda: State(x, x), lambda: State(x, -x)), State)
assert_type(tp.switch(0, [both, both], x), Pair)
assert_type(tp.while_loop(lambda pair: pair[0] < 1, swap, (x, x)), Pair)
assert_type(tp.scan(move, State(x, x), x)[0], State)
assert_type(tp.fori_loop(0, 5, decay, {"slope": x}), dict[str, Tensor])
assert_type(tp.vmap(both)(x), Pair)
assert_type(tp.checkpoint(both)(x, scale=2.0), Pair)

# Nothing is claimed where numbers in a nest become tensors, or a function's result is unknown.
assert_type(tp.cond(flag, lambda: (x, 0.0), lambda: (x, 1.0)), Any)
assert_type(tp.cond(flag, lambda v: v, lambda v: v, (x, x)), Any)
assert_type(tp.cond(flag, lambda: matrix, lambda: matrix), Any)
assert_type(tp.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, c[1]), (0, x)), Any)
assert_type(tp.scan(lambda _, row: (None, row), None, x), tuple[Any, Any])
assert_type(tp.fori_loop(0, 5, lambda i, a: a, matrix), Any)
assert_type(tp.vmap(lambda row: row)((x, x)), Any)
assert_type(tp.solvers.root(swap, (0.0, 1.0)), Any)

# These give arrays or tensors, as the call and any enclosing trace decide, and take both.
assert_type(tp.jit(both)(array), Any)
assert_type(tp.grad(tp.sum)(array), Any)
assert_type(tp.grad(both, has_aux=True)(1.0), tuple[Any, Any])
assert_type(tp.value_and_grad(tp.sum)(x), tuple[Any, Any])
assert_type(tp.value_and_grad(both, has_aux=True)(1.0), tuple[tuple[Any, Any], Any])

# Mistakes. An `ignore` that no error needs is an error itself.
tp.cond(flag, x, -x)  # type: ignore[call-overload]
tp.cond(flag, tp.sqrt, tp.negative, x).numpy()  # type: ignore[attr-defined]
tp.cond(flag, both, both, x).sum()  # type: ignore[attr-defined]
tp.switch(0, [both, both], x)[2]  # type: ignore[misc]
tp.while_loop(lambda n: n < 100, lambda n: 2 * n, 3).numpy()  # type: ignore[attr-defined]
tp.scan(move, State(x, x), x).sum()  # type: ignore[attr-defined]
tp.scan(move, State(x, x), x)[0].velocity.sum()  # type: ignore[attr-defined]
tp.fori_loop(0, 5, swap, (x, x))  # type: ignore[arg-type]
tp.checkpoint(both)(x, scales=2.0)  # type: ignore[call-arg]
tp.vmap(both, in_dims=0)  # type: ignore[call-arg]
tp.grad(both, has_aux=True)(1.0).sum()  # type: ignore[attr-defined]
tp.value_and_grad(both, has_aux=True)(1.0)[0].sum()  # type: ignore[attr-defined]
tp.solvers.root(tp.cos, 1.0).x.sum()  # type: ignore[attr-defined]
tp.solvers.ode(lambda t, y: -y, x, [0.0, 1.0], method="RK45")  # type: ignore[call-overload]
