"""How time and memory grow with a graph, and the time to a first gradient beside the peers'.

Each graph is built, differentiated, saved, loaded and run in a new process with no disk cache. The
exit status is 1 if ten times the nodes cost more than 15 times the time or the memory, if ten times
the captures or carries of a body make a derivative or a vmap take more than 15 times as long to
build or to run first, if ten times the nodes make an edit take more than 15 times as long, or if
with --peers the first gradient of a chain of 10,000 nodes comes less than 5 times sooner than
theirs.
"""

import argparse
import functools
import gc
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import cpu_seconds, peak_bytes

START = np.linspace(0.1, 0.9, 16, dtype="float32")
PEER_NODES = 10_000


def chain(xp, x, count):
    """`count` operations, each on the result of the last."""
    for _ in range(count // 2):
        x = xp.sin(x) + 1e-9
    return x


def fan(xp, x, count):
    """`count` consumers of one tensor, each with a number of its own."""
    return xp.add_n([x * (1 + number / count) for number in range(count)])


GRAPHS = {"chain": (chain, 100_000), "fan": (fan, 10_000)}


def life_cycle(name, count):
    """The seconds that each stage takes, and the bytes that all of them add to the process."""
    import tensorplay as tp

    tp.Session().run(tp.sin(tp.Variable(START)))  # Loading LLVM would flatter the ratios.
    before, marks = peak_bytes(), {"": time.perf_counter()}
    with tp.Graph() as graph:
        x = tp.placeholder(START.dtype, START.shape, name="x")
        y = GRAPHS[name][0](tp, x, count)
        marks["build"] = time.perf_counter()
        tp.identity(y, name="y")
        tp.identity(*tp.gradients(y, [x]), name="slope")
        marks["gradient"] = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := Path(folder, "graph.tpg"))
        marks["save"] = time.perf_counter()
        loaded = tp.Graph.load(path)
        marks["load"] = time.perf_counter()
    tp.Session(loaded).run(["y", "slope"], {"x": START})
    marks["run"] = time.perf_counter()
    seconds = dict(zip(list(marks)[1:], np.diff(list(marks.values())), strict=True))
    return seconds, peak_bytes() - before


def with_captures(tp, values, weights):
    """A step of one carry that reads every weight."""
    return [functools.reduce(lambda x, w: tp.sin(x * w), weights, values[0])]


def with_carries(tp, values, weights):
    """A step in which each carry passes to the next, so a change takes many steps to reach all."""
    return [tp.sin(x * w) for x, w in zip([values[-1], *values], weights, strict=False)]


def in_scan(tp, step, values):
    return tp.scan(lambda values, _: (step(values), None), values, length=3)[0]


def in_while_loop(tp, step, values):
    return tp.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, step(s[1])), (0, values))[1]


def in_cond(tp, step, values):
    return tp.cond(tp.Variable(1.0) > 0, step, list, values)


def in_checkpoint(tp, step, values):
    return tp.checkpoint(step)(values)


BODY_WIDTH = 1600
STEPS = {"captures": with_captures, "carries": with_carries}
BODIES = {
    "scan": in_scan,
    "while_loop": in_while_loop,
    "cond": in_cond,
    "checkpoint": in_checkpoint,
}
TRANSFORMS = ("reverse", "forward", "vmap")


def body_seconds(body, step, transform, count, runs):
    """The CPU seconds to build a transform of a wide body and, if it `runs`, to run it once."""
    import tensorplay as tp

    gc.collect()
    with tp.Graph() as graph:
        x = tp.Variable(START)
        weights = [tp.Variable(START) for _ in range(count)]

        def function(x):
            values = [x, *weights[1:]] if step == "carries" else [x]
            return tp.add_n(BODIES[body](tp, lambda v: STEPS[step](tp, v, weights), values))

        y, xs = function(x), [x, *weights]
        start = time.process_time()
        if transform == "reverse":
            results = tp.gradients(y, xs)
        elif transform == "forward":
            results = tp.jvp(y, xs, xs)
        else:
            results = [tp.vmap(function)(tp.stack([x, x]))]
        built = time.process_time()
    if not runs:
        return [built - start]
    tp.Session(graph).run(results)
    return [built - start, time.process_time() - built]


def body_costs(body, step, runs):
    """For each transform, the seconds with a tenth of the width and with all of it."""
    body_seconds(body, step, "reverse", 2, runs)  # The first use loads modules.
    return {
        transform: [
            np.min([body_seconds(body, step, transform, count, runs) for _ in range(2)], 0).tolist()
            for count in (BODY_WIDTH // 10, BODY_WIDTH)
        ]
        for transform in TRANSFORMS
    }


def body_growth(runs):
    ratios = []
    for body, step in itertools.product(BODIES, STEPS):
        for transform, (few, many) in in_new_process(body_costs, body, step, runs).items():
            line = f"{body:<11}{BODY_WIDTH:,} {step:<9}{transform:<8}"
            for stage, small, large in zip(("build", "first run"), few, many, strict=False):
                ratios.append(large / small)
                line += f"{stage:>11}{large:>6.2f} s,{ratios[-1]:>5.1f} times a tenth"
            print(line, flush=True)
    return max(ratios) <= 15


EDITED_NODES = 10_000


def edit_seconds(count, in_a_body):
    """The CPU seconds of each edit of a chain, which each copies whole."""
    import tensorplay as tp

    with tp.Graph() as graph:
        x, fed = tp.Variable(START), tp.Variable(START)
        step = functools.partial(chain, tp, count=count)
        y = in_scan(tp, step, x) if in_a_body else step(x)
    sines = [node.outputs[0] for node in graph.nodes if node.op == "sin"]
    doubled = {each: each + each for each in sines[::10]}

    def imported():
        with tp.Graph():
            tp.rewrite.import_graph(graph)

    edits = {
        "extract": lambda: tp.rewrite.extract(y),
        "import_graph": imported,
        "replace": lambda: tp.rewrite.replace(y, {x: fed}),
        "replace many": lambda: tp.rewrite.replace(y, doubled),
        "transform": lambda: tp.rewrite.transform(
            y, lambda node, inputs: tp.cos(*inputs) if node.op == "sin" else None
        ),
    }
    if in_a_body:  # Nothing can be computed from its tensors.
        del edits["replace many"]
    return {name: cpu_seconds(edit) for name, edit in edits.items()}


def edit_costs(in_a_body):
    edit_seconds(20, in_a_body)  # The first use loads modules.
    counts = (EDITED_NODES // 10, EDITED_NODES)
    trials = [[edit_seconds(count, in_a_body) for _ in range(2)] for count in counts]
    return [{name: min(first[name], second[name]) for name in first} for first, second in trials]


def edit_growth():
    ratios = []
    for place, in_a_body in (("chain", False), ("body", True)):
        few, many = in_new_process(edit_costs, in_a_body)
        for name, seconds in many.items():
            ratios.append(seconds / few[name])
            line = f"{place:<6}{EDITED_NODES:>8,} {name:<13}"
            print(f"{line}{seconds:>6.2f} s,{ratios[-1]:>5.1f} times a tenth", flush=True)
    return max(ratios) <= 15


def with_tensorplay():
    import tensorplay as tp

    yield
    x = tp.placeholder(START.dtype, START.shape)
    yield tp.Session().run(tp.gradients(chain(tp, x, PEER_NODES), [x])[0], {x: START})


def with_jax():
    import jax

    yield
    yield np.asarray(jax.jit(jax.grad(lambda x: chain(jax.numpy, x, PEER_NODES).sum()))(START))


def with_tensorflow():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    yield
    x = tf.placeholder(START.dtype, START.shape)
    yield tf.Session().run(tf.gradients(chain(tf, x, PEER_NODES), [x])[0], {x: START})


LIBRARIES = {"tensorplay": with_tensorplay, "jax": with_jax, "tensorflow": with_tensorflow}


def first_gradient(library):
    """The gradient, and the seconds to it from the end of the import."""
    stages = LIBRARIES[library]()
    next(stages)
    start = time.perf_counter()
    return next(stages).tolist(), time.perf_counter() - start


def in_new_process(function, *arguments, python=sys.executable):
    command = [python, __file__, "--call", json.dumps([function.__name__, *arguments])]
    environment = os.environ | {"TENSORPLAY_CACHE": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def growth(name):
    costs, largest = [], GRAPHS[name][1]
    for count in (largest // 10, largest):
        seconds, added = in_new_process(life_cycle, name, count)
        costs.append((sum(seconds.values()), added))
        stages = "".join(f"{stage:>10}{value:>6.2f} s" for stage, value in seconds.items())
        print(f"{name:<6}{count:>8,}{stages}{added / 2**20:>7.0f} MiB", flush=True)
    slower, larger = np.divide(costs[1], costs[0])
    print(f"{name:<6}ten times the nodes: {slower:.1f} times the time, {larger:.1f} the memory")
    return max(slower, larger) <= 15


def beside_peers(python):
    expected, own = in_new_process(first_gradient, "tensorplay")
    print(f"{'tensorplay':<12}{own:>7.2f} s to the first gradient", flush=True)
    ratios = []
    for peer in ("jax", "tensorflow"):
        slope, seconds = in_new_process(first_gradient, peer, python=python)
        np.testing.assert_allclose(slope, expected, rtol=1e-2, atol=1e-30)
        ratios.append(seconds / own)
        print(f"{peer:<12}{seconds:>7.2f} s{ratios[-1]:>7.1f} times ours", flush=True)
    return min(ratios) >= 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "graphs",
        nargs="*",
        default=[*GRAPHS, "bodies", "edits"],
        help="chain, fan, bodies, edits, or none",
    )
    parser.add_argument("--run-bodies", action="store_true", help="also time their first runs")
    parser.add_argument(
        "--peers",
        nargs="?",
        const=sys.executable,
        metavar="PYTHON",
        help="also time JAX and TensorFlow, in this interpreter or the one given",
    )
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        print(json.dumps(globals()[options.call[0]](*options.call[1:])))
        return 0
    checks = {name: functools.partial(growth, name) for name in GRAPHS}
    checks |= {"bodies": functools.partial(body_growth, options.run_bodies), "edits": edit_growth}
    met = [checks[name]() for name in options.graphs if name != "none"]
    met += [beside_peers(options.peers)] if options.peers else []
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
