"""What a failed check says: the worst entry, and then the cause."""

from collections.abc import Sequence

import numpy as np

from tensorplay.autograd.explain import rule_location, why_blocked
from tensorplay.autograd.gradcheck.blame import Fault, Finding, findings, path_between, values_of
from tensorplay.autograd.gradcheck.comparison import Mismatch
from tensorplay.autograd.gradcheck.differences import Tolerance, along_axis, first_step
from tensorplay.autograd.gradcheck.problem import Problem, as_reals
from tensorplay.autograd.gradcheck.subject import Subject
from tensorplay.graph.node import Node, op_label
from tensorplay.graph.traversal import with_bodies
from tensorplay.registry import ops

_MOST_RULES = 3


def worst_entry(subject: Subject, mismatch: Mismatch, count: int, mode: str) -> str:
    """The entry, both values for it, and how many input coordinates have such an entry."""
    problem = subject.problem
    number, element = problem.inputs.locate(mismatch.input)
    output = "a weighted sum of the outputs"
    if mismatch.output >= 0:
        position, index = problem.outputs.locate(mismatch.output)
        output = f"{subject.output_names[position]}{index}"
    return (
        f"the derivative of {output} in {subject.input_names[number]}{element}, at "
        f"{problem.point[mismatch.input]:.9g}, is {mismatch.analytical:.9g} by {mode} but "
        f"{mismatch.numerical:.9g} by finite differences. That is the worst entry; derivatives in "
        f"{count} of {problem.inputs.size} input elements disagree."
    )


def cause(problem: Problem, mismatch: Mismatch, tolerance: Tolerance, device: str) -> str:
    """Why the entry is wrong."""
    if unsteady := unsteadiness(problem, repeats=4):
        return unsteady
    found = list(findings(problem.ys, problem.xs, problem.feeds))
    by_fault = {fault: [each for each in found if each.fault is fault] for fault in Fault}
    if by_fault[Fault.WRONG]:
        return _wrong_rules(by_fault[Fault.WRONG])
    if not np.isfinite(mismatch.analytical) or not np.isfinite(problem.value[mismatch.output]):
        where = "".join(
            f", first at {_named(each.node)}" for each in by_fault[Fault.NOT_FINITE][:1]
        )
        return f"The function or its slope is not finite at this point{where}. Check elsewhere."
    if kink := _kink(problem, mismatch, tolerance):
        return kink
    if by_fault[Fault.CUT]:
        reason = why_blocked(by_fault[Fault.CUT][0].node)
        return f"The gradient is cut, though the value varies: {reason}."
    doubt = (
        "" if device == "reference" else f" If device='reference' passes, {device!r} is at fault."
    )
    return (
        "Every node's rule agrees with that node's values, so the finite differences may be too "
        f"inexact here. Try another eps or another point.{doubt}"
    )


def unsteadiness(problem: Problem, repeats: int) -> str | None:
    """The cause, if the same point gives different values or gradients."""
    weights = np.ones(problem.outputs.size)
    values = [problem.value, *(problem.at(problem.point) for _ in range(repeats))]
    if _all_equal(values) and _all_equal([problem.pull(weights) for _ in range(repeats + 1)]):
        return None
    what = "gradients" if _all_equal(values) else "values"
    text = f"The function is not deterministic: the same inputs give different {what}."
    for node in with_bodies(problem.nodes):
        if node.op == ops.STREAM_KEY:
            return f"{text} It draws random numbers at {node.source}; pass those in as an input."
    outputs = [y for node in problem.nodes for y in node.outputs]
    runs = [values_of(outputs, problem.feeds) for _ in range(repeats + 1)]
    differing = (y.node for y in outputs if not _all_equal([run[y] for run in runs]))
    return text + "".join(
        f" The first node to differ is {_named(node)}." for node in list(differing)[:1]
    )


def _all_equal(arrays: Sequence[np.ndarray]) -> bool:
    return all(np.array_equal(array, arrays[0], equal_nan=True) for array in arrays)


def _wrong_rules(found: Sequence[Finding]) -> str:
    by_rule: dict[tuple[str, str], Finding] = {}
    for finding in sorted(found, key=lambda each: -each.error):
        by_rule.setdefault((finding.node.op, rule_location(finding.node)), finding)
    return "\n".join(
        f"The gradient rule of {op_label(each.node)!r}, at {place}, is wrong. "
        f"For input {each.input} of {_named(each.node)}, along a random direction, it gives "
        f"{each.by_rule:.6g} where the op's own values give {each.by_values:.6g}."
        for (_, place), each in list(by_rule.items())[:_MOST_RULES]
    )


def _kink(problem: Problem, mismatch: Mismatch, tolerance: Tolerance) -> str | None:
    axis, output = mismatch.input, mismatch.output
    step = first_step(problem, axis, tolerance.eps)
    found = along_axis(problem, axis, step)
    before, after = found.before[output], found.after[output]
    gap = abs(mismatch.analytical - mismatch.numerical)
    if output < 0 or abs(after - before) <= gap / 4 + 2 * found.noise[output]:
        return None
    where = _bend(problem, axis, step)
    return (
        f"The point is too near a kink, a jump or the edge of a domain{where}: "
        f"within {step:.3g} of it, the slope is {before:.6g} on one side and {after:.6g} on the "
        "other. No rule is at fault. Move the point, or pass a smaller eps."
    )


def _bend(problem: Problem, axis: int, step: float) -> str:
    """The first node that is not smooth along the step."""
    outputs = [
        y for node in path_between(problem.ys, problem.xs, problem.feeds) for y in node.outputs
    ]
    offset = np.where(np.arange(problem.inputs.size) == axis, step, 0)
    fractions = (-1, -0.5, 0, 0.5, 1)
    points = (problem.inputs.split(problem.point + each * offset) for each in fractions)
    runs = [
        values_of(outputs, {**problem.feeds, **dict(zip(problem.xs, p, strict=True))})
        for p in points
    ]
    for y in outputs:
        lowest, low, here, high, highest = (as_reals([run[y]]) for run in runs)
        # Over half the step, a smooth function bends a quarter as much.
        wide, narrow = lowest - 2 * here + highest, low - 2 * here + high
        allowed = np.abs(wide) / 100 + 64 * problem.precision * np.maximum(1, np.abs(here))
        if (np.isfinite(here) & ~(np.abs(wide - 4 * narrow) <= allowed)).any():
            return f", in {_named(y.node)}"
    return ""


def _named(node: Node) -> str:
    return f"the {op_label(node)} built at {node.source}"
