"""Saying what is wrong with the arguments of an op, in the terms of the call that gave them."""

import inspect
from collections.abc import Callable, Collection, Iterable
from inspect import Parameter, Signature

import numpy as np

from tensorplay.graph.errors import ArgumentTypeError, TensorPlayError
from tensorplay.registry.op import BUILT_IN, Kind, Op


def check_arguments(op: Op, count: int, keywords: Collection[str]) -> None:
    """Raise unless each of the op's functions takes `count` inputs and these attributes."""
    problems = [_misfit(signature, count, keywords) for signature in _signatures(op)]
    if any(problems):
        # Of several, the longest is the one that can name the attributes.
        raise ArgumentTypeError(f"{op.name}() {max(filter(None, problems), key=len)}") from None


def advise_keywords(error: TensorPlayError, op: Op, positions: Iterable[int]) -> None:
    """Add to `error` that the inputs at `positions` of a user's op may be meant as attributes."""
    if op.provider == BUILT_IN:
        return
    signature = _signature_of(op.expand or op.compute, op)
    names = [parameter.name for parameter in _positional(signature)] if signature else []
    # The first argument is an input in any case.
    suspects = [position for position in positions if position > 0]
    if suspects:
        keywords = ", ".join(f"{names[i] if i < len(names) else 'key'}=..." for i in suspects)
        error.args = (
            f"{error.args[0]}; {op.name}() takes each positional argument as an input tensor, "
            f"so pass an attribute by keyword: {keywords}",
        )


def _signatures(op: Op) -> list[Signature]:
    """Those of the functions that a node's inputs and attributes are passed to."""
    # The library's ops on state and on bodies do not pass all their inputs to `compute`.
    computes = op.provider != BUILT_IN or op.kind is Kind.ELEMENTWISE
    functions = (op.expand or (op.compute if computes else None), op.infer)
    found = [each for function in functions if (each := _signature_of(function, op)) is not None]
    if op.provider == BUILT_IN and op.samples is not None and not any(map(_positional, found)):
        # They all take `*inputs`, so only the samples tell how many.
        counts = {len(case.inputs) for case in op.samples(lambda *shape, **_: np.ones(shape))}
        if len(counts) == 1:
            found.append(_taking(counts.pop(), any_keyword=True))
    return found


def _signature_of(function: Callable[..., object] | None, op: Op) -> Signature | None:
    if isinstance(function, np.ufunc):
        return _taking(function.nin, any_keyword=op.provider != BUILT_IN)
    if function is None or inspect.isbuiltin(function):  # A native one may misstate its own.
        return None
    # One that is declared is for help(), and need not be what a call takes.
    if any(hasattr(each, "__signature__") for each in (function, getattr(function, "func", None))):
        return None
    try:
        # A decorator may take other arguments than what it wraps. NumPy's takes the same.
        return inspect.signature(function, follow_wrapped=isinstance(function, type(np.sum)))
    except (TypeError, ValueError):  # Not every callable has a signature.
        return None


def _taking(count: int, any_keyword: bool) -> Signature:
    inputs = [Parameter(f"x{i + 1}", Parameter.POSITIONAL_ONLY) for i in range(count)]
    return Signature(inputs + [Parameter("attrs", Parameter.VAR_KEYWORD)] * any_keyword)


def _positional(signature: Signature) -> list[Parameter]:
    return [p for p in signature.parameters.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def _misfit(signature: Signature, count: int, keywords: Collection[str]) -> str | None:
    parameters, positional = signature.parameters.values(), _positional(signature)
    kinds = {parameter.kind for parameter in parameters}
    by_keyword = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    unknown = [key for key in keywords if key not in {p.name for p in by_keyword}]
    if unknown and Parameter.VAR_KEYWORD not in kinds:
        return f"got an unexpected keyword argument {unknown[0]!r}"
    if count > len(positional) and Parameter.VAR_POSITIONAL not in kinds:
        attributes = ", ".join(f"{p.name}=..." for p in parameters if p.kind is p.KEYWORD_ONLY)
        advice = f"; pass an attribute by keyword: {attributes}" if attributes else ""
        return f"takes {_inputs(len(positional))}, not {count}{advice}"
    required = sum(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in positional)
    if count < required:
        return f"takes {_inputs(required)}, not {count}"
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        return f"cannot be called so: {error}"
    return None


def _inputs(count: int) -> str:
    return "1 input" if count == 1 else f"{count} inputs"
