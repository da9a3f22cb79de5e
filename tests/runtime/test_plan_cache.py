"""Plans on disk. A wrong hit would be a silent wrong answer, so most tests here try to get one."""

import dataclasses
import json
import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from fuzzing.cases import outcome, random_case
from fuzzing.verdicts import require_same_bits
from kernel_kinds import KINDS
from support import ROOT, Feeds, assert_same, here, output_of, run, unique

import tensorplay as tp
from tensorplay.backends.cpu.jit import compile_functions
from tensorplay.compiler import observers, pipeline
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.steps import Buffer
from tensorplay.graph.modes import setting
from tensorplay.registry import declare_op, register_kernel
from tensorplay.runtime import disk_cache, layouts, plan_cache, source_version

MIB = 2**20


def spelt_out(data, numbers):
    """A plan as nested lists, in which a buffer or a kernel that is met again is its number."""
    if isinstance(data, Buffer | Kernel):
        if data in numbers:
            return numbers[data]
        numbers[data] = len(numbers)
    if dataclasses.is_dataclass(data):
        fields = [getattr(data, field.name) for field in dataclasses.fields(data)]
        return [type(data), *spelt_out(fields, numbers)]
    if isinstance(data, Mapping):
        return spelt_out(list(data.items()), numbers)
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        kind = [type(data)] if hasattr(data, "_fields") else []
        return [*kind, *(spelt_out(item, numbers) for item in data)]
    return data


@pytest.fixture
def hits(tmp_path, monkeypatch):
    """Turns the cache on, and notes whether each plan came from it. One that did is made afresh."""
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(source_version, "IMPORTED_AT_NS", math.inf)
    hits, compile_program = [], pipeline.compile_program

    def miss(*arguments):
        hits[-1] = False
        return compile_program(*arguments)

    def plan_for(program, sizes, placement, limit, save_memory_at=None):
        hits.append(True)
        plan = plan_cache.plan_for(program, sizes, placement, limit, save_memory_at)
        if hits[-1]:
            fresh = compile_program(program, sizes, placement, save_memory_at)
            assert spelt_out(plan, {}) == spelt_out(fresh, {})
        return plan

    monkeypatch.setattr(pipeline, "compile_program", miss)
    monkeypatch.setattr(layouts, "plan_for", plan_for)
    with setting(observers._observers, ()):
        yield hits


def results(build, argument, device="cpu"):
    """The fetches of `build(feeds, argument)` in a new graph, and then its variables."""
    with tp.Graph() as graph, tp.Session(device=device) as session:
        fetches = build(feeds := Feeds(), argument)
        arrays = [array for array in session.run(list(fetches), feeds) if array is not None]
        return arrays + (session.run(graph.variables) if graph.variables else [])


def row(length=6, dtype="float64"):
    return np.arange(1, length + 1, dtype=dtype)


def nan(payload):
    return np.array(0x7FF8000000000000 + payload, "uint64").view("float64").item()


def unknown(feeds, array, shape):
    feeds[x := tp.placeholder(array.dtype, shape)] = array
    return x


def host_op(**options):
    return declare_op(unique("host"), **options)


SPELL = host_op(compute=lambda x, tag: x + len(repr(tag)), elementwise=True)
SIGNED = host_op(compute=lambda x, tag: np.copysign(x, np.ravel(tag)[0].real), elementwise=True)
DOUBLE, TRIPLE = (host_op(compute=partial(np.multiply, k), elementwise=True) for k in (2, 3))
ORDERED = host_op(compute=partial(np.multiply, 2), elementwise=True, ordered=True)


def two_calls(op, first):
    def build(feeds, second):
        x = feeds(row())
        return [op(x, tag=first), op(x, tag=second)]

    return build


def two_constants(length):
    def build(feeds, last):
        x, other = feeds(row(length)), row(length)
        other[-1] = last
        return [x * tp.constant(row(length)), x + tp.constant(other)]

    return build


def large_constants(feeds, are_same):
    """An expansion is built once for each node, and these two may share an array."""
    first, second = tp.constant(row(600)), tp.constant(-row(600))
    if are_same:
        second = tp.graph.subgraphs.copy_node(first.node, [])[0]
    return [feeds(row(600)) * first + second]


def edges(feeds, order):
    xs = [feeds(row() * k) for k in (1, 3)]
    return [xs[order[0]] - xs[order[1]], xs[0] * xs[1]]


def fetched(feeds, order):
    x = feeds(row())
    ys = [tp.sin(x), tp.cos(x)]
    return [ys[0] + ys[1], *(ys[i] for i in order)]


def feed_order(feeds, step):
    xs = [tp.placeholder("float64", ()) for _ in range(2)]
    feeds.update(list(zip(xs, (1.0, 5.0), strict=True))[::step])
    return [xs[0] - xs[1]]


def assigned(feeds, which):
    variables = [tp.Variable(row() * k) for k in (1, 2)]
    return [variables[which].assign(variables[0] * variables[1])]


def loop_body(feeds, function):
    return [tp.scan(lambda c, x: (function(c, x), ()), np.float64(1), feeds(row()))[0]]


def body_results(feeds, step):
    def body(carry, x):
        return (carry[0] * x, carry[1] + x)[::step], ()

    return tp.scan(body, (np.float64(1), np.float64(2)), feeds(row()))[0]


def captured(feeds, which):
    xs = [feeds(row() * k) for k in (1, 2)]
    return [tp.cond(xs[0][0] < xs[1][0], lambda: xs[which] * 2, lambda: xs[1 - which])]


def branch_output(feeds, which):
    x = feeds(row())
    return [tp.cond(x[0] > 0, lambda: (tp.sin(x), tp.cos(x)), lambda: (x, -x))[which]]


def named_sizes(feeds, argument):
    name, length = argument
    x, y = unknown(feeds, row(3), ("n",)), unknown(feeds, row(length), (name,))
    return [tp.sum(x), tp.sum(y)]


def broadcast(feeds, length):
    return [unknown(feeds, row(length), (None,))[:, None] + unknown(feeds, row(3), (None,))]


def scatter(feeds, count):
    updates = unknown(feeds, np.full(count, 0.1, "float32"), (None,))
    return [tp.zeros(2, "float32").at[unknown(feeds, np.zeros(count, int), (None,))].add(updates)]


def factorised(feeds, side):
    return [tp.linalg.cholesky(unknown(feeds, np.eye(side) + 1, (None, None)))]


def host_pair(feeds, ops):
    x = feeds(row())
    return [op(x) for op in ops]


def namesakes(feeds, which):
    builders = [
        declare_op("declared_twice", compute=partial(np.multiply, k), elementwise=True)
        for k in (2, 3)
    ]
    return host_pair(feeds, [builders[0], builders[which]])


def terms(feeds, step):
    x = feeds(row())
    return [tp.accumulate_n([tp.sin(x), tp.cos(x), tp.exp(x)][::step])]


# A builder, and arguments for which its programs are nearly the same.
NEAR_MISSES = {
    "op": (lambda feeds, f: [f(feeds(row()))], tp.sin, tp.cos),
    "type": (lambda feeds, dtype: [-feeds(row(6, dtype))], "int64", "float64", "float32"),
    "shape": (lambda feeds, shape: [tp.sum(feeds(row().reshape(shape)), 0)], (2, 3), (3, 2)),
    "axis": (lambda feeds, axis: [tp.sum(feeds(row(4).reshape(2, 2)), axis)], 0, 1),
    "scalar": (lambda feeds, k: [feeds(row()) * k], 0.0, -0.0, 1.0, np.nextafter(1, 2)),
    "NaN": (lambda feeds, k: [tp.where(feeds(row()) > 2, k, 0.0)], nan(1), nan(2), -nan(1)),
    "integer": (lambda feeds, k: [feeds(row(6, "int64")) + k], -1, -2, 2**53, 2**53 + 1),
    "attribute's type": (two_calls(SPELL, 1), 1, True, 1.0, "1", b"1", (1,), 1 + 0j, None),
    "nesting": (two_calls(SPELL, ((1,), 2)), ((1,), 2), ((1, 2),), (1, (2,)), {"1": 2}),
    "attribute's sign": (two_calls(SIGNED, 0.0), 0.0, -0.0),
    "array attribute": (two_calls(SIGNED, np.zeros(2000)), np.zeros(2000), -np.zeros(2000)),
    "small constants": (two_constants(2), 2, 7),
    "largest small constants": (two_constants(512), 512, 7),
    "large constants": (large_constants, True, False),
    "edges": (edges, (0, 1), (1, 0), (1, 1)),
    "fetches": (fetched, (0, 1), (1, 0), (0,), (1,)),
    "feeds": (feed_order, 1, -1),
    "assignment": (assigned, 0, 1),
    "body": (loop_body, tp.subtract, tp.divide, lambda c, x: x - c),
    "body's results": (body_results, 1, -1),
    "captures": (captured, 0, 1),
    "liveness": (branch_output, 0, 1),
    "dimension names": (named_sizes, ("n", 3), ("m", 4)),
    "pattern of sizes": (broadcast, 1, 0, 5),
    "summation": (scatter, 5, 100_000),
    "algorithm": (factorised, 3, 40),
    "declarations": (host_pair, (DOUBLE, DOUBLE), (DOUBLE, TRIPLE), (ORDERED, ORDERED)),
    "declarations of one name": (namesakes, 0, 1),
    "order of terms": (terms, 1, -1),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_nearly_equal_programs_get_their_own_plans(name, hits):
    build, *arguments = NEAR_MISSES[name]
    first = [results(build, argument) for argument in arguments]
    hits.clear()
    for argument, earlier in zip(arguments, first, strict=True):
        again = results(build, argument)
        assert [array.tobytes() for array in again] == [array.tobytes() for array in earlier]
        for pair in zip(again, results(build, argument, "reference"), strict=True):
            assert_same(*pair)
    assert len(hits) >= len(arguments) and all(hits)


def variable_times(feeds, k):
    return [tp.Variable(row() * k, name=f"v{k}") * feeds(row())]


@pytest.mark.parametrize(
    ("build", "first", "second"),
    [
        (variable_times, 1, 2),
        *((two_constants(length), length, 7) for length in (513, 1024, 2**14)),
        (broadcast, 2, 5),
        (factorised, 3, 4),
    ],
)
def test_programs_that_differ_in_what_only_a_run_reads_share_a_plan(build, first, second, hits):
    results(build, first)
    hits.clear()
    for pair in zip(results(build, second), results(build, second, "reference"), strict=True):
        assert_same(*pair)
    assert hits[0]


def test_each_field_of_a_program_has_been_considered_for_the_key():
    described = {
        "nodes",
        "feeds",
        "fetches",
        "groups",
        "live",
        "assignments",
        "fallbacks",
        "replacements",
        "without_float64",
    }
    derived = {
        "numbered",
        "numbers",
        "calls",
        "scatters",
        "has_ordered_ops",
        "size_feeds",
        "implicit_feeds",
    }
    assert {field.name for field in dataclasses.fields(Program)} == described | derived


def test_random_graphs_give_the_same_bits_from_one_cache(hits):
    seeds = range(1000, 1020)
    first = [outcome(random_case(seed), "cpu") for seed in seeds]
    hits.clear()
    for seed, earlier in zip(seeds, first, strict=True):
        require_same_bits(earlier, outcome(random_case(seed), "cpu"))
    assert len(hits) >= len(seeds) and all(hits)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("is_processor", [None, True, False], ids=["cpu", "opencl", "opencl-gpu"])
def test_every_kind_of_kernel_comes_back_whole(is_processor, hits, request):
    if is_processor is not None:
        request.getfixturevalue("pose")(is_processor=is_processor)
    device, feeds = "cpu" if is_processor is None else "opencl", Feeds()
    outputs = [y for function, *arrays in KINDS.values() for y in function(*map(feeds, arrays))]
    first, second = (tp.Session(device=device).plan(outputs, feeds) for _ in range(2))
    assert hits == [False, True] and first == second and first.source == second.source


def test_devices_and_their_abilities_pick_the_plan(hits, opencl, pose):
    def plan(home, mark):
        with tp.Graph():
            with tp.device(mark) if mark else nullcontext():
                total = tp.Variable(row())
            y = tp.sin(tp.placeholder("float64", (6,)))
            tp.Session(device=home).plan([tp.sum(y), total.assign(y)])

    places = [("cpu", None), ("cpu", opencl), (opencl, None), (opencl, "cpu")]
    for place in places * 2:
        plan(*place)
    pose(is_processor=False)
    plan(opencl, None)
    assert hits == [False] * 4 + [True] * 4 + [False]


def test_a_missing_device_is_reported_as_without_a_cache(hits):
    with tp.device("opencl:99"):
        y, line = -tp.Variable(1.0), here()
    with pytest.raises(tp.TensorPlayError, match="marked for 'opencl:99'") as caught:
        run(y)
    assert line in str(caught.value)


WRITES = "define i32 @f(ptr %b, ptr %s) {{ %at = getelementptr ptr, ptr %b, i64 1\n"
WRITES += "%y = load ptr, ptr %at\n store double {}, ptr %y\n ret i32 0 }}"


def test_a_plugins_kernel_is_asked_for_again(hits):
    name, addresses = unique("marked"), {}
    build, feeds = declare_op(name, expand=lambda x: x * 2), Feeds(unknown_sizes=True)
    register_kernel(name, device="cpu")(lambda x: addresses.get(x.shape[0]))
    functions = [compile_functions(WRITES.format(k), ["f"])[0] for k in (7.0, 8.0)]
    addresses |= {2: functions[0].address, 4: functions[1].address}
    y = build(x := feeds(row()))
    assert [run(y, {x: row(length)})[0] for length in (2, 3, 4, 5)] == [7, 2, 8, 2]
    assert hits == [False, False, True, True]


def test_an_order_for_little_memory_is_kept_for_its_own_sizes(hits):
    xs = [tp.placeholder("float32", (None,)) for _ in range(8)]
    sums = [tp.sum(x) for x in xs]
    for length in (MIB // 4, MIB // 4, MIB // 5):
        feeds = {x: np.ones(length, "float32") for x in xs}
        assert run(sums, feeds, memory_limit=2 * MIB) == [length] * 8
    assert hits == [False, False, True, True, True, False]


def test_errors_and_reports_name_the_present_nodes(hits):
    def first(x, i):
        return tp.identity(tp.sin(x)[i], name="first"), here()

    def second(x, i):
        return tp.identity(tp.sin(x)[i], name="second"), here()

    reports = []
    for build in (first, second):
        with tp.Graph() as graph, tp.Session() as session:
            feeds = Feeds()
            y, line = build(feeds(row()), index := feeds(2))
            with pytest.raises(IndexError) as caught:
                session.run(y, feeds | {index: 9})
            assert line in str(caught.value)
            plan, profile = session.plan(y, feeds), session.profile(y, feeds)
        kernels = [*plan.kernels, *sorted(profile.kernels, key=lambda kernel: kernel.name)]
        nodes = [node for kernel in kernels for node in kernel.nodes]
        assert nodes and all(node.graph is graph and str(node.source) == line for node in nodes)
        message = str(caught.value).replace(line, "")
        reports.append((message, plan.source, plan.peak_bytes, [node.name for node in nodes]))
    assert hits == [False, True] and reports[0] == reports[1]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b.replace(b"1", b"2") + b" "]
)
def test_damaged_entries_are_misses(damage, hits, tmp_path):
    expected = results(edges, (0, 1))
    for path in tmp_path.glob("cache/*/*.code"):
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(results(edges, (0, 1)), expected)
    assert hits == [False, False, True]


def test_an_observer_sees_the_stages_of_a_plan_that_is_cached(hits):
    stages = []
    results(edges, (0, 1))
    with observers.observing(lambda name, _: stages.append(name)):
        results(edges, (0, 1))
    assert hits == [False, False] and "plan" in stages


def test_an_attribute_of_a_users_class_is_never_cached(hits):
    class Tag(int):
        pass

    for _ in range(2):
        results(two_calls(SPELL, 1), Tag(1))
    assert hits == [False, False]


def test_without_a_cache_nothing_is_hashed(hits, monkeypatch):
    monkeypatch.setenv("TENSORPLAY_CACHE", "")
    monkeypatch.setattr(disk_cache, "key_for", pytest.fail)
    monkeypatch.setattr(source_version, "_digest", pytest.fail)
    monkeypatch.setattr(plan_cache, "describe_inputs", pytest.fail)
    assert run(tp.Variable(2.0) * 0.8125) == 1.625


# It prints a loss, and counts of: plans made, kernels compiled, modules given to LLVM, statements
# decoded, and the compiler's later stages that were imported.
TRAINING = """
import json, sys, numpy as np, tensorplay as tp
from tensorplay import nn
from tensorplay.backends.cpu import jit
from tensorplay.compiler.plan import kernel_encoding
from tensorplay.runtime import kernel_cache, plan_cache

counts = dict.fromkeys(["plans", "kernels", "modules", "bodies"], 0)
def count(name, owner, function, amount=lambda *_: 1):
    real = getattr(owner, function)
    def counted(*arguments):
        counts[name] += amount(*arguments)
        return real(*arguments)
    setattr(owner, function, counted)
count("plans", plan_cache, "encode_plan")
count("kernels", kernel_cache.KernelCache, "_compile", lambda _, batch, keys: len(batch))
count("modules", jit, "_object_code")
count("bodies", kernel_encoding, "_statement")

device, scale = sys.argv[1], float(sys.argv[2])
nn.init.seed(0)
model = nn.Sequential(nn.Linear(6, 4), nn.relu, nn.Linear(4, 3))
loss = nn.cross_entropy(model(scale * tp.Variable(np.ones((2, 6), "float32"))), [0, 2])
value = tp.Session(device=device).run([loss, tp.optim.SGD(0.1).minimize(loss)])[0]
stages = ("compiler.pipeline", "compiler.fusion", "compiler.kernel_ir.builder", "cpu.render")
counts["imports"] = sum(name.endswith(stages) for name in sys.modules)
print(json.dumps([float(value), counts]))
"""


def test_a_second_process_neither_plans_nor_compiles(compiled_device, tmp_path):
    def train(scale, hash_seed):
        caches = {"TENSORPLAY_CACHE": tmp_path / "ours", "POCL_CACHE_DIR": tmp_path / "driver"}
        text = output_of(TRAINING, compiled_device, scale, PYTHONHASHSEED=hash_seed, **caches)
        return *json.loads(text), {*tmp_path.rglob("*.code"), *tmp_path.glob("driver/*/**/*.so")}

    (loss, cold, files), (again, warm, same_files) = train(2, hash_seed=1), train(2, hash_seed=2)
    assert cold["plans"] == 1 and cold["kernels"] > 8 and cold["imports"] > 0
    assert again == loss and set(warm.values()) == {0} and same_files == files

    other, edited, _ = train(3, hash_seed=3)
    assert other != loss and edited["plans"] == 1 and 0 < edited["kernels"] <= 3


VERSION = """
import pathlib, sys, tensorplay.runtime.source_version as own
if edit := sys.argv[1]:
    pathlib.Path(edit).write_text(pathlib.Path(edit).read_text() + "#")
print(own.source_version())
"""


def test_the_version_follows_the_source(tmp_path, monkeypatch):
    for name in ("tensorplay", "graph", "registry"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "setup.cfg", tmp_path)
    monkeypatch.chdir(tmp_path)

    def version(edit=""):
        return output_of(VERSION, edit, folders=[tmp_path]).strip()

    versions = [version()]
    assert versions == [source_version._digest()]
    for edit in ("tensorplay/compiler/target.py", "registry/op.py"):
        # A process whose source changes under it cannot know which code it runs.
        assert version(edit) == "None"
        versions.append(version())
    assert len(set(versions) - {"None"}) == 3
