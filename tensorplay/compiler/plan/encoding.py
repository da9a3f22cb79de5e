"""A plan as JSON. Decoding builds only the classes that are named here, and runs nothing.

An array is a tuple, and an object is an instance: `{"Launch": [its fields]}`. Buffers and kernels
are shared between steps, so each is written out once, and is `{"same": its number}` after that.
"""

import dataclasses
import json
import operator
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tensorplay.compiler.codegen.parts import PartCount
from tensorplay.compiler.frontend.symbols import SymbolDefinition
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.kernel_encoding import decode_kernel, encode_kernel
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    Role,
    RoutineCall,
    Transfer,
)

_CLASSES = (Buffer, Launch, HostCall, PluginCall, RoutineCall, LoopStep, Transfer)
_CONSTRUCTORS: dict[str, Callable[..., object]] = {kind.__name__: kind for kind in _CLASSES}
_CONSTRUCTORS |= {"dtype": np.dtype, "Role": Role}


def encode_plan(plan: ExecutionPlan) -> str:
    """Text that holds all of the plan."""
    numbers: dict[Buffer | Kernel, int] = {}

    def plain(value: Any) -> object:
        if isinstance(value, Buffer | Kernel):
            if value in numbers:
                return {"same": numbers[value]}
            numbers[value] = len(numbers)
        if isinstance(value, Kernel):
            return {"Kernel": encode_kernel(value)}
        if isinstance(value, np.dtype):
            return {"dtype": [value.char]}
        if isinstance(value, Role):
            return {"Role": [value.value]}
        if isinstance(value, _CLASSES):
            fields = dataclasses.fields(value)
            return {type(value).__name__: [getattr(value, field.name) for field in fields]}
        return operator.index(value)

    symbols = (list(each.items()) for each in (plan.symbols, plan.part_counts))
    parts = (plan.steps, plan.commit, plan.results, plan.checks, *symbols)
    return json.dumps(parts, default=plain, separators=(",", ":"), check_circular=False)


def decode_plan(text: str) -> ExecutionPlan:
    """The plan that `encode_plan` was given."""
    shared: list[object] = []
    occurrences: Counter[str] = Counter()

    def build(pairs: list[tuple[str, Any]]) -> object:
        ((name, fields),) = pairs
        if name == "same":
            return shared[fields]
        if name == "Kernel":
            occurrences[fields] += 1
            built: object = _kernel(fields, occurrences[fields])
        else:
            built = _CONSTRUCTORS[name](*_tuples(fields))
        if isinstance(built, Buffer | Kernel):
            shared.append(built)
        return built

    *fields, symbols, counts = _tuples(json.loads(text, object_pairs_hook=build))
    definitions = {symbol: SymbolDefinition(*own) for symbol, own in symbols}
    steps, commit, results, checks = fields
    part_counts = {symbol: PartCount(*own) for symbol, own in counts}
    return ExecutionPlan(steps, commit, results, checks, definitions, part_counts)


@lru_cache(maxsize=2048)
def _kernel(text: str, occurrence: int) -> Kernel:
    """Plans get the very same kernels, and so share machine code that is loaded already.

    Equal kernels that were distinct within a plan stay so, since reports number them apart.
    """
    return decode_kernel(text)


def _tuples(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_tuples(item) if type(item) is list else item for item in items])
