"""The table of what the compiler knows of each op, against the registry."""

import re

import pytest
from support import BUILT_IN_OPS, ROOT

import tensorplay as tp
from tensorplay.compiler.codegen.library.table import LIBRARY
from tensorplay.compiler.traits import COMPOSITES_WITH_KERNELS, TRAITS, Lowering, Pattern
from tensorplay.registry.op import Kind

PRIMITIVES = {op.name: op for op in BUILT_IN_OPS if op.primitive}
SOURCE = "".join(
    path.read_text()
    for path in (ROOT / "tensorplay/compiler").rglob("*.py")
    if path.name not in ("traits.py", "verifier.py", "printer.py")
)


def test_every_primitive_has_a_row():
    assert PRIMITIVES.keys() - TRAITS.keys() == set()


def test_no_row_is_stale():
    """A row is for a primitive, or for an op that the compiler makes itself."""
    registered = {op.name for op in BUILT_IN_OPS}
    for name, traits in TRAITS.items():
        if name in registered:
            assert name in PRIMITIVES, name
        else:
            assert traits.lowering is None and re.search(f'"{name}"', SOURCE), name


def test_elementwise_rows_agree_with_the_registry():
    for name, traits in TRAITS.items():
        if traits.pattern is Pattern.ELEMENTWISE and traits.lowering is Lowering.DIRECT:
            assert PRIMITIVES[name].kind is Kind.ELEMENTWISE, name


@pytest.mark.parametrize("shape", [(3,), (None,)])
def test_a_primitive_without_a_row_is_an_error(shape, monkeypatch):
    monkeypatch.delitem(TRAITS, "sinh")
    x = tp.placeholder("float64", shape)
    with pytest.raises(tp.TensorPlayError, match="does not know the primitive 'sinh'.*traits.py"):
        tp.Session().run(tp.sinh(x), {x: [1, 2, 3]})


def test_the_composites_that_stay_whole_are_those_in_the_library():
    composites = {op.name for op in BUILT_IN_OPS if op.is_composite}
    assert composites & LIBRARY.keys() == COMPOSITES_WITH_KERNELS
