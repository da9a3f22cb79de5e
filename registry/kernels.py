"""Kernels that plugins and programs give their own ops."""

from __future__ import annotations

import _ctypes
import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias, TypeVar, cast

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, adopt
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.shapes import TensorSpec
from tensorplay.registry.functions import tolerant
from tensorplay.registry.op import BUILT_IN, Op
from tensorplay.registry.plugins import Registration, load_plugins, registration
from tensorplay.registry.table import checked_callable, find_op, register, registered

# From a TensorSpec for each input, and the attributes, to a kernel or None.
Factory: TypeAlias = Callable[..., object]
Function = TypeVar("Function", bound=Factory)

DEVICES = ("cpu", "opencl")


@dataclass(frozen=True, eq=False)
class PluginKernel:
    """What a factory gave. A C function stays loaded for as long as this refers to it."""

    function: object
    # That of a kernel for `cpu`.
    address: int = 0


def register_kernel(name: str, *, device: str) -> Callable[[Function], Function]:
    """A decorator that gives one of your own ops a kernel on a kind of device.

    The function is called as `factory(*specs, **attrs)`, with a `tp.TensorSpec` of real sizes for
    each input. It returns the kernel, or None to decline those shapes or types. An op uses its
    kernel, else its `expand`, else its `compute`.

    Parameters
    ----------
    name
        The op, which must not be built in.
    device
        For "cpu", the kernel is a C function `int32 f(void **buffers, const int64 *sizes)`, as a
        ctypes function, a numba `cfunc` or an address. The buffers are the inputs and then the
        outputs, in C order, and the sizes are their dimensions in a row. It runs without the GIL,
        and a result other than 0 fails the run.

        For "opencl", it is a function of the session's queue and a `pyopencl.array.Array` for each
        input and output, which enqueues work. The arrays may have offsets.

    Returns
    -------
    callable
        The decorator, which returns the function unchanged.

    Notes
    -----
    Inputs are read-only. Outputs are uninitialised, and alias nothing. Calls may be concurrent.
    Registering again from the same module replaces the kernel for the nodes built afterwards.
    """
    op = find_op(name)
    if op.provider == BUILT_IN:
        raise ArgumentError(f"{name!r} is built in, and its kernels cannot be replaced")
    if device not in DEVICES:
        raise ArgumentError(f"a kernel's device must be one of {DEVICES}, not {device!r}")

    def refusal(old: Registration[Factory]) -> str:
        return f"the op {name!r} has a kernel on {device}, from {old.holder}"

    def decorator(factory: Function) -> Function:
        checked = checked_callable(factory, "a kernel's factory")
        register(op, device, registration(tolerant(checked, op.defaults)), refusal)
        return factory

    return decorator


def kernel_devices(op: Op) -> list[str]:
    """The kinds of device on which an op has a kernel."""
    if op.provider == BUILT_IN:
        return []
    load_plugins()
    return [device for device in DEVICES if registered(op, device)]


def kernel_for(
    op: Op, device: str, specs: Sequence[TensorSpec], attrs: Mapping[str, object]
) -> PluginKernel | None:
    """The op's kernel for these inputs, or None. A factory may compile, so its answers are kept."""
    if device not in kernel_devices(op) or (found := registered(op, device)) is None:
        return None
    return _answer(_Question(op, device, tuple(specs), fingerprint(attrs), found.value, attrs))


@dataclass(frozen=True)
class _Question:
    # One revision of an op has one factory for a device.
    op: Op
    device: str
    specs: tuple[TensorSpec, ...]
    attrs_key: Hashable
    factory: Factory = field(compare=False)
    attrs: Mapping[str, object] = field(compare=False)


@lru_cache(maxsize=1024)
def _answer(question: _Question) -> PluginKernel | None:
    subject = f"the {question.device} kernel of {question.op.name!r}"
    try:
        function = question.factory(*question.specs, **question.attrs)
    except Exception as error:
        adopted = adopt(error, f"making {subject} failed")
        raise adopted from (error.__cause__ if adopted is error else error)
    if function is None:
        return None
    if question.device == "opencl":
        return PluginKernel(checked_callable(cast(Factory, function), subject))
    return PluginKernel(function, _address(function, subject))


def _address(function: object, subject: str) -> int:
    address = getattr(function, "address", function)  # As a numba cfunc has.
    if isinstance(function, _ctypes.CFuncPtr):
        address = ctypes.cast(function, ctypes.c_void_p).value
    if isinstance(address, bool) or not isinstance(address, int) or not 0 < address < 2**63:
        raise ArgumentTypeError(
            f"{subject} must be a ctypes function, a numba cfunc or an address, not {function!r}"
        )
    return address
