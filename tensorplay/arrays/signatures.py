"""Turning a call that is written for a function of NumPy's into a call of ours."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import TypeAlias

import numpy as np

from tensorplay.graph.errors import ArgumentTypeError

Call: TypeAlias = tuple[Sequence[object], Mapping[str, object]]

# NumPy's default for an argument for which None has a meaning.
_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default

# Before NumPy 2.4 its native functions have no signature to read.
_NATIVE: dict[str, Callable[..., None]] = {
    "arange": lambda start, stop=None, step=1, dtype=None, *, device=None, like=None: None,
    "array": lambda object, dtype=None, *, copy=True, order="K", subok=False, ndmin=0, ndmax=0: (
        None
    ),
    "asarray": lambda a, dtype=None, order=None, *, device=None, copy=None, like=None: None,
    "bincount": lambda x, /, weights=None, minlength=0: None,
    "can_cast": lambda from_, to, casting="safe": None,
    "concatenate": lambda arrays, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    "dot": lambda a, b, out=None: None,
    "empty": lambda shape, dtype=None, order="C", *, device=None, like=None: None,
    "empty_like": lambda prototype, dtype=None, order="K", subok=True, shape=None: None,
    "from_dlpack": lambda x, /: None,
    "inner": lambda a, b, /: None,
    "lexsort": lambda keys, axis=-1: None,
    "packbits": lambda a, /, axis=None, bitorder="big": None,
    "ravel_multi_index": lambda multi_index, dims, mode="raise", order="C": None,
    "result_type": lambda *arrays_and_dtypes: None,
    "unpackbits": lambda a, /, axis=None, count=None, bitorder="big": None,
    "unravel_index": lambda indices, shape, order="C": None,
    "vdot": lambda a, b, /: None,
    "where": lambda condition, x=None, y=None, /: None,
    "zeros": lambda shape, dtype=None, order="C", *, device=None, like=None: None,
    # The method's, which takes more than the function.
    "astype": lambda x, dtype, order="K", casting="unsafe", subok=True, copy=True: None,
}
_UFUNC_OPTIONS = inspect.signature(
    lambda out=None, where=True, casting="same_kind", order="K", dtype=None, subok=True: None
).parameters

_OUR_NAMES = {"a_min": "min", "a_max": "max", "newshape": "shape"}
# Values that change how NumPy stores or computes a result, and not what the result is.
_WITHOUT_EFFECT: dict[str, tuple[object, ...]] = {
    "assume_unique": (False, True),
    "casting": ("unsafe",),
    "copy": (False, True, None),
    "keepdims": (False,),
    "kind": ("heapsort", "introselect", "mergesort", "quicksort", "sort", "stable", "table"),
    "order": ("A", "C", "F", "K"),
    "overwrite_input": (False, True),
    "sorted": (False, True),
    "subok": (False, True),
    "where": (True,),
}


@cache
def numpy_signature(function: Callable[..., object]) -> Signature:
    """The parameters of a function of NumPy's, with a ufunc's options spelled out."""
    if isinstance(function, np.ufunc):
        known = [Parameter("operands", Parameter.VAR_POSITIONAL)]
        if function.signature is not None:
            known.append(Parameter("keepdims", Parameter.KEYWORD_ONLY, default=False))
    else:
        native = _NATIVE.get(function.__name__, function)
        known = list(inspect.signature(native).parameters.values())
        if function not in (np.clip, np.einsum):
            return Signature(known)
        known.pop()  # Their `**kwargs` are a ufunc's options.
    names = {parameter.name for parameter in known}
    further = [each for each in _UFUNC_OPTIONS.values() if each.name not in names]
    return Signature([*known, *(each.replace(kind=Parameter.KEYWORD_ONLY) for each in further)])


def translated(
    theirs: Callable[..., object], ours: Callable[..., object], name: str, call: Call
) -> Call:
    """The arguments for `ours` that mean what `call` means to `theirs`. Errors speak of `name`.

    An argument that `ours` lacks is dropped only where that cannot change the result.
    """
    source, target = numpy_signature(theirs), _our_signature(ours)
    operands, named = _by_name(source, name, call)
    if theirs is np.arange and "start" not in named and "stop" in named:
        named["start"] = 0
    values: dict[str, object] = {}
    for key, value in named.items():
        if _is_left_out(source.parameters.get(key), value):
            continue
        ours_name = _counterpart(key, source, target)
        if ours_name is None:
            _check_droppable(key, value, source, name)
        elif ours_name in values:
            raise ArgumentTypeError(f"{name}() got multiple values for argument {ours_name!r}")
        else:
            values[ours_name] = value
    for parameter in target.parameters.values():
        if parameter.kind is not Parameter.POSITIONAL_ONLY or parameter.name not in values:
            break
        operands.append(values.pop(parameter.name))
    try:
        target.bind(*operands, **values)
    except TypeError as error:
        raise ArgumentTypeError(f"{name}() cannot be called so: {error}") from None
    return operands, values


_our_signature = cache(inspect.signature)


def _positional(signature: Signature) -> list[Parameter]:
    return [p for p in signature.parameters.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def _by_name(source: Signature, name: str, call: Call) -> tuple[list[object], dict[str, object]]:
    """The arguments that `*args` takes, and all the others under NumPy's names."""
    arguments, options = call
    if any(p.kind is Parameter.VAR_POSITIONAL for p in source.parameters.values()):
        return list(arguments), dict(options)
    names = [parameter.name for parameter in _positional(source)]
    if len(arguments) > len(names):
        raise ArgumentTypeError(
            f"{name}() takes at most {len(names)} positional arguments, not {len(arguments)}"
        )
    named = dict(zip(names, arguments, strict=False))
    if repeated := sorted(named.keys() & options.keys()):
        raise ArgumentTypeError(f"{name}() got multiple values for argument {repeated[0]!r}")
    return [], {**named, **options}


def _is_left_out(parameter: Parameter | None, value: object) -> bool:
    """Whether `value` only says that the argument is not given."""
    if parameter is None:
        return False
    return value is _NOT_GIVEN or (value is None and parameter.default is None)


def _counterpart(key: str, source: Signature, target: Signature) -> str | None:
    """Our name for an argument: by its place if it is an operand, and otherwise by its name."""
    if key not in source.parameters:
        own = target.parameters.get(key)
        is_keyword = own and own.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in target.parameters.values())
        return key if is_keyword or takes_any else None
    for theirs, ours in zip(_positional(source), _positional(target), strict=False):
        is_operand = ours.kind is Parameter.POSITIONAL_ONLY or ours.default is Parameter.empty
        if theirs.name == key and is_operand:
            return ours.name
    key = _OUR_NAMES.get(key, key)
    return key if key in target.parameters else None


def _check_droppable(key: str, value: object, source: Signature, name: str) -> None:
    if key in source.parameters:
        harmless = (source.parameters[key].default, *_WITHOUT_EFFECT.get(key, ()))
        # Types first, since a tensor or an array answers `==` with another of its kind.
        if any(type(value) is type(each) and value == each for each in harmless):
            return
    elif all(p.kind is not Parameter.VAR_KEYWORD for p in source.parameters.values()):
        raise ArgumentTypeError(f"{name}() got an unexpected keyword argument {key!r}")
    shown = repr(value) if isinstance(value, str | int | float) else "..."
    raise ArgumentTypeError(f"{name}() does not support NumPy's {key}={shown} for tensors")
