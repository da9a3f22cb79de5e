"""One random graph for each seed, and what a device makes of it."""

import warnings
from typing import NamedTuple

import tensorplay as tp
from fuzzing import library_steps  # noqa: F401 (it adds to STEPS)
from fuzzing.differences import Slope, random_slope
from fuzzing.pool import Pool
from fuzzing.steps import STEPS, real
from tensorplay.graph.dtypes import is_inexact

_MOST_BYTES = 2**28


class Case(NamedTuple):
    seed: int
    graph: tp.Graph
    fetches: list
    update: tp.Tensor
    # The feeds of each run. A second run has other sizes, for which the graph may be invalid.
    feeds: list
    # If there is one, its value is the last fetch.
    slope: Slope | None = None


def random_case(seed):
    with tp.Graph() as graph, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Zeros stand in")  # For a Jacobian of a constant.
        pool = Pool(seed)
        pool.items.append(pool.leaf(pool.shape()))
        length = pool.choose([3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 8, 14])
        while len(pool.items) < length:
            pool.choose(STEPS)(pool, pool.recent())
        fetches = list(dict.fromkeys([pool.items[-1].tensor, *_loose_ends(pool)]))
        has_gradients = not pool.is_differenced and pool.chance(0.25)
        gradients = _gradients(pool, fetches) if has_gradients else {}
        update = tp.group(*_updates(pool, gradients))
        slope = random_slope(pool, fetches) if pool.is_differenced else None
    fetches += [slope.value] if slope else gradients.values()
    feeds = [pool.feeds[0], *(each for each in pool.feeds[1:] if _fits(graph, fetches, each))]
    return Case(seed, graph, fetches, update, feeds, slope)


def _fits(graph, fetches, feeds):
    """The pool bounds only the first run's sizes. With others, several axes may grow at once."""
    try:
        return tp.Session(graph, "reference").plan(fetches, feeds).peak_bytes <= _MOST_BYTES
    except tp.TensorPlayError:
        return True  # The device must refuse these sizes too.


def outcome(case, device, threads=None):
    """For each run, its arrays or the class of its error; and last, the variables."""
    results, variables = [], case.graph.variables
    with tp.Session(case.graph, device, threads=threads, seed=case.seed) as session:
        for feeds in case.feeds:
            try:
                results.append(session.run([case.fetches, case.update], feeds)[0])
            except (ValueError, IndexError) as error:
                if not isinstance(error, tp.TensorPlayError):
                    raise
                results.append(type(error))
        return [*results, session.run(variables) if variables else []]


def _loose_ends(pool):
    """What nothing reads, so that every step counts, and now and then an intermediate."""
    read = {tensor for node in tp.default_graph().nodes for tensor in node.inputs}
    return [x.tensor for x in pool.items if x.tensor not in read or pool.chance(0.1)]


def _gradients(pool, ys):
    xs = [x.tensor for x in pool.some_floating_leaves()]
    method = pool.name_among("add_n accumulate_n")
    for _ in range(pool.choose([1] * 7 + [2])):
        losses = [real(y * y) for y in ys[:2] if is_inexact(y.dtype)]
        if not (xs and losses):
            return {}
        ys = tp.gradients(losses, xs, aggregation=method, unconnected="zero")
    return dict(zip(xs, ys, strict=True))


def _updates(pool, gradients):
    for leaf in pool.leaves:
        x = leaf.tensor
        alike = [y.tensor for y in (*pool.items, *pool.leaves) if y.tensor.spec == x.spec]
        if isinstance(x, tp.Variable) and pool.chance(0.6):
            yield x.assign_sub(gradients[x] / 8) if x in gradients else x.assign(pool.choose(alike))
