"""What is asked of an op. Each check raises if it fails, and builds in a graph of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.forward import jvp
from tensorplay.autograd.gradcheck import gradcheck, gradgradcheck
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import DeviceError, ForwardModeError, GradientNotRegisteredError
from tensorplay.graph.tensor import Tensor
from tensorplay.inspect.catalogue import status_of
from tensorplay.registry import ops
from tensorplay.registry.apply import apply_op
from tensorplay.registry.declare import expand_node
from tensorplay.registry.examples import examples_of, generator
from tensorplay.registry.kernels import DEVICES, kernel_devices, kernel_for
from tensorplay.registry.op import Kind, Op, Sample
from tensorplay.session import Session
from tensorplay.testing.agreement import largest_finite, require_close

# Devices and expansions may differ from NumPy by this many units in the last place of the largest.
_ULPS = 256


# The op with its attributes, its inputs, and the positions of those to differentiate.
_Case = tuple[partial[Any], tuple[Any, ...], list[int]]


class NotApplicable(Exception):
    """The check has no meaning for this op."""


@dataclass(frozen=True)
class Subject:
    """An op, calls that it accepts, and the devices to try."""

    op: Op
    samples: Sequence[Sample]
    devices: Sequence[str]

    def outputs(self, *inputs: Any, attrs: Mapping[str, Any]) -> list[Tensor]:
        """The op's outputs, without the arbitrary phase of eigenvectors and singular vectors."""
        result = apply_op(self.op, inputs, attrs)
        ys = list(result) if isinstance(result, tuple) else [result]
        return [ops.square(ops.abs(y)) for y in ys] if self.op.name in ("eigh", "svd") else ys

    def values(
        self, case: Sample, device: str = "reference", unknown_sizes: bool = False
    ) -> list[Array]:
        """The outputs' values."""
        feeds = _feeds(case.inputs, unknown_sizes)
        return _run(self.outputs(*feeds, attrs=case.attrs), feeds, device)


def _feeds(values: Sequence[Any], unknown_sizes: bool = False) -> dict[Tensor, Array]:
    arrays = map(np.asarray, values)
    return {
        ops.placeholder(shape=(None,) * a.ndim if unknown_sizes else a.shape, dtype=a.dtype): a
        for a in arrays
    }


def _run(fetches: Any, feeds: dict[Tensor, Array], device: str = "reference") -> Any:
    with Session(device=device) as session:
        return session.run(fetches, feeds)


def _require_all_close(
    found: Sequence[Array],
    expected: Sequence[Array],
    what: str,
    ulps: int = _ULPS,
    inputs: Sequence[Any] = (),
) -> None:
    """Errors may be in proportion to the inputs too, since an output may be what they cancel to."""
    arrays = map(np.asarray, inputs)
    scale = max((largest_finite(x) for x in arrays if is_inexact(x.dtype)), default=0)
    for actual, wanted in zip(found, expected, strict=True):
        require_close(actual, wanted, what, ulps, scale)


def _has_gradient_or_reason(subject: Subject) -> None:
    if status_of(subject.op) == "missing":
        raise AssertionError("it has neither; use register_gradient or register_non_differentiable")


def _computes(subject: Subject) -> None:
    """A run itself compares what `compute` returns with the type rule, and guards its inputs."""
    for case in subject.samples:
        first = subject.values(case)
        if not subject.op.ordered:
            _require_all_close(subject.values(case), first, "two runs differ", ulps=0)


def _narrowed(case: Sample) -> Sample:
    """The sample in single precision."""
    narrow = {"float64": "float32", "complex128": "complex64"}
    arrays = (np.asarray(x, narrow.get(np.asarray(x).dtype.name)) for x in case.inputs)
    return Sample(tuple(arrays), case.attrs)


def _in_single_precision(subject: Subject) -> None:
    for arrays, attrs in map(_narrowed, subject.samples[:1]):
        try:
            subject.outputs(*arrays, attrs=attrs)
        except TypeError:
            raise NotApplicable("its type rule refuses that") from None
        expected = subject.values(Sample(arrays, attrs))
        for device in subject.devices:
            _require_all_close(
                subject.values(Sample(arrays, attrs), device),
                expected,
                f"{device} and NumPy differ",
                inputs=arrays,
            )


def _on_devices(subject: Subject, unknown_sizes: bool) -> None:
    for case in subject.samples:
        expected = subject.values(case)
        for device in subject.devices:
            _require_all_close(
                subject.values(case, device, unknown_sizes),
                expected,
                f"{device} and NumPy differ",
                inputs=case.inputs,
            )


def _kernel_agrees(subject: Subject, device: str) -> None:
    """Many kernels take only one precision, so each sample is offered in both."""
    try:
        Session(device=device).close()
    except DeviceError as error:
        raise NotApplicable(f"its device is absent: {error.args[0]}") from None
    cases = [*subject.samples, *map(_narrowed, subject.samples)]
    accepted = [case for case in cases if _has_kernel(subject, case, device)]
    if not accepted:
        raise NotApplicable("it declined every sample; declare samples= that it accepts")
    what = f"the kernel and {'expand' if subject.op.compute is None else 'compute'} differ"
    for case in accepted:
        _require_all_close(
            subject.values(case, device), subject.values(case), what, inputs=case.inputs
        )


def _has_kernel(subject: Subject, case: Sample, device: str) -> bool:
    try:
        node = subject.outputs(*_feeds(case.inputs), attrs=case.attrs)[0].node
    except TypeError:  # The type rule refuses this precision.
        return False
    return kernel_for(subject.op, device, [x.spec for x in node.inputs], node.attrs) is not None


def _expansion_agrees(subject: Subject) -> None:
    if subject.op.expand is None or subject.op.compute is None:
        raise NotApplicable("it has only one of expand and compute")
    for inputs, attrs in subject.samples:
        feeds = _feeds(inputs)
        node = subject.outputs(*feeds, attrs=attrs)[0].node
        expanded, computed = _run([expand_node(node, node.inputs), node.outputs], feeds)
        _require_all_close(expanded, computed, "expand and compute differ")


def _is_elementwise(subject: Subject) -> None:
    if subject.op.kind is not Kind.ELEMENTWISE:
        raise NotApplicable("it makes no such promise")
    for case in subject.samples:
        expected, whole = subject.values(case), np.broadcast_arrays(*case.inputs)
        shape = np.shape(whole[0]) if whole else ()
        for flat in generator(subject.op).permutation(int(np.prod(shape)))[:4]:
            one = tuple(slice(i, i + 1) for i in np.unravel_index(flat, shape))
            alone = subject.values(Sample(tuple(x[one] for x in whole), case.attrs))
            what = "it is declared elementwise, but an element alone and among the others differ"
            _require_all_close(alone, [np.asarray(y[one]) for y in expected], what)


def _smooth_cases(subject: Subject) -> list[_Case]:
    if status_of(subject.op) != "differentiable":
        raise NotApplicable("it has no gradient")
    cases: list[_Case] = []
    has_nan = False
    for case in subject.samples:
        types = [np.asarray(x).dtype for x in case.inputs]
        # Beside drawn inputs, one in single precision is a setting, such as a cutoff.
        drawn = [i for i, dtype in enumerate(types) if dtype in ("float64", "complex128")]
        wrt = drawn or [i for i, dtype in enumerate(types) if is_inexact(dtype)]
        floating = [y for y in subject.values(case) if is_inexact(y.dtype)]
        if any(np.isnan(y).any() for y in floating):
            has_nan = True
        elif wrt and floating:
            cases.append((partial(subject.outputs, attrs=case.attrs), case.inputs, wrt))
    if has_nan and not cases:
        raise AssertionError("every sample gives NaN; declare samples= inside the op's domain")
    if not cases:
        raise NotApplicable("no sample has a floating input and a floating output")
    return cases


def _first_order(subject: Subject) -> None:
    for number, (function, inputs, wrt) in enumerate(_smooth_cases(subject)):
        # A function must not pass for being small, unless it is just what rounding left of 0.
        outputs = subject.values(Sample(inputs, function.keywords["attrs"]))
        largest = max(map(largest_finite, outputs))
        atol = 1e-7 * (min(1, largest) if largest > 1e-13 else 1)
        for device in subject.devices if number == 0 else ["reference"]:
            gradcheck(function, inputs, wrt=wrt, atol=atol, rtol=1e-5, device=device)


def _second_order(subject: Subject) -> None:
    for function, inputs, wrt in _smooth_cases(subject):
        try:
            gradgradcheck(function, inputs, wrt=wrt, fast_mode=True, device="reference")
        except GradientNotRegisteredError:
            raise NotApplicable("its rule uses an op that has no gradient") from None


def _forward_mode(subject: Subject) -> None:
    for function, inputs, wrt in _smooth_cases(subject):
        feeds = _feeds(inputs)
        xs = [x for i, x in enumerate(feeds) if i in wrt]
        try:
            jvp(function(*feeds), xs, xs)
        except ForwardModeError as error:
            raise NotApplicable(error.args[0]) from None
        gradcheck(
            function, inputs, wrt=wrt, fast_mode=True, check_forward_ad=True, device="reference"
        )


def _another(subject: Subject, case: Sample) -> Sample:
    """A sample like `case` with other numbers, or else `case` itself."""

    def form(each: Sample) -> Any:
        return [(np.shape(x), np.asarray(x).dtype) for x in each.inputs], repr(each.attrs)

    fresh = examples_of(subject.op, np.random.default_rng(0))
    return next((other for other in fresh if form(other) == form(case)), case)


def _batches(subject: Subject) -> None:
    cases = [case for case in subject.samples if case.inputs]
    if not cases:
        raise NotApplicable("it has no inputs")
    for inputs, attrs in cases:
        others = _another(subject, Sample(inputs, attrs)).inputs
        feeds = _feeds(list(map(np.stack, zip(inputs, others, strict=True))))
        rows = [subject.values(Sample(row, attrs)) for row in (inputs, others)]
        found = _run(
            vmap(partial(subject.outputs, attrs=attrs))(*feeds),
            feeds,
            subject.devices[0] if subject.devices else "reference",
        )
        _require_all_close(
            found,
            list(map(np.stack, zip(*rows, strict=True))),
            "vmap and a loop differ",
            inputs=inputs,
        )


CHECKS: dict[str, Callable[[Subject], None]] = {
    "a gradient or a reason": _has_gradient_or_reason,
    "type rule and purity": _computes,
    "expansion": _expansion_agrees,
    "elementwise": _is_elementwise,
    "devices": partial(_on_devices, unknown_sizes=False),
    "unknown sizes": partial(_on_devices, unknown_sizes=True),
    "single precision": _in_single_precision,
    "gradient": _first_order,
    "second derivative": _second_order,
    "forward mode": _forward_mode,
    "vmap": _batches,
}
KERNEL_CHECKS = {device: f"kernel on {device}" for device in DEVICES}


def checks_for(op: Op) -> dict[str, Callable[[Subject], None]]:
    """The checks of every op, and one for each kernel that this one has."""
    return CHECKS | {
        KERNEL_CHECKS[device]: partial(_kernel_agrees, device=device)
        for device in kernel_devices(op)
    }
