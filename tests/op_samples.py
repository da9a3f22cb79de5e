"""Building each built-in op from its own samples."""

import pytest
from support import BUILT_IN_OPS, Feeds

import tensorplay as tp
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator
from tensorplay.registry.op import NoGradient
from tensorplay.registry.table import registered_gradient

# These have no meaning apart from a session or a body, and have test files of their own.
WITHOUT_SAMPLES = {"placeholder", "parameter", "variable", "assign", "group", "stream_key"}
WITHOUT_SAMPLES |= {"cond", "scan", "while_loop", "loop_capacity", "add_to_grad", "zero_grad"}
WITHOUT_SAMPLES |= {"checkpoint", "custom_gradient", "differentiated_once"}
WITHOUT_SAMPLES |= {"tensorplay.debug_print"}  # Checking samples would print them.
SAMPLED = [op for op in BUILT_IN_OPS if op.name not in WITHOUT_SAMPLES]
DIFFERENTIABLE = [op for op in SAMPLED if not isinstance(registered_gradient(op), NoGradient)]


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def comparable(op, result):
    """The outputs as a list, without the arbitrary phase of eigenvectors and singular vectors."""
    outputs = list(result) if isinstance(result, tuple) else [result]
    return [tp.real(y * tp.conj(y)) for y in outputs] if op.name in ("eigh", "svd") else outputs


def build(op, rng, dtype, feeds, count=None):
    """(outputs, inputs) for the op's samples, or nothing if the op refuses the type."""
    built = []
    for inputs, attrs in op.samples(drawing(rng, dtype))[:count]:
        tensors = list(map(feeds, inputs))
        try:
            built.append((comparable(op, apply_op(op, tensors, attrs)), tensors))
        except TypeError:
            return []
    return built


def natural_types(op):
    return (
        ["float32", "float64"]
        if build(op, generator(op), "float64", Feeds())
        else (
            ["int32"] if build(op, generator(op), "int32", Feeds()) else ["complex64", "complex128"]
        )
    )
