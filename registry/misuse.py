"""Saying what is wrong with the arguments of an op, in the terms of the call that gave them."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from inspect import Parameter, Signature

from tensorplay.graph.errors import ArgumentTypeError, TensorPlayError
from tensorplay.graph.source import user_source
from tensorplay.registry.op import BUILT_IN, Op
from tensorplay.registry.parameters import by_keyword, has_kind, positional

# The first release let these ops be called as SciPy's ufuncs are, and ignored all but the operand.
IGNORE_UFUNC_OPTIONS = frozenset({"erf", "erfc", "gammaln"})
_UFUNC_OPTIONS = frozenset({"casting", "dtype", "order", "out", "signature", "subok", "where"})


def without_ufunc_options(
    op: Op, operands: tuple[object, ...], attrs: Mapping[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The arguments without a ufunc's options, of which it warns. A second operand is its `out`."""
    ignored = [f"{key}=" for key in attrs if key in _UFUNC_OPTIONS]
    if len(operands) == 2:
        operands, ignored = operands[:1], ["its second argument", *ignored]
    if ignored:
        message = f"{op.name}() ignores {' and '.join(ignored)}; pass only the operand"
        warnings.warn_explicit(message, UserWarning, *user_source())
    return operands, {key: value for key, value in attrs.items() if key not in _UFUNC_OPTIONS}


def check_arguments(op: Op, count: int, keywords: Collection[str]) -> None:
    """Raise unless the op takes `count` inputs and these attributes."""
    defaults = op.defaults_for(count).keys()
    problems = [
        _misfit(signature, count, keywords, defaults) for signature in op.required_signatures
    ]
    if any(problems):
        # Of several, the longest is the one that can name the attributes.
        problem = max(filter(None, problems), key=len)
        raise ArgumentTypeError(f"{op.bare_name}() {problem}") from None


def advise_keywords(error: TensorPlayError, op: Op, positions: Iterable[int]) -> None:
    """Add to `error` that the inputs at `positions` of a user's op may be meant as attributes."""
    if op.provider == BUILT_IN:
        return
    names = [parameter.name for parameter in positional(op.signature)]
    # The first argument is an input in any case.
    suspects = [position for position in positions if position > 0]
    if suspects:
        keywords = ", ".join(f"{names[i] if i < len(names) else 'key'}=..." for i in suspects)
        error.args = (
            f"{error.args[0]}; {op.bare_name}() takes each positional argument as an input tensor, "
            f"so pass an attribute by keyword: {keywords}",
        )


def _misfit(
    signature: Signature, count: int, keywords: Collection[str], defaults: Collection[str]
) -> str | None:
    inputs, named = positional(signature), by_keyword(signature)
    is_variadic = has_kind(signature, Parameter.VAR_POSITIONAL)
    unknown = [key for key in keywords if key not in named]
    if unknown and not has_kind(signature, Parameter.VAR_KEYWORD):
        return f"got an unexpected keyword argument {unknown[0]!r}"
    if count > len(inputs) and not is_variadic:
        attributes = ", ".join(f"{key}=..." for key, p in named.items() if p.kind is p.KEYWORD_ONLY)
        advice = f"; pass an attribute by keyword: {attributes}" if attributes else ""
        return f"takes {_inputs(len(inputs))}, not {count}{advice}"
    required = sum(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in inputs)
    if count < required:
        return f"takes {'at least ' * is_variadic}{_inputs(required)}, not {count}"
    try:
        signature.bind(*range(count), **dict.fromkeys(named.keys() & {*keywords, *defaults}))
    except TypeError as error:
        return f"cannot be called so: {error}"
    return None


def _inputs(count: int) -> str:
    return "1 input" if count == 1 else f"{count} inputs"
