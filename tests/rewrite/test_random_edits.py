"""On the fuzzer's graphs, an edit that should change nothing keeps every value and gradient."""

import numpy as np
import pytest
from fuzzing.cases import Case, outcome, random_case
from fuzzing.steps import real
from fuzzing.verdicts import require_same_bits

import tensorplay as tp
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry.validation import validate_node

HARD_TO_COPY = ["cond", "scan", "while_loop", "checkpoint", "custom_gradient", "stream_key"]


def renamed(case, graph, find):
    """The case in another graph, where `find` gives a tensor by its old name."""
    feeds = [{find(x.name): array for x, array in each.items()} for each in case.feeds]
    fetches = [find(y.name) for y in case.fetches]
    return Case(case.seed, graph, fetches, find(case.update.name), feeds)


def extracted(case):
    # The variables are fetched afterwards, and every feed must have a placeholder.
    outputs = [case.fetches, case.update, case.graph.variables]
    graph = tp.rewrite.extract(outputs, list(case.feeds[0]))
    return renamed(case, graph, graph.__getitem__)


def imported(case):
    with tp.Graph() as graph:
        copies = tp.rewrite.import_graph(case.graph, scope="copy")
    return renamed(case, graph, copies.__getitem__)


def imported_with_fewer_known_sizes(case):
    with tp.Graph() as graph:
        inputs = {x.name: tp.placeholder(x.dtype, [None] * x.ndim) for x in case.feeds[0]}
        copies = tp.rewrite.import_graph(case.graph, inputs)
    return renamed(case, graph, (copies | inputs).__getitem__)


def transformed(case):
    """A rule that keeps every op shares every node, so this one makes all depend on a change."""

    def rule(node, inputs):
        return None if node.inputs or node.op == "group" else list(map(tp.identity, node.outputs))

    def outside_bodies(node, inputs):
        return rule(node, inputs) if node.graph is case.graph else None

    outputs = [case.fetches, case.update]
    kept, _ = tp.rewrite.transform(outputs, lambda node, inputs: None)
    assert all(new is old for new, old in zip(kept, case.fetches, strict=True))
    fetches, update = tp.rewrite.transform(outputs, outside_bodies)
    return case._replace(fetches=fetches, update=update)


def replaced(case):
    rng = np.random.default_rng(case.seed)
    olds = [y for node in ancestors(case.fetches) for y in node.outputs if rng.random() < 0.3]
    pairs = {old: tp.identity(old) for old in olds}
    fetches, update = tp.rewrite.replace([case.fetches, case.update], pairs)
    return case._replace(fetches=fetches, update=update)


def with_gradients(case):
    """The case, with gradients that are built now, and so through what an edit has made."""
    leaves = [*case.feeds[0], *case.graph.variables]
    xs = [x for x in leaves if x.dtype.kind in "fc"]
    losses = [real(y * y) for y in case.fetches[:2] if y.dtype.kind in "fc"]
    slopes = tp.gradients(losses, xs, unconnected="zero") if xs and losses else []
    return case._replace(fetches=[*case.fetches, *slopes])


def results_of(case):
    with case.graph:
        return outcome(with_gradients(case), "reference")


def require_close(actual, expected, graph):
    """An identity keeps a gradient's value, but can change the order in which its terms add."""
    types = {y.dtype for node in with_bodies(graph.nodes) for y in node.outputs}
    tolerance = 1000 * max((np.finfo(t).eps for t in types if t.kind in "fc"), default=0)
    for found, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, type):
            assert found is wanted
            continue
        for a, b in zip(found, wanted, strict=True):
            own = float(tolerance) * (b.dtype.kind in "fc")
            scale = np.abs(b[np.isfinite(b)].astype("complex128")).max(initial=0)
            np.testing.assert_allclose(a, b, own, own * scale, strict=True)


def check_edits(seed):
    print("seed", seed)
    expected = results_of(random_case(seed))
    for edit in (extracted, imported, transformed, imported_with_fewer_known_sizes, replaced):
        case = random_case(seed)
        with case.graph:
            edited = edit(case)
        for node in with_bodies(edited.graph.nodes):
            validate_node(node)
        if edit in (extracted, imported):
            require_same_bits(results_of(edited), expected)
        else:
            require_close(results_of(edited), expected, case.graph)


def ops_of(seed):
    return {node.op for node in with_bodies(random_case(seed).graph.nodes)}


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)], ids=str
)
def test_edits_keep_values_and_gradients(seeds):
    for seed in seeds:
        check_edits(seed)


@pytest.mark.parametrize("op", HARD_TO_COPY)
def test_edits_of_what_is_hard_to_copy(op):
    check_edits(next(seed for seed in range(30, 2000) if op in ops_of(seed)))


def test_feeds_that_become_constants_give_the_same():
    """Every unknown size becomes known, so all shapes are inferred again."""
    cases = [case for case in map(random_case, range(100)) if len(case.feeds) > 1]
    for case in cases:
        print("seed", case.seed)
        expected, _ = outcome(case._replace(feeds=case.feeds[:1]), "reference")
        if not isinstance(expected, type):
            with case.graph:
                edited = tp.rewrite.replace([case.fetches, case.update], case.feeds[0])
            found, _ = outcome(Case(case.seed, case.graph, *edited, [{}]), "reference")
            require_same_bits([found], [expected])
