"""What a user's `compute`, `expand` and `infer` declare: the op's parameters, and their defaults.

A node's attributes include those defaults. The functions need not list the same parameters, so each
is shielded from a default that it does not take, and keeps the very object that is its own default.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from inspect import Parameter, Signature
from itertools import islice
from typing import TypeVar

import numpy as np

from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.registry.attributes import frozen
from tensorplay.registry.op import Default
from tensorplay.registry.parameters import by_keyword, has_kind, positional

Result = TypeVar("Result")

ANY_CALL = Signature(
    [Parameter("inputs", Parameter.VAR_POSITIONAL), Parameter("attrs", Parameter.VAR_KEYWORD)]
)
_NOT_PLAIN = object()
# A larger default is data that the function carries, which should not be copied into every file.
_MOST_VALUES = 1024
# Not their subclasses: a file would give back an enum's member as a mere number.
_SCALARS = (type(None), bool, int, float, complex, str, bytes)


def signature_of(function: Callable[..., object]) -> Signature:
    """The calls that a function certainly needs to fit: any, if it does not reliably say."""
    if isinstance(function, np.ufunc):
        inputs = [Parameter(f"x{i + 1}", Parameter.POSITIONAL_ONLY) for i in range(function.nin)]
        return Signature([*inputs, ANY_CALL.parameters["attrs"]])
    # A native function may misstate its signature, and one that is assigned is only for help().
    owners = (function, getattr(function, "func", None))
    if inspect.isbuiltin(function) or any(hasattr(each, "__signature__") for each in owners):
        return ANY_CALL
    try:
        # A decorator may take other arguments than what it wraps. NumPy's takes the same.
        return inspect.signature(function, follow_wrapped=isinstance(function, type(np.sum)))
    except (TypeError, ValueError):  # Not every callable has a signature.
        return ANY_CALL


def stated_signature(function: Callable[..., object]) -> Signature:
    """`signature_of`, looking through decorators that pass on whatever they are given."""
    found = signature_of(function)
    passes_on = has_kind(found, Parameter.VAR_KEYWORD) and not by_keyword(found)
    wrapped = getattr(function, "__wrapped__", None)
    return stated_signature(wrapped) if passes_on and callable(wrapped) else found


def defaults_of(
    meanings: Sequence[Callable[..., object]], infer: Callable[..., object] | None
) -> dict[str, Default]:
    """The defaults that are plain data, and that the functions agree on.

    One of the `meanings` that takes an attribute as `**attrs` has a default that cannot be seen.
    """
    signatures = [stated_signature(f) for f in (*meanings, infer) if f is not None]
    open_ended = [s for s in signatures[: len(meanings)] if has_kind(s, Parameter.VAR_KEYWORD)]
    defaults = {}
    for key in dict.fromkeys(key for s in signatures for key in by_keyword(s) if key != "name"):
        stated = [by_keyword(s)[key].default for s in signatures if key in by_keyword(s)]
        values = [_plain(value) for value in stated if value is not Parameter.empty]
        is_hidden = any(key not in by_keyword(s) for s in open_ended)
        if len(set(map(fingerprint, values))) == 1 and not (values[0] is _NOT_PLAIN or is_hidden):
            places = [i for s in signatures for i, p in enumerate(positional(s)) if p.name == key]
            defaults[key] = Default(values[0], min(places, default=None))
    return defaults


def shielded(
    function: Callable[..., Result], defaults: Mapping[str, Default]
) -> Callable[..., Result]:
    """One of an op's own functions, made to act on a node's attributes as on those of the call."""
    named = by_keyword(stated_signature(function))
    # A list is a tuple among the attributes, for example, and an array is a read-only copy.
    own = [key for key in defaults if key in named and named[key].default is not Parameter.empty]
    return _omitting(function, defaults, [*own, *_not_taken(function, defaults)])


def tolerant(
    function: Callable[..., Result], defaults: Mapping[str, Default]
) -> Callable[..., Result]:
    """`function`, made to pass over the defaults that it has no parameter for."""
    return _omitting(function, defaults, _not_taken(function, defaults))


def _not_taken(function: Callable[..., object], keys: Collection[str]) -> list[str]:
    """The keywords that a function would refuse."""
    signature = stated_signature(function)
    takes_any = has_kind(signature, Parameter.VAR_KEYWORD)
    return [key for key in keys if not (takes_any or key in by_keyword(signature))]


def _omitting(
    function: Callable[..., Result], defaults: Mapping[str, Default], keys: Collection[str]
) -> Callable[..., Result]:
    if not keys:
        return function

    @functools.wraps(function, updated=())
    def call(*inputs: object, **attrs: object) -> Result:
        kept = {k: v for k, v in attrs.items() if not (k in keys and defaults[k].matches(v))}
        return function(*inputs, **kept)

    return call


def _plain(value: object) -> object:
    try:
        leaves = list(islice(_leaves(value), _MOST_VALUES + 1))
        are_plain = all(type(x) in _SCALARS or isinstance(x, np.generic | np.dtype) for x in leaves)
        return frozen(value) if are_plain and len(leaves) <= _MOST_VALUES else _NOT_PLAIN
    except (TensorPlayError, RecursionError):
        return _NOT_PLAIN


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, np.ndarray):
        yield from value.flat
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value
