"""How a built-in op declares its operands and attributes.

Its builder's signature, the errors for a call that does not fit, and the checks on a node from a
file all follow from this one declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

import numpy as np

from tensorplay.graph.shapes import MAX_ELEMENTS


@dataclass(frozen=True)
class Attribute:
    """The values that an attribute may have."""

    # Completes "it must be ...".
    description: str
    accepts: Callable[[object], bool]
    # Whether its entries may be sizes that only a run can tell, given by trailing inputs.
    holds_sizes: bool = False
    default: object = Parameter.empty

    def with_default(self, default: object) -> "Attribute":
        """The same, but optional. An attribute that is added to a released op must be."""
        return replace(self, default=default)


def is_count(value: object) -> bool:
    """Whether a value is an int that could be a size or a position."""
    return type(value) is int and 0 <= value <= MAX_ELEMENTS


def _instance_of(kind: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, kind)


def _tuple_of(accepts: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, tuple) and all(map(accepts, value))


FLAG = Attribute("True or False", _instance_of(bool))
COUNT = Attribute("an integer that is not negative", is_count)
COUNTS = Attribute("a tuple of integers that are not negative", _tuple_of(is_count))
FLOAT = Attribute("a float", _instance_of(float))
TEXT = Attribute("text", _instance_of(str))
DTYPE = Attribute("a NumPy dtype", _instance_of(np.dtype))
ARRAY = Attribute("an array", _instance_of(np.ndarray))
FUNCTION = Attribute("a function", callable)
SHAPE = Attribute("a shape", _tuple_of(lambda n: is_count(n) or isinstance(n, str | None)))
SIZES = replace(SHAPE, description="a tuple of sizes", holds_sizes=True)


def declared_signature(operands: str, attrs: Mapping[str, Attribute]) -> Signature:
    """Operands by position, from text such as "x *indices", and then attributes by keyword."""
    inputs = [
        Parameter(name[1:], Parameter.VAR_POSITIONAL)
        if name.startswith("*")
        else Parameter(name, Parameter.POSITIONAL_ONLY)
        for name in operands.split()
    ]
    keywords = [
        Parameter(key, Parameter.KEYWORD_ONLY, default=a.default) for key, a in attrs.items()
    ]
    return Signature(inputs + keywords)


def positional(signature: Signature) -> list[Parameter]:
    """The parameters that each take one positional argument."""
    return [p for p in signature.parameters.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def by_keyword(signature: Signature) -> dict[str, Parameter]:
    """The parameters that each take one keyword argument."""
    kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return {name: p for name, p in signature.parameters.items() if p.kind in kinds}


def has_kind(signature: Signature, kind: object) -> bool:
    """Whether some parameter is of a kind, such as `Parameter.VAR_KEYWORD`."""
    return any(p.kind is kind for p in signature.parameters.values())
