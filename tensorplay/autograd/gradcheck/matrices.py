"""The two Jacobians that `gradcheck` compares, as (input size, output size) matrices.

A complex entry is as `tp.jacobian` gives it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorplay.autograd.gradcheck.checks import checked_tolerance
from tensorplay.autograd.gradcheck.comparison import numerical_jacobian, reverse_jacobian
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.autograd.gradcheck.subject import Subject, as_inputs, checking, subject_of
from tensorplay.graph.aliases import ArrayLike, Nested
from tensorplay.graph.dtypes import Array
from tensorplay.session import Session


def get_numerical_jacobian(
    fn: Callable[..., Nested],
    inputs: Nested,
    eps: float = 1e-6,
    *,
    wrt: Sequence[int] | None = None,
    device: str = "cpu",
    session: Session | None = None,
) -> tuple[Nested, ...]:
    """The Jacobians of `fn(*inputs)` by central differences.

    Parameters
    ----------
    fn, inputs, eps, wrt, device, session
        As for `gradcheck`.

    Returns
    -------
    tuple
        For each input that is differentiated, an array of shape (input size, output size); or if
        `fn` gives a tuple, a tuple of those.
    """
    step = checked_tolerance(eps).eps
    with checking(device, session) as own:
        subject = subject_of(fn, as_inputs(inputs), wrt, own, session)
        return _by_input(subject, numerical_jacobian(subject.problem, step))


def get_analytical_jacobian(
    fn: Callable[..., Nested],
    inputs: Nested,
    *,
    wrt: Sequence[int] | None = None,
    device: str = "cpu",
    session: Session | None = None,
) -> tuple[Nested, ...]:
    """The Jacobians of `fn(*inputs)` by the gradient rules.

    Parameters
    ----------
    fn, inputs, wrt, device, session
        As for `gradcheck`.

    Returns
    -------
    tuple
        In the form that `get_numerical_jacobian` gives.
    """
    with checking(device, session) as own:
        subject = subject_of(fn, as_inputs(inputs), wrt, own, session)
        return _by_input(subject, reverse_jacobian(subject.problem))


def get_numerical_jacobian_wrt_specific_input(
    fn: Callable[..., Nested],
    input_idx: int,
    inputs: Nested,
    outputs: object,
    eps: float,
    input: ArrayLike | None = None,
    *,
    device: str = "cpu",
    session: Session | None = None,
) -> tuple[Array, ...]:
    """The Jacobians of `fn(*inputs)` in one input, by central differences.

    Parameters
    ----------
    fn, inputs, eps, device, session
        As for `gradcheck`.
    input_idx
        That input's position.
    outputs
        Without effect, since `fn` gives their sizes.
    input
        A value to use in place of `inputs[input_idx]`.

    Returns
    -------
    tuple
        For each output, an array of shape (input size, output size).
    """
    arguments = as_inputs(inputs)
    if input is not None and input_idx in range(-len(arguments), len(arguments)):
        arguments[input_idx] = input
    (found,) = get_numerical_jacobian(
        fn, tuple(arguments), eps, wrt=[input_idx], device=device, session=session
    )
    return found if isinstance(found, tuple) else (found,)


def _by_input(subject: Subject, jacobian: Array) -> tuple[Any, ...]:
    problem = subject.problem
    blocks = [
        tuple(_block(problem, jacobian, x, y) for y in range(len(problem.ys)))
        for x in range(len(problem.xs))
    ]
    return tuple(row[0] if subject.is_single else row for row in blocks)


def _block(problem: Problem, jacobian: Array, x: int, y: int) -> Array:
    block = jacobian[problem.inputs.span(x), problem.outputs.span(y)]
    is_complex_output = problem.ys[y].dtype.kind == "c"
    if problem.xs[x].dtype.kind == "c":
        return (block[::2] + 1j * block[1::2])[:, :: 1 + is_complex_output]
    return block[:, ::2] + 1j * block[:, 1::2] if is_complex_output else block.copy()
