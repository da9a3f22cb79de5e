"""Sparse Jacobians and Hessians: find the pattern, colour it, and sweep once for each colour."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from tensorplay.arrays.sparse import Pattern, SparseTensor
from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.jacobians import jacobian_column, jacobian_row, slope_of, warn_if_unrelated
from tensorplay.graph.dtypes import INT64, Array, DType, is_inexact, widened
from tensorplay.graph.errors import ForwardModeError, GradientNotRegisteredError, ShapeError
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.table import has_built_in_rule
from tensorplay.sparse.colouring import Sweeps, jacobian_sweeps, symmetric_sweeps
from tensorplay.sparse.facts import merged_shape
from tensorplay.sparse.folding import folded, unfused
from tensorplay.sparse.structure import Structure, structure_of


@differentiates
def jacobian(y: Tensor, x: Tensor) -> SparseTensor:
    """The derivatives of y in x that the graph's structure allows not to be 0.

    The pattern holds for every feed. It is full across an op whose structure is unknown.

    Parameters
    ----------
    y, x
        Tensors of known shapes. Their elements are numbered in C order.

    Returns
    -------
    SparseTensor
        Of shape `(y.size, x.size)`. Its values take a few sweeps, and are differentiable. They are
        those of `tp.jacobian`, so for a complex x, a row is the gradient of a real part.

    Examples
    --------
    >>> x = tp.Variable([1.0, 2.0, 3.0])
    >>> tp.Session().run(tp.sparse.jacobian(x[1:] * x[:-1], x)).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    warn_if_unrelated(y, x)
    return _evaluated(y, x, _structure(y, x), jacobian_sweeps)


@differentiates
def hessian(y: Tensor, x: Tensor) -> SparseTensor:
    """The second derivatives of the sum of y that the graph's structure allows not to be 0.

    Parameters
    ----------
    y, x
        Real tensors. x must have a known shape.

    Returns
    -------
    SparseTensor
        Of shape `(x.size, x.size)`, with both triangles. Its values are those of `tp.hessian`, and
        are differentiable. Its pattern is found as for `jacobian`.
    """
    slope = slope_of(y, x)
    pattern, selectors = structure = _structure(slope, x)
    if not _has_true_gradient(y, x):
        return _evaluated(slope, x, structure, jacobian_sweeps)
    symmetric = Structure((pattern + pattern.T).sorted_indices(), selectors)
    return _evaluated(slope, x, symmetric, symmetric_sweeps)


def _structure(y: Tensor, x: Tensor) -> Structure:
    for tensor in (x, y):
        if not is_known(tensor.shape):
            raise ShapeError(
                f"a pattern is fixed when it is built, and needs known sizes, not {tensor.shape}; "
                "declare them in the placeholders, or reshape to them"
            )
    return structure_of(y, x)


def _has_true_gradient(y: Tensor, x: Tensor) -> bool:
    """A stopped gradient or a user's rule may be the gradient of no function, so not symmetric."""
    return all(
        has_built_in_rule(node.op)
        and node.op not in ("stop_gradient", ops.CUSTOM_GRADIENT)
        and not node.no_grad
        for node in with_bodies(ancestors([y], since=x.node.serial + 1))
    )


def _evaluated(
    y: Tensor, x: Tensor, structure: Structure, choose: Callable[[csr_array, bool], list[Sweeps]]
) -> SparseTensor:
    """`choose(pattern, may_go_forward)` gives the sweeps. Some rules give no forward mode."""
    pattern, selectors = structure
    if not pattern.nnz:
        values = ops.filled((0,), 0, _result_type(y, x))
    else:
        try:
            values = _values(y, x, choose(pattern, True), selectors)
        except (ForwardModeError, GradientNotRegisteredError):
            values = _values(y, x, choose(pattern, False), selectors)
    return SparseTensor._of(Pattern.of(pattern), values)


def _result_type(y: Tensor, x: Tensor) -> DType:
    """That of the dense Jacobian."""
    if not is_inexact(x.dtype):
        return widened(y.dtype)
    return np.promote_types(widened(x.dtype), "complex64" if y.dtype.kind == "c" else "float32")


def _values(
    y: Tensor, x: Tensor, batches: Sequence[Sweeps], selectors: Mapping[Tensor, Array]
) -> Tensor:
    if y.dtype.kind == "c":  # As in the dense Jacobian.
        of_part = partial(_values, x=x, batches=batches, selectors=selectors)
        real = of_part(ops.real(y))
        return real if x.dtype.kind == "c" else ops.complex(real, of_part(ops.imag(y)))
    stacks = [_swept(y, x, sweeps, selectors) for sweeps in batches]
    places, start = np.empty(sum(len(sweeps.entries) for sweeps in batches), INT64), 0
    for sweeps, stack in zip(batches, stacks, strict=True):
        places[sweeps.entries], start = start + sweeps.places, start + len(stack)
    indices = ops.as_index(as_tensor(places.astype(np.min_scalar_type(start))))
    return ops.gather(ops.concat(*stacks, axis=0) if stacks[1:] else stacks[0], indices)


def _swept(y: Tensor, x: Tensor, sweeps: Sweeps, selectors: Mapping[Tensor, Array]) -> Tensor:
    """The results of all the sweeps, flattened."""
    sweep, seeded = (jacobian_column, x) if sweeps.is_forward else (jacobian_row, y)
    chosen = sweeps.colours == np.arange(sweeps.size)[:, None]
    seeds = chosen.reshape(sweeps.size, *merged_shape(seeded))
    return unfused(folded(vmap(partial(sweep, y, x)), seeds, selectors)).ravel()
