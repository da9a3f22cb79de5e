"""Running every check on one op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tensorplay.autograd.traced import scratch
from tensorplay.graph.errors import ShapeError, TensorPlayError
from tensorplay.graph.modes import anomalies_detected, setting
from tensorplay.registry.examples import examples_of, generator
from tensorplay.registry.lookup import built_by
from tensorplay.registry.op import BUILT_IN, Op, Sample
from tensorplay.registry.table import find_op
from tensorplay.session import Session
from tensorplay.testing.checks import NotApplicable, Subject, checks_for


class ConformanceError(TensorPlayError, AssertionError):
    """An op fails some of the checks."""


@dataclass(frozen=True)
class Outcome:
    """One check of one op."""

    check: str
    # "passed", "failed", or "skipped" where the check has no meaning for the op.
    status: str
    detail: str = ""


def check_op(
    op: str | Callable[..., object], *, devices: Sequence[str] = ("cpu",)
) -> list[Outcome]:
    """Put an op through the checks that the library's own pass, on its samples.

    It suits a test under pytest.

    Parameters
    ----------
    op
        Its name or its builder.
    devices
        Those to run it on. Each of its kernels is compared with `compute` on its own device,
        whatever this lists.

    Returns
    -------
    list
        An outcome for each check, with its name as `check`, a `status` of "passed" or "skipped",
        and a `detail`.

    Raises
    ------
    ConformanceError
        With every check that failed.
    """
    __tracebackhide__ = True
    found = built_by(op) or find_op(cast(str, getattr(op, "__name__", op)))
    outcomes = list(run_checks(found, devices if isinstance(devices, list | tuple) else [devices]))
    failures = [f"- {each.check}: {each.detail}" for each in outcomes if each.status == "failed"]
    if failures:
        raise ConformanceError(
            "\n".join([f"the op {found.name!r}, declared at {found.source}, fails:", *failures])
        )
    return outcomes


def run_checks(op: Op, devices: Sequence[Any]) -> Iterator[Outcome]:
    """The outcome of each check in turn."""
    for device in devices:
        Session(device=device).close()  # A device that is absent is no fault of the op's.
    if op.provider == BUILT_IN and op.samples is None:
        yield Outcome("samples", "skipped", "it has no meaning apart from a session or a body")
        return
    try:
        with scratch():
            subject = _runnable(Subject(op, examples_of(op, generator(op)), devices))
    except Exception as error:
        yield Outcome("samples", "failed", _message(error))
        return
    for name, check in checks_for(op).items():
        try:
            with scratch(), setting(anomalies_detected, False):
                check(subject)
        except NotApplicable as reason:
            yield Outcome(name, "skipped", str(reason))
        except Exception as error:
            is_guessed = op.samples is None and not isinstance(error, AssertionError)
            advice = " (its inputs were guessed; declare samples= if they do not suit)" * is_guessed
            yield Outcome(name, "failed", _message(error) + advice)
        else:
            yield Outcome(name, "passed")


def _runnable(subject: Subject) -> Subject:
    """Without the guessed samples on which the op fails, unless it fails on all."""

    def runs(case: Sample) -> bool:
        try:
            subject.values(case)
        except ShapeError:  # It ran, and broke its type rule. That is excused only for scalars.
            return any(np.ndim(x) for x in case.inputs)
        except TensorPlayError:
            return False
        return True

    kept = subject.samples if subject.op.samples else list(filter(runs, subject.samples))
    return replace(subject, samples=kept or subject.samples)


def _message(error: Exception) -> str:
    if isinstance(error, TensorPlayError | AssertionError) and error.args:
        return str(error.args[0]).strip()
    return f"{type(error).__name__}: {error}"
