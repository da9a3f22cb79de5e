"""`einsum`, as diagonals, sums and matrix products. opt_einsum chooses their order."""

from __future__ import annotations

import string
from collections.abc import Collection, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from tensorplay.arrays.arguments import broadcast_size
from tensorplay.arrays.diagonals import diagonal
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.attributes import Size

__all__ = ["einsum"]

# What an unknown size counts as when the orders of several products are compared.
GUESSED_SIZE = 128


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: str

    def size(self, label: str) -> Size:
        return ops.size_of(self.tensor, self.labels.index(label))


@builds_nodes
def einsum(
    subscripts: str | ArrayLike,
    *operands: ArrayLike | Sequence[int | EllipsisType],
    optimize: object = True,
) -> Tensor:
    """A sum of products, in Einstein's notation.

    Parameters
    ----------
    subscripts
        A letter for each axis of each operand, and after "->" those of the result, as in
        "ij,jk->ik". A letter that the result lacks is summed over, and "..." stands for axes that
        broadcast. Without "->", the result has the letters that occur once, in alphabetical order.
    *operands
        The factors. In place of `subscripts`, each may be followed by a list of numbers for its
        axes, and a last list gives those of the result.
    optimize
        Without effect, since the order of the products is always optimised.

    Returns
    -------
    Tensor
        Of the operands' common type.

    Examples
    --------
    >>> a = np.array([[1, 2], [3, 4]])
    >>> tp.einsum("ij,ij->i", a, a).eval()
    array([ 5, 25])
    """
    import opt_einsum

    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists([subscripts, *operands])
    tensors = promote_operands(operands)
    inputs, output = _parse(subscripts, tensors)
    terms = [_without_repeats(_Labelled(*pair)) for pair in zip(tensors, inputs, strict=True)]
    sizes = _sizes(terms)
    shapes = [tuple(sizes.get(label, GUESSED_SIZE) for label in term.labels) for term in terms]
    equation = f"{','.join(term.labels for term in terms)}->{output}"
    for step in opt_einsum.contract_path(equation, *shapes, shapes=True)[0]:
        result, *others = [terms.pop(position) for position in sorted(step, reverse=True)][::-1]
        while others:
            other = others.pop(0)
            needed = output + "".join(term.labels for term in (*terms, *others))
            result = _contract(result, other, needed)
        terms.append(result)
    return _arranged(_summed(terms[0], output), output)


def _from_lists(arguments: list[Any]) -> tuple[str, tuple[Any, ...]]:
    """NumPy's other spelling: each operand followed by a list of numbers, and then the output's."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(labels: Any) -> str:
        try:
            return "".join("..." if label is ... else letters[label] for label in labels)
        except (TypeError, IndexError):
            raise ArgumentError(f"expected a list of numbers below 52, not {labels!r}") from None

    output = f"->{spelled(arguments.pop())}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, tuple(arguments[::2])


def _parse(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[str], str]:
    """A letter for every axis of each operand and of the output."""
    from opt_einsum.parser import parse_einsum_input

    if set(subscripts) - set(string.ascii_letters + ".,-> "):
        raise ArgumentError(f"the subscripts {subscripts!r} may label axes with letters only")
    try:
        arguments = (subscripts, *((2,) * tensor.ndim for tensor in tensors))
        written, output, _ = parse_einsum_input(arguments, shapes=True)
    except (ValueError, IndexError) as error:
        raise ArgumentError(f"the subscripts {subscripts!r} do not fit: {error}") from None
    inputs = written.split(",")
    if [len(labels) for labels in inputs] != [tensor.ndim for tensor in tensors]:
        raise ShapeError(f"the subscripts {subscripts!r} do not have a letter for each axis")
    if len(set(output)) < len(output):
        raise ArgumentError(f"the output of {subscripts!r} has a letter twice")
    return inputs, output


def _sizes(terms: Sequence[_Labelled]) -> dict[str, int]:
    """The size of each letter that is known, and that is not 1 and so free to broadcast."""
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape, strict=True):
            if isinstance(size, int) and size != 1 and sizes.setdefault(label, size) != size:
                raise ShapeError(f"the letter {label!r} stands for {sizes[label]} and for {size}")
    return sizes


def _without_repeats(term: _Labelled) -> _Labelled:
    tensor, labels = term
    for label in term.labels:
        while labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            shape = list(ops.shape_of(tensor))
            shape[second] = shape[first]
            tensor = ops.ensure_shape(tensor, shape=shape, what=f"the operand {term.labels!r}")
            tensor = diagonal(tensor, 0, first, second)
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    return _Labelled(tensor, labels)


def _summed(term: _Labelled, needed: Collection[str]) -> _Labelled:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    kept = "".join(label for label in term.labels if label in needed)
    return _Labelled(ops.sum(term.tensor, axis=axes, keepdims=False), kept)


def _arranged(term: _Labelled, labels: Sequence[str]) -> Tensor:
    axes = [term.labels.index(label) for label in labels]
    return term.tensor if axes == sorted(axes) else ops.permute_dims(term.tensor, axes=axes)


def _contract(a: _Labelled, b: _Labelled, needed: str) -> _Labelled:
    """The product of two terms as one batched matrix product, summed over what is not needed."""
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    shared = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depth = {label: broadcast_size(a.size(label), b.size(label)) for label in shared}

    def matrices(term: _Labelled, first: list[str], second: list[str]) -> Tensor:
        sizes = {label: term.size(label) for label in term.labels} | depth
        labels = [*batch, *first, *second]
        whole = ops.broadcast_to(_arranged(term, labels), shape=[sizes[label] for label in labels])
        sides = (ops.product([sizes[label] for label in side]) for side in (first, second))
        return ops.reshape(whole, shape=(*(sizes[label] for label in batch), *sides))

    left, right = matrices(a, rows, shared), matrices(b, shared, columns)
    product = left @ right if shared else left * right
    shape = (*ops.shape_of(product)[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Labelled(ops.reshape(product, shape=shape), "".join([*batch, *rows, *columns]))
