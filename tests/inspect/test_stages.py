"""`tensorplay inspect --stage`, and the printers behind it."""

import re
import shlex

import numpy as np
import pytest
from fuzzing.cases import random_case
from support import HOSTILE_NAMES, ROOT, output_of, unique

import tensorplay as tp
from tensorplay.backends.cpu import device as cpu
from tensorplay.cli.main import main
from tensorplay.compiler import observers
from tensorplay.compiler.target import Target
from tensorplay.inspect.stages import STAGES, format_stage

PRINTED = STAGES[:-1]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def output(line, status=0):
        try:
            assert main(shlex.split(line)) == status
        except SystemExit as exit:
            assert exit.code == status
        return capsys.readouterr()[bool(status)]

    return output


def save_model(name="x"):
    """A loop, a branch, a check, a host call, a library call, a scatter and a random draw."""
    with tp.Graph() as graph:
        x = tp.placeholder("float32", ("batch", 3), name=name)
        w = tp.Variable(np.eye(40, dtype="float32"), name=f"{name}w")

        def largest(a):
            return tp.fft.fft(a[0], 131).real[0]

        def step(total, row):
            return tp.cond(total > 0, lambda: total + row.sum(), lambda: largest(w * total)), row

        total, _ = tp.scan(step, largest(w), x)
        rows = tp.placeholder("int64", (300,), name="rows")
        tp.identity(tp.linalg.cholesky(w @ w + 0j).real.at[rows].add(total), name="y")
        w.assign(w + tp.random.normal((40, 40)))
    graph.save("model.tpg")


def test_the_stages_are_those_of_the_pipeline():
    seen = []
    with observers.observing(lambda stage, _: seen.append(stage)):
        format_stage("plan", [tp.constant(1.0)], {}, "cpu")
    assert seen == list(PRINTED)


def test_the_listings_of_the_architecture_page_are_true(command, monkeypatch):
    avx2 = Target(32, 16, 32, has_vector_maths=False, has_fused_multiply_add=True, calls_c=True)
    monkeypatch.setattr(cpu, "host_target", lambda: avx2)
    page = (ROOT / "docs/architecture.md").read_text()
    exec(re.search(r"```python\n(.*?\.save\(.*?)```", page, re.DOTALL)[1], {})
    listings = re.findall(r"```console\n\$ tensorplay (.*?)\n(.*?)```", page, re.DOTALL)
    assert [line.split()[-1] for line, _ in listings] == list(STAGES)
    for line, shown in listings:
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?s:.*)")
        assert re.fullmatch(pattern, command(line)), line


def test_each_kind_of_step_is_shown(command):
    save_model()
    expected = {
        "program": [r"= scan\(", r"\n  body\(", "assign 'xw' = ", "not live"],
        "symbols": [r"n0 = axis 0 of \$0  # 2 in this run"],
        "tensor": [r"= kernel_call\(", "repeat n0 times:", "capture %", "summation=plain"],
        "fusion": [r"\nloop %\d+: loads", "\ncommit:", r"%\d+ over %"],
        "loops": [r"failure\[0\] = 1 if t", r"serial i2 < 40", r"= matmul\("],
        "kernels": [r"\n  array b\d: float32\[", r"= fma\(", r"\n +for r\d+ in range", "next r"],
        "plan": [r"host fft\(m\d+, .*out m", r"routine zpotrf\(", r"\n  repeat m\d+ times"],
        "source": ["define void @kernel0"],
    }
    for stage in STAGES:
        text = command(f"inspect model.tpg --stage {stage}")
        assert [each for each in expected[stage] if not re.search(each, text)] == [], text


def test_the_plan_names_the_kernels_that_the_source_has(command):
    save_model()
    launched, listed, defined = (
        set(re.findall(r"kernel\d+", command(f"inspect model.tpg --stage {stage}")))
        for stage in ("plan", "kernels", "source")
    )
    assert launched == listed == defined
    source = command("inspect model.tpg --source --size 2")
    assert command("inspect model.tpg --stage source") == source


def test_fetches_and_sizes_choose_the_run(command):
    save_model()
    assert "assign" not in command("inspect model.tpg --stage program --fetch y")
    assert "7 in this run" in command("inspect model.tpg --stage symbols --size batch=7")
    assert "float32[1,3]" in command("inspect model.tpg --stage symbols --size 1")


def test_work_groups_and_transfers_are_shown(gpu, command):
    x = tp.placeholder("float32", (4, 512))
    with tp.device("cpu"):
        y = tp.exp(x)
    tp.sum(y, axis=1).graph.save("model.tpg")
    assert "barrier" in command("inspect model.tpg --stage kernels --device opencl")
    plan = command("inspect model.tpg --stage plan --device opencl")
    assert re.search(r"on cpu .*\ntransfer m\d to m\d\nlaunch .* on opencl:\d", plan)
    assert "void kernel1(" in command("inspect model.tpg --stage source --device opencl")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--stage parse", 2, "invalid choice: 'parse'.*program"),
        ("--stage", 2, "expected one argument"),
        ("--stage plan --json", 2, "not allowed with"),
        ("--stage plan --device reference", 1, "compiles nothing"),
        ("--stage plan --device tpu", 1, "unknown device"),
        ("--stage plan --fetch z", 1, "'z'"),
        ("--stage plan --size rows=3", 1, "named dimensions are"),
        ("--stage plan", 1, "No run is planned.*Name the fetches, or the sizes"),
    ],
)
def test_bad_input_gets_one_line(options, status, message, command, graph):
    tp.placeholder("float32", ("batch",)) + np.ones(3, "float32")
    graph.save("model.tpg")
    assert re.fullmatch(
        f"tensorplay.*{message}.*\n", command(f"inspect model.tpg {options}", status)
    )


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_and_attributes_stay_text(name, graph):
    op = tp.registry.declare_op(unique("noted"), compute=lambda x, **_: x)
    x = tp.placeholder("float64", (name,), name=name)
    fetches = [op(x, **{name: name}), tp.Variable(0.0, name=f"{name}v").assign(tp.sum(x))]
    for stage in PRINTED:
        text = format_stage(stage, fetches, {x: np.ones(3)}, "cpu")
        assert text.replace("\n", "").isprintable()
        if stage in ("program", "tensor", "plan"):
            assert repr(name) in text


def test_listings_are_the_same_in_every_process(command):
    save_model()
    script = "import sys; from tensorplay.cli.main import main\n"
    script += "for stage in sys.argv[1:]: main(['inspect', 'model.tpg', '--stage', stage])"
    here = "".join(command(f"inspect model.tpg --stage {stage}") for stage in PRINTED)
    assert output_of(script, *PRINTED, PYTHONHASHSEED=1) == here


@pytest.mark.parametrize("count", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_random_graphs_print(count, unverified):
    for case in map(random_case, range(count)):
        feeds = {x: np.asarray(array, x.dtype) for x, array in case.feeds[0].items()}
        for stage in PRINTED:
            text = format_stage(stage, [*case.fetches, case.update], feeds, "cpu")
            assert " at 0x" not in text
