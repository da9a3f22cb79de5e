"""What users pass to a session, checked and converted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from tensorplay.compiler.frontend.program import at_node
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    TensorPlayError,
    locate,
)
from tensorplay.graph.node import VARIABLE
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor

# From a tensor or its name to the tensor, if the session can run it.
Lookup = Callable[[Any], Tensor]


class HasVariables(Protocol):
    """A module, as `save` and `restore` see it."""

    def variables(self) -> Iterable[Tensor]: ...


# A choice of variables for a checkpoint. A dict's keys are their names in the file.
Stored: TypeAlias = Tensor | Iterable[Tensor | str] | Mapping[str, Tensor | str] | HasVariables


def value_for(tensor: Tensor, value: Any) -> Array:
    """A feed or an assigned value as an array of the tensor's type."""
    if type(value) is np.ndarray and value.dtype == tensor._spec.dtype:
        return value
    try:
        return as_array(value, tensor.dtype)
    except TensorPlayError as error:
        locate(error, f"the value for {tensor.name!r}, a {tensor.spec}", tensor.node.source)
        raise


def checked_mapping(values: Any) -> Mapping[Any, Any]:
    """An argument that is a dict, or None for an empty one."""
    if values is None:
        return {}
    if not isinstance(values, dict | Mapping):
        raise ArgumentTypeError(
            f"expected a dict from tensors to values, not a {type(values).__name__}"
        )
    return values


def bounded(value: Any, what: str, lowest: int, highest: int) -> int | None:
    """An argument that is an integer within the bounds, or None."""
    if value is None:
        return None
    if not lowest <= as_integer(value, what) <= highest:
        raise ArgumentError(f"{what} must be from {lowest} to {highest}, not {value}")
    return int(value)


def assigned_values(values: Any, lookup: Lookup) -> dict[Tensor, Array]:
    """The argument of `assign`, as an array that fits each variable."""
    arrays: dict[Tensor, Array] = {}
    for key, value in checked_mapping(values).items():
        variable = lookup(key)
        if variable.node.op != VARIABLE or variable in arrays:
            raise ArgumentError(f"{variable!r} is not a variable, or is given twice")
        arrays[variable] = array = value_for(variable, value)
        if array.shape != variable.shape:
            error = ShapeError(f"{variable!r} cannot take a value of shape {array.shape}")
            raise at_node(error, variable.node)
    return arrays


def stored_variables(variables: Any, lookup: Lookup) -> dict[str, Tensor]:
    """The argument of `save` or `restore`, by the names that the variables have in the file."""
    if _is_module(variables):
        variables = variables.variables()
    if isinstance(variables, Mapping):
        found = {name: lookup(key) for name, key in variables.items()}
    else:
        is_single = isinstance(variables, Tensor | str) or not isinstance(variables, Iterable)
        found = {x.name: x for x in map(lookup, [variables] if is_single else variables)}
    for name, x in found.items():
        if x.node.op != VARIABLE:
            raise ArgumentError(f"only a variable can be restored or saved, not {x!r}")
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a dict's keys must be the names in the file, not {name!r}")
    return found


def transposed_variables(layout: object, given: object, chosen: Iterable[Tensor]) -> set[Tensor]:
    """Those of the `chosen` that a file of this layout has transposed. `given` chose them."""
    if layout is None:
        return set()
    if not (isinstance(layout, str) and layout == "torch"):
        raise ArgumentError(f"layout must be None or 'torch', not {layout!r}")
    marks = {x: getattr(x, "_is_kernel", None) for x in chosen if x.ndim > 1}
    if set(marks.values()) == {None} and not _is_module(given):
        raise ArgumentError(
            "layout='torch' goes by the kind of layer, and no module holds these weights; "
            "build the model from tp.nn's layers, or leave out the layout and transpose with .T"
        )
    return {x for x, is_kernel in marks.items() if is_kernel}


def _is_module(value: object) -> bool:
    return callable(getattr(value, "variables", None))
