"""What a run costs by its plan, for tests that must not depend on time."""

from unittest import mock

import tensorplay as tp
from tensorplay.compiler import pipeline
from tensorplay.compiler.observers import observing
from tensorplay.compiler.plan.steps import LoopStep


def steps_of(fetches, feeds):
    """The steps of a run on `cpu`, before any loop has become one kernel."""
    stages = {}
    with (
        observing(stages.__setitem__),
        mock.patch.object(pipeline, "fuse_loops", lambda plan, _: plan),
    ):
        tp.Session().plan(fetches, feeds)
    return (*stages["plan"].steps, *stages["plan"].commit)


def loops_of(fetches, feeds):
    """Each loop of a run, at any depth. Branches do not count."""

    def inside(steps):
        for step in steps:
            if isinstance(step, LoopStep):
                yield from [] if step.is_branch else [step]
                yield from inside(step.steps)

    return list(inside(steps_of(fetches, feeds)))


def work_of(fetches, feeds, trips=1):
    """The sum of the kernels' costs, if every branch runs and each `while_loop` makes `trips`."""

    def work(step):
        if not isinstance(step, LoopStep):
            return step.kernel.cost.constant
        count = step.trips if isinstance(step.trips, int) else 1 if step.is_branch else trips
        return count * sum(map(work, step.steps))

    return sum(map(work, steps_of(fetches, feeds)))
