"""What `help()` shows of everything public: a real signature, and a docstring that fits it.

- Every parameter and result is annotated, and not with `Any`. A module that uses `ArrayLike` needs
  `from __future__ import annotations`, or `help()` shows the alias's whole definition.
- A Parameters section names exactly the parameters, as `x`, `x, y`, `*xs` or `x : type`. A class
  has its constructor's in its own docstring, and a dataclass may call them Attributes.
- There is a Returns section, unless the result is None or there never is one.
- A property needs only a summary and its type.
"""

import inspect
import re
import sys
from inspect import Parameter

import pytest
from public_api import PUBLIC

import tensorplay as tp
from tensorplay.nn import Module
from tensorplay.registry.descriptions import Binary, Unary
from tensorplay.registry.lookup import built_by

# They hand keywords on to a function of the user's, or take any as their standard demands.
TAKE_ANY_KEYWORD = {"tp.apply_along_axis", "tp.fromfunction", "tp.piecewise", "tp.registry.sample"}
TAKE_ANY_KEYWORD |= {"tp.autograd.Function.apply", "tp.autograd.Function.forward"}
TAKE_ANY_KEYWORD |= {p for p, x in PUBLIC.items() if x in (Module.__call__, Module.forward)}
TAKE_ANY_KEYWORD |= {"tp.utils.checkpoint.checkpoint"}
TAKE_ANY_KEYWORD |= {path for path in PUBLIC if path.startswith("tp.onnx.backend.")}
# Users get these from functions, and never call their classes.
NEVER_CALLED = (tp.Node, tp.Tensor, tp.sparse.SparseTensor)
NEVER_CALLED += (tp.autograd.function.FunctionCtx, tp.onnx.Operation)

_STARS = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def function_of(value):
    return value.fget if isinstance(value, property) else value


def is_checked(value):
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return is_code and value.__module__.startswith("tensorplay")


PATHS = [path for path, value in PUBLIC.items() if is_checked(function_of(value))]


def signature_of(value):
    """Without `self`, and with no parameters for a class that users do not call."""
    if inspect.isclass(value) and (value in NEVER_CALLED or issubclass(value, Exception)):
        return inspect.Signature()
    found = inspect.signature(function_of(value))
    own = [p for p in found.parameters.values() if p.name not in ("self", "cls")]
    return found.replace(parameters=own)


def sections_of(docstring):
    """The text before the first heading, under "", and that under each heading."""
    first, *rest = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.MULTILINE)
    return {"": first} | dict(zip(rest[::2], rest[1::2], strict=True))


def names_in(section):
    entries = re.findall(r"^(\S.*?)(?: : .*)?\n    +\S", section, flags=re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("path", PATHS)
def test_the_signature_is_real(path):
    value = PUBLIC[path]
    signature = signature_of(value)
    parameters = signature.parameters.values()
    assert [p.name for p in parameters if p.annotation is p.empty] == []
    assert inspect.isclass(value) or signature.return_annotation is not signature.empty
    assert not re.search(r"\bAny\b|NestedSequence|SupportsIndex", str(signature))
    assert path in TAKE_ANY_KEYWORD or all(p.kind is not p.VAR_KEYWORD for p in parameters)


@pytest.mark.parametrize("path", PATHS)
def test_the_docstring_fits_the_signature(path):
    value = PUBLIC[path]
    signature, sections = signature_of(value), sections_of(inspect.getdoc(value) or "")
    assert sections[""].strip(), "there is no summary"
    names = [_STARS.get(p.kind, "") + p.name for p in signature.parameters.values()]
    listed = sections.get("Parameters", sections.get("Attributes", "") if names else "")
    assert sorted(names_in(listed)) == sorted(names)
    has_result = signature.return_annotation not in (None, "None", "NoReturn")
    if has_result and inspect.isroutine(value):
        assert sections.get("Returns", "").strip(), "there is no Returns section"


def test_a_checker_sees_the_signature_that_an_ops_builder_has():
    """Builders are made at run time, so a checker knows them only by their annotations."""
    modules = [m for name, m in sys.modules.items() if name.startswith("tensorplay.registry.ops.")]
    declared = {
        getattr(module, name): kind
        for module in modules
        for name, kind in inspect.get_annotations(module).items()
        if kind in (Unary, Binary)
    }
    for builder, kind in declared.items():
        assert inspect.signature(builder) == signature_of(kind.__call__), builder.__name__
    public = [value for value in PUBLIC.values() if built_by(value)]
    assert public and [each.__name__ for each in public if each not in declared] == []


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("add", ["a, b\n    Real or complex numbers, which broadcast", "their common type"]),
        ("divide", ["floating-point type, for integers too"]),
        ("bitwise_and", ["Integers or booleans", "nothing to a gradient"]),
        ("less", ["the type bool", "nothing to a gradient"]),
        ("floor", ["x\n    Real numbers.", "nothing to a gradient: piecewise constant"]),
        ("maximum", ["no derivative: ties share the gradient equally"]),
        ("sqrt", ["no derivative: on a branch cut", "dL/dRe + i dL/dIm"]),
    ],
)
def test_an_ops_docstring_follows_from_its_declaration(name, phrases):
    assert [each for each in phrases if each not in getattr(tp, name).__doc__] == []


def test_a_tensors_method_is_the_function_of_that_name():
    x = tp.ones(2)
    assert x.sum.__func__ is tp.sum and x.flatten.__func__ is tp.ravel
    assert list(inspect.signature(x.argmax).parameters) == ["axis", "keepdims"]
