"""Each check of each verifier fails on a planted fault. Every other test has them pass."""

import ast
import threading
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fuzzing.cases import random_case
from support import HOSTILE_NAMES, ROOT

import tensorplay as tp
from tensorplay.compiler import observers, pipeline
from tensorplay.compiler.codegen.implementations import place
from tensorplay.compiler.codegen.parts import Kernels
from tensorplay.compiler.frontend.program import make_program
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.fusion import blocks
from tensorplay.compiler.invariants import VerificationError
from tensorplay.compiler.kernel_ir import instructions as ir
from tensorplay.compiler.kernel_ir.accesses import accesses_of
from tensorplay.compiler.loop_ir.formula import Term
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, atom
from tensorplay.compiler.plan.steps import HostCall, Launch, LoopStep, PluginCall, Role, Transfer
from tensorplay.compiler.plan.streaming import streamed
from tensorplay.compiler.target import Target
from tensorplay.compiler.verification import verify
from tensorplay.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from tensorplay.registry import ops
from tensorplay.runtime.implicit_feeds import ImplicitFeeds

VECTORS = Target(32, 16, 32, False, True, calls_c=True)
GPU = Target(0, 0, 2**15, True, True, largest_work_group=64, local_bytes=2**14)


def compiled(target=VECTORS, inlines=True):
    """Each stage of a program that has a value of every pattern, and a step of most kinds."""
    with tp.Graph():
        x, m = tp.placeholder("float64", ("n", 4)), tp.placeholder("float64", (12, 12))
        i, w = tp.placeholder("int64", (3,)), tp.Variable(np.ones(4))
        last, _ = tp.scan(lambda carry, row: (tp.tanh(carry * w + row), ()), tp.sin(w), x)
        square = m @ m.T
        fetches = [
            *(last, tp.mean(x, axis=1), tp.cumulative_sum(m[i], axis=1), m.at[i].add(1.0)),
            *(
                tp.concat([m[2:5], m]),
                tp.pad(m, 1),
                ops.complete_basis(m),
                tp.reshape(m, (6, 24)) < 0,
            ),
            tp.exp(square - tp.max(square, axis=1, keepdims=True).T),
            tp.group(w.assign(w + last)),
        ]
    stages = {}
    program = make_program(fetches, [x, m, i], lambda _: inlines)
    if not inlines:
        return SimpleNamespace(program=program)
    sizes = Sizes(program, [np.ones((5, 4)), np.eye(12), np.arange(3)])
    with observers.observing(stages.__setitem__):
        pipeline.compile_program(
            program, sizes, place(program, sizes, lambda _: "cpu", lambda _: target)
        )
    return SimpleNamespace(**stages)


def put(frozen, **fields):
    for name, new in fields.items():
        object.__setattr__(frozen, name, new)


def node(c, op):
    return next(each for each in c.program.numbered if each.op == op)


def value(c, op, block=None):
    return next(each for each in (block or c.tensor).live_values() if each.op == op)


def loop(c):
    return value(c, "loop").attrs["loop"]


def body(c):
    return loop(c).bodies[0][0]


def group(c, op):
    return next(g for g in (*c.fusion.groups, *c.fusion.commit) if g.anchor.op == op)


def nest(c, op):
    return c.loops.of[group(c, op)][-1]


def change_formula(c, op, change):
    own = nest(c, op)
    formula = own.bound.formula
    put(own, bound=own.bound._replace(formula=replace(formula, **change(formula))))


def change_term(c, op, term_op, change):
    def changed(formula):
        terms = list(formula.terms)
        number = next(n for n, term in enumerate(terms) if term.op == term_op)
        terms[number] = change(terms[number])
        return {"terms": tuple(terms)}

    change_formula(c, op, changed)


def change_write(c, op, change):
    change_formula(c, op, lambda f: {"writes": (*f.writes[:-1], change(f.writes[-1]))})


def moved(write, address):
    return write._replace(access=write.access._replace(address=address))


def step(c, kind):
    return next(each for each in c.plan.steps if isinstance(each, kind))


def keep_what_is_assigned(c):
    launch = next(x for x in c.plan.launches() if accesses_of(x.kernel) == ({0}, {1}))
    variable, kept = (replace(b, feed=None) for b in launch.buffers)
    put(variable, role=Role.VARIABLE)
    put(kept, role=Role.KEPT)
    packing, update = (replace(launch, buffers=(variable, b)) for b in (kept, variable))
    put(c.plan, steps=(packing,), commit=(update,))


def prepend(c, new):
    put(c.plan, steps=(new, *c.plan.steps))


def buffer(c, role):
    return next(b for each in c.plan.launches() for b in each.buffers if b.role is role)


def swap(items, first, second):
    i, j = items.index(first), items.index(second)
    items[i], items[j] = second, first


def transpose_in_place(c):
    c.fusion.overwrites[group(c, "exp").anchor] = value(c, "max")


def load_ahead_in_place(c):
    def reversed_load(term):
        return term._replace(detail=term.detail._replace(address=ZERO + 3 - term.detail.address))

    change_term(c, "add", "load", reversed_load)


def overwrite_a_result(c):
    new, old = value(c, "exp"), value(c, "scatter_add")
    c.fusion.groups.append(c.fusion.groups.pop(c.fusion.groups.index(group(c, "exp"))))
    c.fusion.overwrites[new] = old


def overwrite_a_transposed_operand(c):
    reader, old = group(c, "exp"), value(c, "matmul")
    reader.reads[old] = {None}
    c.fusion.overwrites[reader.anchor] = old


def bump(shape):
    return (*shape[:-1], shape[-1] + 1)


FAULTS = {
    "program": {
        "not defined before it": lambda c: c.program.nodes.reverse(),
        "defined twice": lambda c: c.program.nodes.append(node(c, "sin")),
        "captures are not among": lambda c: put(n := node(c, "scan"), inputs=n.inputs[:-1]),
        "not in scope": lambda c: c.program.fetches.append(node(c, "tanh").outputs[0]),
        "every node once": lambda c: c.program.numbered.reverse(),
        "but is not live": lambda c: c.program.live.remove(c.program.fetches[0]),
        "is no assignment": lambda c: c.program.assignments.update(
            dict.fromkeys(c.program.assignments, c.program.fetches[0])
        ),
        "not inlined": lambda c: setattr(c, "program", compiled(inlines=False).program),
        "is not fed": lambda c: c.program.feeds.pop(),
        "reads a tensor that is not$": lambda c: c.program.live.remove(c.program.feeds[1]),
    },
    "symbols": {
        "not defined": lambda c: c.symbols.symbols.definitions.clear(),
        r"which is not \(5, 4\)": lambda c: c.symbols.symbols._same_as.update(n0=7),
        "stands for 0 or 1": lambda c: setattr(
            c,
            "symbols",
            c.symbols._replace(sizes=Sizes(c.program, [np.ones((1, 4)), np.eye(12), np.arange(3)])),
        ),
    },
    "tensor": {
        "no state of the block": lambda c: c.tensor.assignments.update(
            {value(c, "sin"): value(c, "sin")}
        ),
        "another type or device": lambda c: c.tensor.assignments.update(
            {value(c, "state"): value(c, "exp")}
        ),
        "no buffer of its own": lambda c: c.tensor.assignments.update(
            {value(c, "state"): value(c, "state")}
        ),
        "the commit overwrites it": lambda c: c.tensor.outputs.append(value(c, "state")),
        "state of another block": lambda c: body(c).effects.append(value(c, "state")),
        "used in two blocks": lambda c: body(c).effects.append(value(c, "feed")),
        "captures nothing": lambda c: loop(c).captures.clear(),
        "inside a body": lambda c: body(c).effects.append(replace(value(c, "feed"))),
        "defined after it": lambda c: put(value(c, "exp"), serial=0),
        "on another device": lambda c: put(value(c, "exp"), device="opencl:0"),
        "only by them": lambda c: put(value(c, "exp"), inputs=(value(c, "loop"),)),
        "which is empty": lambda c: put(value(c, "state"), shape=(0,)),
        "not an op of the tensor IR": lambda c: put(value(c, "exp"), op="sum_to_shape"),
        "is complex": lambda c: put(value(c, "exp"), dtype=np.dtype("complex128")),
        "no input of that type": lambda c: put(v := value(c, "loop"), inputs=v.inputs[1:]),
        "start as a copy": lambda c: put(next(iter(loop(c).states.values())), op="negative"),
        "no initialised int64 state": lambda c: loop(c).bodies.insert(
            0, (body(c), value(c, "sin"))
        ),
        "<exp.* elementwise type rule": lambda c: put(value(c, "exp"), dtype=FLOAT32),
        "<sin.* elementwise type rule": lambda c: put(value(c, "sin"), shape=(5,)),
        "<less.* elementwise type rule": lambda c: put(value(c, "less"), dtype=INT64),
        "<where.* elementwise type rule": lambda c: put(
            v := value(c, "where"), inputs=v.inputs[::-1]
        ),
        "<fill.* generated type rule": lambda c: put(value(c, "fill"), attrs={"value": np.int8(1)}),
        "<slice.* view type rule": lambda c: value(c, "slice").attrs.update(starts=(10, 0)),
        "<pad.* view type rule": lambda c: value(c, "pad").attrs.update(starts=(3, 0)),
        "<permute_dims.* view type rule": lambda c: value(c, "permute_dims").attrs.clear(),
        "<reshape.* view type rule": lambda c: put(value(c, "reshape"), shape=(7,)),
        "concatenation type rule": lambda c: put(value(c, "concat"), shape=(16, 12)),
        "gather type rule": lambda c: put(v := value(c, "gather"), shape=bump(v.shape)),
        "scatter type rule": lambda c: put(v := value(c, "scatter_add"), shape=bump(v.shape)),
        "reduction type rule": lambda c: value(c, "sum").attrs.update(axis=(0,)),
        "cumulative type rule": lambda c: value(c, "cumulative_sum").attrs.update(axis=2),
        "contraction type rule": lambda c: put(v := value(c, "matmul"), shape=bump(v.shape)),
        "check type rule": lambda c: put(v := value(c, "check"), inputs=v.inputs[::-1]),
        "result type rule": lambda c: put(value(c, "output"), dtype=FLOAT32),
    },
    "fusion": {
        "no group computes it": lambda c: c.fusion.stored.add(replace(value(c, "exp"))),
        "more or less often": lambda c: c.fusion.copies.append(
            next(iter(c.tensor.assignments.items()))[::-1]
        ),
        "which is not stored": lambda c: c.fusion.stored.remove(value(c, "matmul")),
        "before it is written": lambda c: swap(
            c.fusion.groups, group(c, "matmul"), group(c, "exp")
        ),
        "after it is overwritten": overwrite_a_result,
        "group that lacks it": lambda c: group(c, "exp").members.clear(),
        "but can fail": lambda c: c.fusion.commit.append(group(c, "check")),
        "was not fused": lambda c: c.fusion.bodies.clear(),
        "computed by two groups": lambda c: c.fusion.groups.append(group(c, "pad")),
        "must wait for": lambda c: put(value(c, "matmul"), after=(value(c, "exp"),)),
        "does not load": lambda c: group(c, "exp").reads.pop(value(c, "matmul")),
        "only the commit may": lambda c: c.fusion.overwrites.update(
            {group(c, "pad").anchor: value(c, "feed")}
        ),
        "another type or size": transpose_in_place,
        "at other positions": overwrite_a_transposed_operand,
    },
    "loops": {
        "numbered from 1": lambda c: c.loops.checks.update(dict.fromkeys(c.loops.checks, 0)),
        "stored by no nest": lambda c: c.loops.of[group(c, "exp")].clear(),
        "do not fit its formula": lambda c: change_formula(c, "exp", lambda _: {"size_count": 3}),
        "needs a later one": lambda c: change_term(
            c, "exp", "exp", lambda t: t._replace(operands=(99,))
        ),
        "well-typed 'exp'": lambda c: change_term(
            c, "exp", "exp", lambda t: t._replace(dtype=BOOL)
        ),
        "well-typed 'gather'": lambda c: change_term(
            c, "exp", "exp", lambda t: t._replace(op="gather")
        ),
        "well-typed 'load'": lambda c: change_term(
            c, "exp", "load", lambda t: t._replace(dtype=FLOAT32)
        ),
        "well-typed 'literal'": lambda c: change_term(
            c, "pad", "literal", lambda t: t._replace(detail=b"1")
        ),
        "well-typed 'axis'": lambda c: change_term(
            c, "exp", "axis", lambda t: t._replace(detail=1)
        ),
        "well-typed 'size'": lambda c: change_term(
            c, "sum", "size", lambda t: t._replace(detail=4)
        ),
        "no serial axis": lambda c: change_term(c, "exp", "exp", lambda t: t._replace(op="sum")),
        "without a coordinate": lambda c: change_term(
            c, "exp", "axis", lambda _: Term("index", INT64, detail=ZERO)
        ),
        "ill-typed store": lambda c: change_write(c, "exp", lambda w: w._replace(value=0)),
        "wrong side": lambda c: change_write(c, "sum", lambda w: w._replace(is_final=False)),
        "several parallel points": lambda c: change_write(c, "exp", lambda w: moved(w, atom(0))),
        "elements 1 to 144": lambda c: change_write(
            c, "exp", lambda w: moved(w, w.access.address + 1)
        ),
        "elements -1 to 142": lambda c: change_write(
            c, "exp", lambda w: moved(w, w.access.address - 1)
        ),
        "loads at another address": load_ahead_in_place,
    },
    "plan": {
        "Launch.nodes holds a Node": lambda c: put(step(c, Launch), nodes=(node(c, "sin"),)),
        "holds a function": lambda c: c.plan.symbols.update(n9=lambda: 0),
        "is not a launch": lambda c: put(c.plan, commit=(step(c, HostCall),)),
        "step 0 reads .* before it is written": lambda c: put(c.plan, steps=c.plan.steps[::-1]),
        "results reads .* before it is written": lambda c: put(
            c.plan, results=(replace(c.plan.results[0]),)
        ),
        "may not write a variable": lambda c: put(c.plan, steps=c.plan.steps + c.plan.commit),
        "may not write a feed": lambda c: put(step(c, HostCall), outputs=(buffer(c, Role.FEED),)),
        "'n0', which is not defined": lambda c: c.plan.symbols.clear(),
        "on another device": lambda c: put(step(c, Launch), device="opencl:0"),
        "whose feed is None": lambda c: put(buffer(c, Role.FEED), feed=None),
        "keeps a function of a variable": keep_what_is_assigned,
        "check 9": lambda c: prepend(c, PluginCall(0, (), 9, "cpu")),
        "do not fit its kernel": lambda c: put(s := step(c, Launch), buffers=s.buffers[1:]),
        "transfer inside a loop": lambda c: put(
            step(c, LoopStep), steps=(Transfer(*c.plan.results[:2]),)
        ),
        "transfers a": lambda c: prepend(c, Transfer(*c.plan.results[2:4])),
        "no int64 state": lambda c: put(step(c, LoopStep), trips=c.plan.results[0]),
    },
}

TASK, ITEM, COUNTER, INDEX = (ir.Register(number, INT64) for number in range(4))
X, Y = (ir.Register(number, FLOAT64, 4) for number in (4, 5))
LOAD = ir.Load(X, 0, TASK, None)


def kernel(*statements, **fields):
    plain = ir.Kernel((FLOAT64,), (), (), TASK, statements, ((ONE, 1),), ONE, 1, ITEM)
    return replace(plain, **fields)


def repeated(*statements, stop=TASK, step=1, carried=()):
    return ir.Loop(COUNTER, TASK, stop, step, carried, statements)


def computing(op, *operands, detail=None, result=Y):
    return kernel(LOAD, ir.Compute(result, op, operands, detail))


BAD_KERNELS = {
    "atom that is no size": kernel(grid=((atom(0), 1),)),
    "is empty": kernel(arrays=((0, X.dtype),)),
    "no int64 scalar": kernel(task=X),
    "assigned twice": kernel(LOAD, LOAD),
    "other arguments": kernel(variants=(kernel(buffers=()),)),
    "r4 is read where it is not defined": kernel(repeated(LOAD), ir.Store(0, TASK, X, None)),
    "r4 is read where .* with that type": computing("negative", X._replace(lanes=2)),
    "buffer 1 does not exist": kernel(LOAD._replace(buffer=1)),
    "wrong type or position": kernel(LOAD, buffers=(FLOAT32,)),
    "no bool for each lane": kernel(LOAD._replace(mask=TASK)),
    "no rising range of indices": kernel(repeated(step=0)),
    "no bool that the loop carries": kernel(repeated()._replace(goes_on=TASK)),
    "changes its type": kernel(LOAD, repeated(carried=(ir.Carried(Y, X, TASK),))),
    "diverges, and has a barrier": kernel(
        ir.Compute(INDEX, "add", (TASK, ITEM), None),
        repeated(ir.Barrier(), stop=INDEX),
        work_group=32,
    ),
    "well-typed 'add'": computing("add", X, TASK),
    "well-typed 'xor'": computing("xor", X, X),
    "well-typed 'less'": computing("less", X, X),
    "well-typed 'literal'": computing("literal", detail=bytes(8)),
    "well-typed 'select'": computing("select", X, X, X),
    "well-typed 'call'": computing("call", TASK, detail="sqrt", result=INDEX),
    "well-typed 'convert'": computing("convert", X, result=INDEX),
    "well-typed 'bitcast'": computing("bitcast", X, result=Y._replace(dtype=FLOAT32)),
    "well-typed 'splat'": computing("splat", TASK),
    "well-typed 'vector'": computing("vector", X),
    "well-typed 'extract'": computing("extract", X, detail=4, result=Y._replace(lanes=1)),
    "well-typed 'any'": computing("any", X),
    "well-typed 'shuffle'": computing("shuffle", X, X, detail=(0, 1, 2, 8)),
    "well-typed 'cube'": computing("cube", X),
}
FAULTS["kernels"] = {
    message: lambda c, bad=bad: c.kernels.update(planted=Kernels((bad,)))
    for message, bad in BAD_KERNELS.items()
}


def caught_after(stage, message):
    c = compiled()
    FAULTS[stage][message](c)
    with pytest.raises(VerificationError, match=f"^stage '{stage}': .*{message}") as caught:
        verify(stage, getattr(c, stage))
    return caught.traceback[-1]


@pytest.mark.parametrize("stage", FAULTS)
def test_every_check_fails_on_a_planted_fault(stage, unverified):
    entries = [caught_after(stage, message) for message in FAULTS[stage]]
    (path,) = {entry.path for entry in entries}
    definitions = ast.parse(path.read_text()).body
    if path.parent.name == "frontend":  # It has the verifiers of two stages.
        names = (getattr(each, "name", "") for each in definitions)
        own = [(name == "verify_symbols") == (stage == "symbols") for name in names]
        definitions = [each for each, is_own in zip(definitions, own, strict=True) if is_own]
    raises = {n.lineno for each in definitions for n in ast.walk(each) if isinstance(n, ast.Raise)}
    assert raises == {entry.lineno + 1 for entry in entries}


@pytest.mark.parametrize("target", [VECTORS, GPU])
def test_every_stage_has_a_verifier_that_accepts_it(target):
    stages = vars(compiled(target))
    assert set(stages) == set(FAULTS)
    for stage, result in stages.items():
        verify(stage, result)
    assert len(list((ROOT / "tensorplay/compiler").glob("*/verifier.py"))) == len(stages) - 1


@pytest.mark.parametrize("each_time", [False, True])
def test_a_streamed_plan_is_well_formed(each_time):
    plan = streamed(compiled().plan, {Role.FEED, Role.CONSTANT}, each_time)
    assert any(isinstance(each, Transfer) for each in plan.steps)
    verify("plan", plan)


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_graphs_that_are_split_between_two_devices(count):
    """The fuzzer runs each graph on one device, and so makes no transfers."""
    rng, transfers = np.random.default_rng(0), 0
    for case in map(random_case, range(count)):
        devices = {each: str(rng.choice(["vectors", "gpu"])) for each in case.graph.nodes}
        feeds = {x: np.asarray(array, x.dtype) for x, array in case.feeds[0].items()}
        with suppress(tp.TensorPlayError), observers.observing(verify):
            program = make_program([*case.fetches, case.update], list(feeds), lambda _: True)
            sizes = Sizes(program, [*feeds.values(), *ImplicitFeeds(0).feeds(program)])
            placement = place(program, sizes, devices.get, {"vectors": VECTORS, "gpu": GPU}.get)
            plan = pipeline.compile_program(program, sizes, placement)
            verify("plan", streamed(plan, {Role.FEED, Role.CONSTANT}, each_time=case.seed % 2))
            transfers += sum(isinstance(each, Transfer) for each in plan.steps)
    assert transfers > count


def test_a_plans_kernels_are_verified_too():
    c = compiled()
    put(step(c, Launch), kernel=BAD_KERNELS["assigned twice"])
    with pytest.raises(VerificationError, match="assigned twice"):
        verify("plan", c.plan)


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_message_is_printable(name):
    assert str(VerificationError("program", name, name)).isprintable()


def test_the_suite_verifies_in_every_thread(monkeypatch, graph):
    monkeypatch.setattr(blocks, "can_overwrite", lambda *_: True)
    x = tp.placeholder("float64", (3, 3))
    y, errors = tp.cumulative_sum(x, axis=0).T + 1, []

    def plan():
        try:
            tp.Session(graph).plan(y)
        except VerificationError as error:
            errors.append(error)

    thread = threading.Thread(target=plan)
    thread.start()
    thread.join()
    assert [error.args[0] for error in errors] == ["fusion"]
