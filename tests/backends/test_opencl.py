"""What PoCL on a large CPU would not show by itself."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from implementations import run_on
from kernel_kinds import KINDS, check_kind
from random_graphs import check_random_graph
from support import ROOT, TESTS, Feeds, assert_same, evaluate, run

import tensorplay as tp
from tensorplay.backends.opencl import device as opencl_device
from tensorplay.backends.opencl import programs
from tensorplay.backends.opencl.queue import Queue
from tensorplay.graph.dtypes import SUPPORTED_NAMES

POOR = {
    "is_processor": False,
    "has_float64": False,
    "largest_work_group": 16,
    "local_bytes": 4096,
    "argument_bytes": 1024,
    "largest_buffer": 2**18,
}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(12, 16))
def test_random_graphs_under_the_schedule_for_gpus(seed, gpu):
    check_random_graph(seed, gpu)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_for_gpus(kind, gpu):
    check_kind(kind, gpu)


@pytest.mark.sweep(6)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_for_gpus_with_unknown_sizes(kind, gpu):
    check_kind(kind, gpu, unknown_sizes=True)


def test_a_large_product_for_gpus(gpu):
    a, b = np.random.default_rng(0).normal(size=(2, 515, 40)).astype("float32")
    assert_same(evaluate(lambda a, b: a @ b.T, a, b, device=gpu), a @ b.T)


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_long_sum_for_gpus(unknown_sizes, gpu):
    x = np.full(62_500, 1.23456, "float32")
    total = evaluate(tp.sum, x, device=gpu, unknown_sizes=unknown_sizes)
    assert total == pytest.approx(77160, rel=1e-6)


def test_a_deep_product_for_gpus_keeps_its_digits(gpu):
    a = np.full((2, 20_000), 1.1, "float32")
    product = evaluate(lambda a: a @ a.T, a, device=gpu, unknown_sizes=True)
    np.testing.assert_allclose(product, a.astype(float) @ a.T.astype(float), rtol=4e-6)


@pytest.mark.parametrize("is_processor", [False, True])
def test_many_tasks_are_cut_into_several_launches(is_processor, pose, monkeypatch):
    pose(is_processor=is_processor)
    launched, enqueue = [], programs.cl.enqueue_nd_range_kernel

    def spy(queue, kernel, items, group):
        launched.extend(items)
        return enqueue(queue, kernel, items, group)

    monkeypatch.setattr("tensorplay.backends.opencl.queue._MOST_WORK_ITEMS", 256)
    monkeypatch.setattr(programs.cl, "enqueue_nd_range_kernel", spy)
    x = np.random.default_rng(0).normal(size=(301, 70)).astype("float32")
    variable = tp.Variable(x)
    sums, doubled = run([tp.sum(variable, axis=1), variable.assign(variable * 2)], {}, "opencl")
    assert len(launched) > 2 and max(launched) <= 256
    assert_same(sums, x.sum(axis=1))
    assert_same(doubled, x * 2)


def test_gpus_share_work_in_groups(gpu):
    x, session = tp.placeholder("float32", (64, 512)), tp.Session(device=gpu)
    for y in (x @ x.T + 1, tp.sum(x, axis=1)):
        assert all(word in session.plan(y).source for word in ("__local", "barrier"))
    # Here neighbouring work-items read neighbouring elements without any help.
    assert "barrier" not in session.plan(tp.sum(x, axis=0)).source


def test_a_scatter_for_gpus_has_the_bits_of_a_serial_loop(gpu):
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 50, 3000), rng.normal(size=(3000, 3)).astype("float32")
    expected = np.zeros((50, 3), "float32")
    np.add.at(expected, rows, values)
    actual = evaluate(
        lambda i, v: tp.zeros((50, 3), dtype="float32").at[i].add(v), rows, values, device=gpu
    )
    np.testing.assert_array_equal(actual, expected)


SCALAR_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "float": 4, "double": 8}
VECTOR = rf"u?({'|'.join(SCALAR_BYTES)})(2|4|8|16)"


def widest_built_in_call(source):
    """The bytes of the widest vector that a built-in function is given or returns."""
    widest, declared = 0, {}
    for line in source.splitlines():
        if found := re.match(rf" *{VECTOR} (\w+)", line):
            declared[found[3]] = (SCALAR_BYTES[found[1]], int(found[2]))
        elif found := re.match(r" *(?:for \()?\w+ (\w+) =", line):
            declared.pop(found[1], None)
        for call in re.finditer(r"\b(?!as_|kernel|any_kernel|_)(\w+)\(", line):
            depths = np.cumsum([(c == "(") - (c == ")") for c in line[call.end() :]])
            arguments = line[call.end() :][: np.argmax(depths < 0)]
            sizes = [
                declared[name][0] * (len(lanes) or declared[name][1])
                for name, lanes in re.findall(r"\b([rt]\d+)(?:\.s(\w+))?", arguments)
                if name in declared
            ]
            spelled = re.findall(rf"{VECTOR}(?!\d)", f"{call[1]} {arguments}")
            widest = max([widest, *sizes, *(SCALAR_BYTES[kind] * int(n) for kind, n in spelled)])
    return widest


@pytest.mark.parametrize(
    ("source", "width"),
    [
        ("long8 r1 = x;\nint8 r2 = convert_int8(r1);", 64),
        ("int8 r1 = x;\nlong8 r2 = convert_long8(r1);", 64),
        ("int16 r1 = x;\nint r2 = all(r1);", 64),
        ("int16 r1 = x;\nfor (long r1 = 0; r1 < 2; r1 += 1) {\nint r2 = convert_int(r1);", 0),
        ("double8 r1 = x;\ndouble8 r2 = (double8)(sqrt(r1.s0123), sqrt(r1.s4567)) + r1;", 32),
    ],
)
def test_wide_calls_are_recognised(source, width):
    assert widest_built_in_call(source) == width


def test_no_built_in_function_takes_or_gives_a_vector_of_over_32_bytes(pose):
    pose(is_processor=True, vector_bytes=64)
    session, feeds = tp.Session(device="opencl"), Feeds()
    fetches = [function(*map(feeds, arrays)) for function, *arrays in KINDS.values()]
    # Beside float32, every type has 16 lanes.
    narrow = feeds(np.ones(37, "float32"))
    for dtype in SUPPORTED_NAMES[:-2]:
        x = feeds(np.ones(37, dtype))
        fetches += [tp.where(narrow > 0, x, x.astype(other)) for other in SUPPORTED_NAMES[:-2]]
        fetches += [tp.where(x < x[::-1], narrow, 2), tp.pad(x, 3), narrow.astype(dtype)]
    for x in (narrow, feeds(np.ones(37))):
        functions = [tp.sqrt, tp.floor, tp.sin, tp.tanh, tp.atan, tp.round, tp.special.gammaln]
        fetches += [x**x, x % 3, tp.hypot(x, 2), *(function(x) for function in functions)]
    source = session.plan(fetches, feeds).source
    assert all(word in source for word in ("long16", "double8", "all(", "convert_", "sqrt("))
    assert widest_built_in_call(source) == 32


def test_kernels_for_a_processor_keep_no_array_on_the_stack(pose):
    pose(is_processor=True)
    x = tp.placeholder("float32", (1024, 1024))
    assert not re.search(r" b\d+\[\d+\]", tp.Session(device="opencl").plan(x @ x).source)
    assert "alloca" not in tp.Session().plan(x @ x).source


def under_oclgrind(*arguments):
    """What the simulator logs of a Python command that frees no buffer, and the process."""
    return run_on("oclgrind", *arguments, OCLGRIND_UNINITIALIZED="1")[::-1]


# Kinds whose work-items share memory or write to the same places; and those with ragged vectors.
SIMULATED = {
    "groups": ["rows", "sum in parts", "product", "scatter", "running sum", "counting sort"],
    "vectors": ["map", "pad and join", "rows", "product", "gather", "scatter"],
}


@pytest.mark.parametrize("are_all", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("schedule", SIMULATED)
def test_oclgrind_finds_nothing(schedule, are_all):
    kinds = KINDS if are_all else SIMULATED[schedule]
    log, done = under_oclgrind(TESTS / "kernel_kinds.py", schedule, *kinds)
    assert not log[:3000]
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_oclgrind_finds_nothing_in_attention_of_several_blocks_and_slabs():
    script = """
import numpy as np
from kernel_kinds import KINDS, main
query, key, bias = np.random.default_rng(0).normal(size=(3, 70, 70)).astype("float32")
KINDS["blocks"] = KINDS["masked attention"][0], query[:, :19], key[:67, :19], bias[:, :67]
main("groups", ["blocks"])
"""
    log, done = under_oclgrind("-c", script)
    assert not log[:3000]
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_oclgrind_finds_nothing_in_any_shape_of_tile(tmp_path):
    log, done = under_oclgrind(TESTS / "tile_shapes.py")
    assert not log[:3000]
    assert done.returncode == 0, done.stderr


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("fault", "report"),
    [
        (
            "real = Builder.barrier; Builder.barrier = lambda c: Barrier() in c.body or real(c)",
            "data race",
        ),
        ("Builder.smaller = lambda _, first, second: first", "Invalid read"),
        ("tiles._WorkGroupTiles._stage = lambda *_: None", "ninitialized"),
    ],
)
def test_oclgrind_finds_a_planted_fault(fault, report):
    script = (
        "import kernel_kinds; from tensorplay.compiler.codegen.gpu import tiles;"
        "from tensorplay.compiler.kernel_ir.builder import Barrier, Builder;"
        f"{fault}; kernel_kinds.main('groups', ['transposed product'])"
    )
    assert report in under_oclgrind("-c", script)[0]


@pytest.mark.sweep(6)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_on_a_poor_device(kind, pose):
    pose(**POOR)
    if any(array.dtype == "float64" for array in KINDS[kind][1:]):
        with pytest.raises(RuntimeError, match="no float64") as caught:
            check_kind(kind, "opencl")
        assert "kernel_kinds.py" in str(caught.value)
    else:
        check_kind(kind, "opencl")


def test_float32_ranges_need_no_float64(pose):
    pose(**POOR)
    x = np.ones(8, "float32")
    for spaced, bounds in (("arange", (0.1, 0.85, 0.1)), ("linspace", (0, 0.3, 8))):
        steps = getattr(tp, spaced)(*bounds, dtype="float32")
        actual = evaluate(lambda x, steps=steps: x * steps, x, device="opencl")
        np.testing.assert_array_equal(actual, getattr(np, spaced)(*bounds).astype("float32"))


def test_groups_of_one(pose):
    pose(is_processor=False, largest_work_group=1)
    for kind in ("rows", "product"):
        check_kind(kind, "opencl")


def test_a_training_step_on_a_poor_device(pose):
    pose(**POOR)
    rng, feeds = np.random.default_rng(0), Feeds()
    x, labels = feeds(rng.normal(size=(500, 100)), "float32"), feeds(rng.integers(0, 9, 500))
    weights = [tp.Variable(rng.normal(0, 0.1, (100, 100)).astype("float32")) for _ in range(2)]
    hidden = tp.nn.dropout(tp.nn.layer_norm(x @ weights[0]), rate=0.5)
    loss = tp.nn.cross_entropy(tp.tanh(hidden) @ weights[1], labels)
    step = tp.optim.SGD(0.1).minimize(loss)
    fetches = [step[weight] for weight in weights]
    with tp.Session(device="opencl", seed=0) as session:
        actual = session.run(fetches, feeds)
        assert session.peak_bytes > 2 * POOR["largest_buffer"]
    for pair in zip(actual, run(fetches, feeds, "reference", seed=0), strict=True):
        assert_same(*pair)


def test_many_operands_stay_within_1024_bytes_of_arguments(pose):
    pose(**POOR)
    arrays = np.random.default_rng(0).normal(size=(70, 5)).astype("float32")
    total = evaluate(lambda *xs: tp.add_n(xs), *arrays, device="opencl")
    assert_same(total, arrays.sum(axis=0))


@pytest.mark.parametrize(
    ("abilities", "entries"),
    [
        ({"is_processor": True}, 1),
        ({"is_processor": False}, 2),
        # Room for either kernel's arguments, but not for one's buffers with the other's sizes.
        ({"is_processor": True, "argument_bytes": 8 * (2 * 5 + 5)}, 2),
    ],
)
def test_a_processors_kernels_share_an_entry_if_its_arguments_fit(abilities, entries, pose):
    pose(**abilities)
    terms, free = (
        [tp.placeholder("float32", (3,)) for _ in range(4)],
        tp.placeholder("float32", (None,)),
    )
    arrays = [*np.arange(12, dtype="float32").reshape(4, 3), np.arange(7, dtype="float32")]
    fetches, feeds = [tp.add_n(terms), -free], dict(zip([*terms, free], arrays, strict=True))
    with tp.Session(device="opencl") as session:
        total, negated = session.run(fetches, feeds)
        assert session.plan(fetches, feeds).source.count("__kernel") == entries
    assert_same(total, sum(arrays[:4]))
    assert_same(negated, -arrays[4])


@pytest.mark.parametrize(
    ("abilities", "kind", "message"),
    [
        ({"argument_bytes": 64}, RuntimeError, "limit of 64 bytes of arguments"),
        ({"local_bytes": 512}, RuntimeError, "limit of 512 bytes of local memory"),
        ({"largest_buffer": 4096}, MemoryError, "largest buffer of .*, 4,096 bytes"),
        ({"memory_bytes": 20_000}, MemoryError, "the limit is 20,000"),
    ],
)
def test_a_limit_that_is_passed_is_named(abilities, kind, message, pose):
    pose(is_processor=False, **abilities)
    with pytest.raises(kind, match=message):
        evaluate(tp.matmul, *np.ones((2, 64, 64), "float32"), device="opencl")


def test_a_run_waits_once_and_only_feeds_and_fetches_cross_the_bus(opencl, monkeypatch):
    monkeypatch.setattr("tensorplay.backends.opencl.runner._LONG_RUN", float("inf"))
    x, w = tp.placeholder("float32", (8, 50)), tp.Variable(np.ones((50, 30), "float32"))
    labels = tp.placeholder("int64", (8,))
    loss = tp.nn.cross_entropy(tp.tanh(x @ w / 50) * np.arange(30, dtype="float32"), labels)
    with tp.Session(device=opencl) as session:
        step = session.compile([loss, tp.optim.Adam().minimize(loss)], [x, labels])
        step(np.ones((8, 50)), np.arange(8))
        calls = []

        def spy(name, original):
            def method(queue, *arguments):
                calls.append((name, *(array.shape for array in arguments[1:])))
                return original(queue, *arguments)

            monkeypatch.setattr(Queue, name, method)

        for name in ("read", "write", "wait", "launcher"):
            spy(name, getattr(Queue, name))
        step(np.ones((8, 50)), np.arange(8))
        *copies, (_, record), last = calls
        assert sorted(copies) == [("read", ()), ("write", (8,)), ("write", (8, 50))]
        assert np.prod(record) < 8 and last == ("wait",)

        # The commit was enqueued before anything was known of the check.
        before = session.run(w)
        with pytest.raises(IndexError):
            step(np.ones((8, 50)), np.arange(8) + 25)
        np.testing.assert_array_equal(session.run(w), before)
        step(np.ones((8, 50)), np.arange(8))
        assert (session.run(w) != before).any()


def test_programs_are_kept_on_disk(pose, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    pose(caches_programs=False)
    made_from, program = [], programs.cl.Program

    def spy(context, *arguments):
        made_from.append("source" if len(arguments) == 1 else "binary")
        return program(context, *arguments)

    def in_a_new_process():
        opencl_device._cache_of.cache_clear()
        made_from.clear()
        assert evaluate(lambda x: x * 41, np.int32(2), device="opencl") == 82
        return made_from

    monkeypatch.setattr(programs.cl, "Program", spy)
    assert in_a_new_process() == ["source"]
    assert in_a_new_process() == ["binary"]
    monkeypatch.setattr(programs, "cached", lambda *_: b"the format of another driver")
    assert in_a_new_process() == ["binary", "source"]


def test_a_wrong_pyopencl_ctx_is_reported(opencl):
    done = subprocess.run(
        [sys.executable, "-m", "tensorplay", "devices"],
        cwd=ROOT,
        env=os.environ | {"PYOPENCL_CTX": "no such platform"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "PYOPENCL_CTX names no device" in done.stderr


def test_a_home_that_cannot_be_written(opencl, tmp_path):
    (tmp_path / "file").touch()
    folders = {"XDG_CACHE_HOME": tmp_path / "file" / "cache", "POCL_CACHE_DIR": tmp_path / "pocl"}
    script = "import tensorplay as tp; print(tp.Session(device='opencl').run(tp.Variable(2) * 3))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT,
        env=os.environ | {name: str(path) for name, path in folders.items()},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "6\n", done.stderr
