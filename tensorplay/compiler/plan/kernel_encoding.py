"""A kernel as two lines of JSON: how it is launched, and its body. Its variants follow."""

import json
import operator
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, SupportsIndex, overload

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import (
    Barrier,
    Carried,
    Compute,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Register,
    Statement,
    Store,
)
from tensorplay.compiler.loop_ir.polynomial import Polynomial
from tensorplay.graph.dtypes import DType

# A kernel's text goes into each plan that launches it, and into the key of its machine code.
_texts: weakref.WeakKeyDictionary[Kernel, str] = weakref.WeakKeyDictionary()


def encode_kernel(kernel: Kernel) -> str:
    """Text that holds all of the kernel."""
    if kernel not in _texts:
        k = kernel
        header = (k.buffers, k.arrays, k.sizes, k.task, k.grid, k.cost, k.work_group, k.item)
        lines = [_to_json([*header, k.is_whole_loop]), _to_json(_tagged(kernel.body))]
        _texts[kernel] = "\n".join([*lines, *map(encode_kernel, kernel.variants)])
    return _texts[kernel]


def decode_kernel(text: str) -> Kernel:
    """A new kernel from its text. The body is decoded only if something reads it."""
    header, body, *rest = text.split("\n")
    variants = map("\n".join, zip(rest[::2], rest[1::2], strict=True))
    buffers, arrays, sizes, task, grid, cost, work_group, item, is_whole_loop = json.loads(header)
    kernel = Kernel(
        buffers=tuple(map(np.dtype, buffers)),
        arrays=tuple((length, np.dtype(dtype)) for length, dtype in arrays),
        sizes=tuple(map(_register, sizes)),
        task=_register(task),
        body=_EncodedBody(body),
        grid=tuple((_polynomial(extent), block) for extent, block in grid),
        cost=_polynomial(cost),
        work_group=work_group,
        item=item and _register(item),
        is_whole_loop=is_whole_loop,
        variants=tuple(map(decode_kernel, variants)),
    )
    _texts[kernel] = text
    return kernel


class _EncodedBody(Sequence[Statement]):
    """Bodies are most of a plan, and a run whose machine code is cached reads none of them."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _statements(self) -> tuple[Statement, ...]:
        return tuple(map(_statement, json.loads(self._text)))

    @overload
    def __getitem__(self, position: int) -> Statement: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Statement]: ...
    def __getitem__(self, position: int | slice) -> Statement | Sequence[Statement]:
        return self._statements[position]

    def __iter__(self) -> Iterator[Statement]:
        return iter(self._statements)

    def __len__(self) -> int:
        return len(self._statements)


def _tagged(body: Iterable[Statement]) -> list[tuple[object, ...]]:
    """Each statement's fields, after the name of its class."""
    return [
        ("Loop", *s._replace(body=()), _tagged(s.body))
        if isinstance(s, Loop)
        else (type(s).__name__, *s)
        for s in body
    ]


def _to_json(data: object) -> str:
    return json.dumps(data, default=_plain, separators=(",", ":"), check_circular=False)


@lru_cache(maxsize=256, typed=True)  # Nearly every call is for one of a few types.
def _plain(value: DType | bytes | Polynomial | SupportsIndex) -> object:
    if isinstance(value, np.dtype):
        return value.char
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return value.terms if isinstance(value, Polynomial) else operator.index(value)


def _statement(fields: list[Any]) -> Statement:
    match fields:
        case ["Compute", result, op, operands, detail]:
            return Compute(_register(result), op, tuple(map(_register, operands)), _detail(detail))
        case ["Load", result, buffer, position, mask, is_aligned]:
            guard = mask and _register(mask)
            return Load(_register(result), buffer, _register(position), guard, is_aligned)
        case ["Store", buffer, position, value, mask, is_aligned]:
            guard = mask and _register(mask)
            return Store(buffer, _register(position), _register(value), guard, is_aligned)
        case ["Loop", counter, start, stop, step, carried, [], usual_trips, goes_on, body]:
            return Loop(
                _register(counter),
                _register(start),
                _register(stop),
                step,
                tuple(Carried(*map(_register, registers)) for registers in carried),
                tuple(map(_statement, body)),
                usual_trips,
                goes_on and _register(goes_on),
            )
        case ["Prefetch", buffer, position]:
            return Prefetch(buffer, _register(position))
        case ["Barrier"]:
            return Barrier()
    raise AssertionError(f"unknown statement {fields[0]}")


def _detail(detail: object) -> object:
    if isinstance(detail, dict):
        return bytes.fromhex(detail["bytes"])
    return tuple(detail) if isinstance(detail, list) else detail


def _register(fields: tuple[int, str, int]) -> Register:
    number, dtype, lanes = fields
    return Register(number, np.dtype(dtype), lanes)


def _polynomial(terms: Iterable[tuple[list[int], int]]) -> Polynomial:
    return Polynomial(tuple((tuple(monomial), factor) for monomial, factor in terms))
