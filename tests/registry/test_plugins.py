"""Plugins, each in a process of its own, and the checks that they can run."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import ROOT, SLOW_OPENCL, on_devices, unique

import tensorplay as tp
from tensorplay.cli.main import main
from tensorplay.registry import declare_op, register_gradient, sample
from tensorplay.registry.table import find_op
from tensorplay.testing.conformance import run_checks

PROVIDER = "tensorplay-example-plugin"


def python(site, *arguments, status=0):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [site, ROOT]))}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=site, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def script(site, text):
    return python(site, "-c", "import numpy as np, tensorplay as tp\n" + textwrap.dedent(text))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", str(folder / "site")]
    python(folder, "-m", "pip", "install", *options, str(source))
    return folder / "site"


def test_the_example_plugin_is_used(site, opencl):
    script(
        site,
        """
        import scipy.special
        softsign, bessel_j, bucket = map(tp.registry.get_op, ["softsign", "bessel_j", "bucket"])
        values = np.array([-1.0, 3])
        x = tp.placeholder("float64", (2,), name="x")
        y = softsign(x * 2) + 1
        total = y + bessel_j(x, order=0) + bucket(x, edges=[0])
        (slope,) = tp.gradients(total, x, aggregation="balanced_tree")
        for device in ("cpu", "opencl"):
            session = tp.Session(device=device)
            plan = session.plan([y, *tp.gradients(y, x)])
            assert (len(plan.kernels), plan.host_nodes) == (1, [])
            expected = 2 / (1 + abs(2 * values)) ** 2 - scipy.special.j1(values)
            np.testing.assert_allclose(session.run(slope, {x: values}), expected)
        x.graph.save("model.tpg")
        """,
    )
    assert "bessel_j" in python(site, "-m", "tensorplay", "inspect", "model.tpg").stdout
    without = python(site.parent, "-m", "tensorplay", "inspect", str(site / "model.tpg"), status=1)
    assert f"'softsign' from '{PROVIDER}'" in without.stderr


def test_the_example_plugin_is_listed_and_passes_its_checks(site):
    listed = python(site, "-m", "tensorplay", "ops", "--provider", PROVIDER, "--json").stdout
    bessel, bucket, smooth, softsign = json.loads(listed)
    assert (smooth["kernels"], softsign["kernels"]) == (["cpu", "opencl"], [])
    assert smooth["signature"] == "smooth(x, *, decay=0.5)"
    assert bessel["backward"] == ["g * (bessel_j(x, order=0) - bessel_j(x, order=2)) / 2"]
    assert (bucket["status"], bucket["reason"]) == (
        "non-differentiable",
        "it gives the number of an interval",
    )
    assert (softsign["forward"], softsign["devices"]) == (
        "softsign(x) = x / (1 + abs(x))",
        "generated kernels",
    )
    assert (
        "0 of 4 ops failed"
        in python(site, "-m", "tensorplay", "check", "--provider", PROVIDER).stdout
    )


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_the_example_plugins_kernels(site, name, request):
    if name == "opencl":
        request.getfixturevalue("opencl")
    script(
        site,
        f"""
        import scipy.signal
        smooth, session = tp.registry.get_op("smooth"), tp.Session(device={name!r})
        values = np.random.default_rng(0).normal(size=(4, 3, 9)).astype("float32")
        x = tp.placeholder("float32", (None, 3, None))
        _, y = tp.scan(lambda _, row: ((), smooth(row + 1) * 2), (), x)
        fetches = [y, *tp.gradients(y, x)]
        assert session.plan(fetches, {{x: values}}).host_nodes == []
        found, slope = session.run(fetches, {{x: values}})
        expected = 2 * scipy.signal.lfilter([1], [1, -0.5], values + 1)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        np.testing.assert_allclose(slope[2, 1], 4 * (1 - 0.5 ** np.arange(9, 0, -1)), atol=1e-5)
        """,
    )


def test_a_clash_says_who_holds_the_name(site):
    output = script(
        site,
        """
        for attempt in [
            lambda: tp.registry.declare_op("softsign", compute=np.sin),
            lambda: tp.registry.register_gradient("bessel_j")(print),
            lambda: tp.registry.register_aggregation("balanced_tree")(print),
        ]:
            try:
                attempt()
            except ValueError as error:
                print(error)
        """,
    ).stdout
    assert output.count(f"'{PROVIDER}' (at {site / 'tensorplay_example.py'}:") == 3


def add_plugin(site, name, source):
    (site / f"{name}.py").write_text(
        "import numpy as np, tensorplay as tp\n" + textwrap.dedent(source)
    )
    (information := site / f"{name}-1.dist-info").mkdir()
    (information / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (information / "entry_points.txt").write_text(
        f"[tensorplay.plugins]\n{name} = {name}:register\n"
    )


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("import no_such_module", "no_such_module"),
        ("tp.registry.register_gradient('mean')(print)", "built-in op 'mean'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("tp.registry.declare_op('sin', compute=np.sin)", "taken by TensorPlay"),
        ("tp.registry.declare_op('first', compute=np.sin); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failing_plugin_warns_once_and_leaves_nothing(tmp_path, failure, reason):
    add_plugin(
        tmp_path, "a_good", "register = lambda: tp.registry.declare_op('first', compute=np.sin)"
    )
    add_plugin(
        tmp_path, "c_good", "register = lambda: tp.registry.declare_op('half', compute=np.cos)"
    )
    add_plugin(
        tmp_path,
        "b_broken",
        f"""
        def register():
            tp.registry.declare_op("half", compute=np.sin)
            tp.registry.register_gradient("first")(print)
            tp.registry.register_aggregation("method")(print)
            {failure}
        """,
    )
    done = script(
        tmp_path,
        """
        import warnings
        warnings.simplefilter("always")
        tp.registry.catalogue(provider="a_good")
        print(*((e.name, e.provider) for e in tp.registry.catalogue(status="missing")))
        tp.registry.register_aggregation("method")(print)
        """,
    )
    assert done.stdout == "('first', 'a_good') ('half', 'c_good')\n"
    assert (done.stderr.count("Warning"), "'b_broken'" in done.stderr, reason in done.stderr) == (
        1,
        True,
        True,
    )


SHARER = """
    def register():
        tp.registry.declare_op("shared", compute=lambda x: x * FACTOR)
        # At any time, a bare name in a plugin means its own op.
        tp.registry.register_gradient("shared")(lambda node, g: [tp.registry.get_op("shared")(g)])
"""


def test_a_name_that_two_plugins_share_is_qualified(tmp_path):
    add_plugin(tmp_path, "twice", SHARER.replace("FACTOR", "2"))
    script(
        tmp_path,
        """
        import pickle
        y = tp.registry.get_op("shared")(1.0, name="y")
        assert y.node.op == "shared"
        y.graph.save("alone.tpg")
        open("builder.pickle", "wb").write(pickle.dumps(tp.registry.get_op("shared")))
        """,
    )
    add_plugin(tmp_path, "thrice", SHARER.replace("FACTOR", "3"))
    script(
        tmp_path,
        """
        import pickle, pytest
        names, x = ["twice.shared", "thrice.shared"], tp.constant(1.0)
        builders = list(map(tp.registry.get_op, names))
        ys = [build(x, name=f"y{i}") for i, build in enumerate(builders)]
        assert [y.node.op for y in ys] == names
        assert tp.Session().run([*ys, *(tp.gradients(y, x)[0] for y in ys)]) == [2, 3, 2, 3]
        assert [pickle.loads(pickle.dumps(build)) for build in builders] == builders
        assert pickle.load(open("builder.pickle", "rb")) is builders[0]
        assert [e.name for e in tp.registry.catalogue(provider="twice")] == names[:1]
        with pytest.raises(KeyError, match="'thrice.shared' or 'twice.shared'"):
            tp.registry.get_op("shared")
        tp.testing.check_op(builders[0], devices=["reference"])
        alone = tp.Graph.load("alone.tpg")
        assert (alone["y"].node.op, tp.Session(alone, "reference").run("y")) == (names[0], 2)
        x.graph.save("both.tpg")
        assert tp.Session(tp.Graph.load("both.tpg"), "reference").run(["y0", "y1"]) == [2, 3]
        """,
    )
    shutil.rmtree(tmp_path / "twice-1.dist-info")
    script(
        tmp_path,
        """
        import pytest
        with pytest.warns(UserWarning, match="from 'twice', and now from 'thrice'"):
            assert tp.Session(tp.Graph.load("alone.tpg"), "reference").run("y") == 3
        """,
    )


def test_a_plugin_may_be_imported_before_it_is_loaded(tmp_path):
    source = """
        early = tp.registry.declare_op("early", compute=np.sin)
        register = lambda: tp.registry.register_non_differentiable("early", "no reason")
    """
    add_plugin(tmp_path, "eager", source)
    for first in ("import eager", ""):
        done = script(
            tmp_path, f"{first}\nprint(tp.registry.catalogue(provider='eager')[0].reason)"
        )
        assert (done.stdout, done.stderr) == ("no reason\n", "")


def declared(rule=lambda node, g: [g * tp.cos(*node.inputs)], **fields):
    name = unique("candidate")
    op = declare_op(name, **{"compute": np.sin} | fields)
    if rule is not None:
        register_gradient(name)(rule)
    return op


@pytest.mark.parametrize(
    ("fields", "check"),
    [
        ({"rule": None}, "a gradient or a reason"),
        ({"rule": lambda node, g: [g]}, "gradient"),
        (
            {"rule": lambda node, g: [g * tp.cos(tp.stop_gradient(*node.inputs))]},
            "second derivative",
        ),
        ({"compute": lambda x: np.sin(x).astype("float64")}, "single precision"),
        ({"compute": lambda x: np.sin(x).ravel()}, "type rule and purity"),
        ({"compute": lambda x: x + np.random.default_rng().random()}, "type rule and purity"),
        ({"compute": lambda x: np.sin(x, out=x)}, "type rule and purity"),
        ({"compute": lambda x: x - x.mean(), "elementwise": True}, "elementwise"),
        ({"compute": np.arccosh}, "gradient"),
        ({"rule": lambda n, g: [g], "samples": lambda d: [sample(d(2).astype("f"))]}, "gradient"),
        ({"compute": lambda x: 1e-9 * x, "rule": lambda n, g: [-1e-9 * g]}, "gradient"),
        ({"expand": tp.cos}, "expansion"),
        ({"infer": lambda x: tp.TensorSpec([n + 0 for n in x.shape], x.dtype)}, "unknown sizes"),
        ({"samples": lambda draw: [draw(2)]}, "samples"),
        ({"infer": lambda x, needed: x}, "samples"),
    ],
)
def test_each_fault_fails_its_check(fields, check, capsys):
    op = declared(**fields)
    with pytest.raises(AssertionError, match=f"\n- {check}: "):
        tp.testing.check_op(op)
    assert main(["check", op.__name__]) == 1
    assert f"failed  {check}" in capsys.readouterr().out


@pytest.mark.parametrize("special", [0, np.inf, -np.inf, np.nan])
def test_a_special_value_in_a_sample_changes_no_tolerance(special):
    def failures(offset):
        op = declared(
            None,
            compute=np.tanh,
            expand=lambda x: tp.tanh(x) + offset,
            samples=lambda _: [sample(np.array([0.5, 2, special]))],
        )
        outcomes = run_checks(find_op(op.__name__), ["cpu"])
        return {each.check for each in outcomes if each.status == "failed"}

    compiled = {"devices", "unknown sizes", "single precision", "vmap"}
    assert compiled <= failures(0.01)
    assert compiled.isdisjoint(failures(0))


def test_an_error_without_a_message_is_reported():
    def rule(node, grad):
        raise AssertionError

    with pytest.raises(tp.testing.ConformanceError, match="gradient: AssertionError"):
        tp.testing.check_op(declared(rule), devices=["reference"])


@on_devices("cpu", SLOW_OPENCL)
def test_a_sound_op_passes_with_or_without_samples(device):
    product = declared(
        lambda node, g: [g * node.inputs[1], g * node.inputs[0]],
        compute=lambda a, b: a @ b,
        infer=lambda a, b: tp.TensorSpec((), a.dtype),
        samples=lambda draw: [sample(draw(3), draw(3))],
    )
    inverse = declared(lambda n, g: [-n.outputs[0].T @ g @ n.outputs[0].T], compute=np.linalg.inv)
    cancelling = declared(None, compute=None, expand=lambda x: tp.sum(x - tp.mean(x)))
    for op, skipped in [
        (declared(expand=tp.sin, elementwise=True), 0),
        (product, 2),
        (inverse, 2),
        (cancelling, 2),
    ]:
        outcomes = tp.testing.check_op(op, devices=[device])
        assert sum(outcome.status != "passed" for outcome in outcomes) == skipped


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda g: [g, g], "2 gradients for 1 inputs"),
        (lambda g: [g[:2]], "returned shape"),
        (lambda g: [tp.stack([g, g])], "returned shape"),
        (lambda g: [g * 1j], "returned complex128"),
        (lambda g: [g > 0], "returned bool"),
    ],
)
def test_a_bad_return_is_caught_at_once(term, message):
    x = tp.placeholder("float64", (3,))
    with pytest.raises(tp.TensorPlayError, match=message):
        tp.gradients(declared(lambda node, g: term(g))(x), x)
