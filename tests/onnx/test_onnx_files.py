"""Models that are refused, external data, converters from outside, and the command line."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import outputs_of, parsed
from support import ROOT, from_another_module, unique

import tensorplay as tp
from tensorplay.cli.main import main

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)


def linear(activation="Relu"):
    model = parsed(
        f"g (float[batch, 2] x) => (float[batch, 3] y) {{ h = MatMul(x, w) y = {activation}(h) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


def external(path, **entries):
    """Write a model whose weight is where the entries say."""
    model = linear()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def weight_of(path):
    return outputs_of(tp.onnx.load(path), {"x": np.eye(2)}, "reference")[0]


def test_one_error_lists_all_that_is_missing():
    model = parsed(
        """g (float8e4m3fn[2] x, bool c) => (float[2] y) {
            a = custom.Warp(x)
            b = If<then_branch = t () => (float[2] p) { p = NonZero(a) },
                   else_branch = e () => (float[2] q) { q = local.Inner(a) }>(c)
            y = RoiAlign(b, b, b) }
        <domain: "local", opset_import: ["": 10]>
        Inner (a) => (c) { b = Clip(a) c = Unheard(b) }""",
        domains=', "custom": 1, "local": 1',
    )
    with pytest.raises(tp.onnx.UnsupportedError) as caught:
        tp.onnx.load(model)
    for part in ("float8e4m3fn", "NonZero", "RoiAlign, Unheard, custom::Warp", "Clip (opset 10)"):
        assert part in str(caught.value)
    assert isinstance(caught.value, tp.TensorPlayError) and isinstance(
        caught.value, NotImplementedError
    )


def test_an_opset_from_the_future():
    with pytest.raises(tp.onnx.UnsupportedError, match="pip install --upgrade onnx"):
        tp.onnx.load(parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=9999))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "form a cycle"),
        ("y = Neg(x) y = Abs(x)", "defined twice"),
        ("z = Neg(x)", "'y' is read before"),
        ("y = Neg(x, x)", "cannot have 2 inputs"),
        ('y = Add(x, "")', "cannot be left out"),
        ("y = Neg<axis = 1>(x)", "no attribute 'axis'"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("i = Cast<to = 7>(x) y = Add(x, i)", r"cannot be a tensor\(int64\) beside"),
        ("y = MatMul(x, x)", "cannot multiply(.|\n)*in the ONNX node 'y', a MatMul"),
        (
            "s = Constant<value_ints = [99999999999, 99999999999]>() y = Expand(x, s)",
            "2\\*\\*48|cannot broadcast",
        ),
        ("y = local.Again(x)", "calls itself"),
        ("y = local.Wide20(x)", "over 1000000 nodes"),
    ],
)
def test_a_malformed_model(nodes, message):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [
        f"{header} Again (a) => (b) {{ b = local.Again(a) }}",
        f"{header} Wide0 (a) => (b) {{ b = Neg(a) }}",
    ]
    functions += [
        f"{header} Wide{i + 1} (a) => (c) {{ b = local.Wide{i}(a) c = local.Wide{i}(b) }}"
        for i in range(20)
    ]
    text = f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }} {' '.join(functions)}"
    with pytest.raises(ValueError, match=message) as caught:
        tp.onnx.load(parsed(text, domains=', "local": 1'))
    assert isinstance(caught.value, tp.TensorPlayError)


@pytest.mark.parametrize("dims", [[2**20, 2**20], [2**40, 2**40], [-2, -3], [1] * 99, [0, 2**62]])
def test_a_declared_size_that_the_data_does_not_fill(dims):
    model = linear()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(tp.TensorPlayError, match="the tensor 'w'"):
        tp.onnx.load(model)


def test_truncated_and_altered_files_load_or_give_an_error_of_ours():
    data, chance = linear("Softmax<axis = 1>").SerializeToString(), random.Random(0)
    for end in range(len(data)):
        with pytest.raises(tp.TensorPlayError):
            tp.onnx.load(data[:end])
    refused = 0
    for _ in range(1500):
        altered = bytearray(data)
        for _ in range(chance.randint(1, 2)):
            altered[chance.randrange(len(data))] = chance.randrange(256)
        try:
            tp.onnx.load(bytes(altered))
        except tp.TensorPlayError:
            refused += 1
    assert 1000 < refused < 1500


def test_paths_that_hold_no_model(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match="cannot read") as caught:
        tp.onnx.load(tmp_path / "missing.onnx")
    assert isinstance(caught.value, tp.TensorPlayError)
    for source, message in [
        (tmp_path, "regular file"),
        (tmp_path / "pipe", "regular file"),
        (3, "a path"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            tp.onnx.load(source)


def test_mistaken_shapes_and_constants():
    for options, message in [
        ({"shapes": {"z": (1, 2)}}, "no input 'z'"),
        ({"shapes": {"x": (1, 5)}}, r"has shape \('batch', 2\) in the model"),
        ({"constants": {"w": np.ones(3)}}, r"has shape \(2, 3\) in the model"),
        ({"constants": ["w"]}, "a dict by name"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            tp.onnx.load(linear(), **options)


def test_external_data_as_onnx_writes_it(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert (weight_of(tmp_path / "m.onnx") == WEIGHT).all()
    with pytest.raises(ValueError, match="only from the model's path"):
        tp.onnx.load(onnx.load(tmp_path / "m.onnx", load_external_data=False))


def test_external_data_in_a_hubs_cache_of_links(tmp_path):
    blob = external(tmp_path / "blobs/a", location="model.data", offset=4)
    (tmp_path / "blobs/b").write_bytes(bytes(4) + WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(blob)
    (tmp_path / "snapshot/model.data").symlink_to(tmp_path / "blobs/b")
    assert (weight_of(tmp_path / "snapshot/model.onnx") == WEIGHT).all()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../secret"}, "outside the model's own folder"),
        ({"location": "{root}/secret"}, "outside the model's own folder"),
        ({"location": "link"}, "outside the model's own folder"),
        ({"location": "door/secret"}, "outside the model's own folder"),
        ({"location": "pointer"}, "a Git LFS pointer"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": ""}, "not a regular file"),
        ({"location": "loop"}, "cannot be read"),
        ({"location": "missing"}, "cannot be read"),
        ({"location": "da\0ta"}, "cannot be read"),
        ({"location": "data", "offset": "x"}, "cannot be read"),
        ({"location": "data", "offset": 4}, "truncated or altered"),
        ({"location": "data", "offset": -4}, "truncated or altered"),
        ({"location": "data", "length": 2**60}, "truncated or altered"),
    ],
)
def test_external_data_that_is_not_read(tmp_path, entries, message):
    folder = tmp_path / "model"
    path = external(
        folder / "m.onnx", **entries | {"location": entries["location"].format(root=tmp_path)}
    )
    for file in (tmp_path / "secret", folder / "data"):
        file.write_bytes(WEIGHT.tobytes())
    for name, target in [("link", tmp_path / "secret"), ("door", tmp_path), ("loop", "loop")]:
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\nsize 24\n")
    with pytest.raises(tp.TensorPlayError, match=message):
        tp.onnx.load(path)


def test_a_registered_converter():
    domain = unique("example")
    model = parsed(
        f"""g (float[n, 2] x) => (float[m] y, float[n, 2] z) <int64[1] axes = {{1}}> {{
            shape = Shape<end = 1>(x)
            y, z = {domain}.Both<scale = 2.0, how = "sum">(x, "", axes, shape) }}""",
        domains=f', "{domain}": 3',
    )

    @tp.onnx.register_converter("Both", domain)
    def _(operation, x, missing, axes, shape):
        assert (missing, operation.opset, operation.attrs["how"]) == (None, 3, "sum")
        total = tp.sum(x, axis=operation.fixed(axes).tolist())
        return [tp.reshape(total, operation.sizes(shape)), x * operation.attrs["scale"]]

    loaded = tp.onnx.load(model)
    assert loaded.outputs["y"].shape == ("n",)
    assert [y.tolist() for y in outputs_of(loaded, {"x": [[1, 2]]}, "reference")] == [[3], [[2, 4]]]
    for taken, holder in [(("Both", domain), __file__), (("Relu", "ai.onnx"), "TensorPlay")]:
        with pytest.raises(ValueError, match=f"has a converter already, from .*{holder}"):
            from_another_module(tp.onnx.register_converter(*taken), print)


def python(script, folder):
    paths = os.pathsep.join([str(folder), str(ROOT)])
    environment = os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def install_plugin(folder):
    (folder / "doubling-1.dist-info").mkdir()
    (folder / "doubling-1.dist-info/METADATA").write_text("Name: doubling\nVersion: 1\n")
    (folder / "doubling-1.dist-info/entry_points.txt").write_text(
        "[tensorplay.plugins]\ndoubling = doubling:register\n"
    )
    (folder / "doubling.py").write_text(
        "import tensorplay as tp\n"
        "def register():\n"
        "    double = tp.registry.declare_op('double', compute=lambda x: 2 * x)\n"
        "    tp.onnx.register_converter('Double', 'example')(lambda operation, x: double(x))\n"
    )


def test_a_plugin_brings_its_converter(tmp_path):
    install_plugin(tmp_path)
    model = parsed("g (float x) => (float y) { y = example.Double(x) }", domains=', "example": 1')
    onnx.save(model, tmp_path / "m.onnx")
    call = f"tp.onnx.backend.run_model({str(tmp_path / 'm.onnx')!r}, [4], 'reference')"
    script = f"import tensorplay as tp; print({call}.y)"
    assert python(script, tmp_path) == "8.0\n"


def test_without_the_package_plugins_load_and_the_error_says_how_to_get_it(tmp_path):
    install_plugin(tmp_path)
    script = (
        "import sys; sys.modules['onnx'] = sys.modules['google.protobuf'] = None\n"
        "import tensorplay as tp\n"
        "from tensorplay.cli.main import main\n"
        "tp.registry.get_op('double')\n"
        "for name in ('load', 'export', 'backend'):\n"
        "    try: getattr(tp.onnx, name)\n"
        "    except tp.TensorPlayError as error: print(isinstance(error, ImportError), error)\n"
        "sys.stderr = sys.stdout\n"
        "print(main(['inspect', 'm.onnx']))"
    )
    *errors, command, status = python(script, tmp_path).splitlines()
    assert [line[:4] for line in errors] == ["True"] * 3 and status == "1"
    assert all("pip install onnx" in line for line in (*errors, command))


def test_the_command_line(tmp_path, capsys):
    first, second, page = (str(tmp_path / name) for name in ("a.onnx", "b.ONNX", "a.html"))
    Path(first).write_bytes(linear().SerializeToString())
    Path(second).write_bytes(linear("Tanh").SerializeToString())
    assert main(["inspect", first, "--size", "batch=10", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["parameters"], found["flops"]) == (6, 150)
    assert main(["view", first, "-o", page]) == 0 and "matmul" in Path(page).read_text()
    tp.onnx.load(first).graph.save(tmp_path / "a.graph")
    assert main(["diff", first, str(tmp_path / "a.graph"), "--exit-code"]) == 0
    assert main(["diff", first, second, "--exit-code"]) == 1 and "tanh" in capsys.readouterr().out
    Path(first).write_text("not a model")
    assert main(["inspect", first]) == 1 and "not an ONNX model" in capsys.readouterr().err
