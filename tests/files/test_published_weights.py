"""Restoring published models, in 16 bits, in shards and in PyTorch's layout; and saving a part."""

import copy
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import tensorplay as tp
from tensorplay import nn


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("half", [tp.float16, tp.bfloat16], ids=str)
def test_16_bit_variables_keep_their_bits(half, path, device):
    every = np.tile(np.arange(2**16, dtype="uint16"), (9, 1)).view(half)
    safetensors.numpy.save_file({"w": every, "single": normal(5)}, path)
    w = tp.Variable(np.zeros(every.shape), "w", dtype=half)
    single = tp.Variable(np.zeros(5), "single", dtype=half)
    with tp.Session(device=device) as session:
        session.restore(path)
        assert session.run(w).tobytes() == every.tobytes()
        assert session.run(single).tobytes() == normal(5).astype(half).tobytes()
        session.save(path)
    saved = safetensors.numpy.load_file(path)["w"]
    assert (saved.dtype, saved.tobytes()) == (half, every.tobytes())


def test_a_value_too_large_for_float16_is_refused(path):
    safetensors.numpy.save_file({"w": np.array([1e5], tp.bfloat16)}, path)
    tp.Variable([0], "w", dtype="float16")
    with pytest.raises(ValueError, match="'w' is bfloat16.*too large"):
        tp.Session(device="reference").restore(path)


def sharded(folder, shards, weight_map=None):
    for name, arrays in shards.items():
        safetensors.numpy.save_file(arrays, folder / name)
    weight_map = weight_map or {key: name for name, arrays in shards.items() for key in arrays}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}))
    return index


def test_shards(tmp_path):
    a, b = (tp.Variable(np.zeros(n, "float32"), name) for name, n in [("a", 2), ("b", 3)])
    shards = {"1.safetensors": {"a": normal(2)}, "2.safetensors": {"b": normal(3)}}
    index, session = sharded(tmp_path, shards), tp.Session(device="reference")
    session.restore(index, [b])
    np.testing.assert_equal(session.run([a, b]), [np.zeros(2), normal(3)])
    session.restore(index)
    np.testing.assert_equal(session.run([a, b]), [normal(2), normal(3)])


def test_the_index_says_which_shard_has_a_name(tmp_path):
    a, b = tp.Variable(0.0, "a"), tp.Variable(0.0, "b")
    shards = {str(n): {"a": np.array(n), "b": np.array(n)} for n in (1.0, 2.0)}
    session = tp.Session(device="reference")
    session.restore(sharded(tmp_path, shards, {"a": "1.0", "b": "2.0"}))
    assert session.run([a, b]) == [1, 2]


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "1", "b": "absent"}, "cannot read .*absent"),
        ({"a": "1", "b": "1"}, "missing from the file: 'b'"),
        ({"a": "1", "b": "2", "c": "2"}, "extra in the file: 'c'"),
        ({"a": "1", "b": "pointer"}, "pointer' is not a safetensors file: it is a Git LFS"),
        *(({"a": "1", "b": name}, "damaged index") for name in ("../2", "/2", "..", "\0", 2)),
        (["a"], "damaged index"),
    ],
)
def test_a_faulty_index_restores_nothing(tmp_path, weight_map, message):
    a, _ = tp.Variable(0.0, "a"), tp.Variable(0.0, "b")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1")
    one, session = np.array(1.0), tp.Session(device="reference")
    with pytest.raises(tp.TensorPlayError, match=message):
        session.restore(sharded(tmp_path, {"1": {"a": one}, "2": {"b": one, "c": one}}, weight_map))
    assert session.run(a) == 0


class Mixed(nn.Module):
    """Its matrices are square, so that no shape can tell what to transpose."""

    def __init__(self):
        self.table, self.norm = nn.Embedding(4, 4), nn.LayerNorm((4, 4))
        self.own = tp.Variable(normal(4, 4))
        self.dense, self.cell = nn.Linear(4, 4), nn.GRUCell(4, 4)
        self.convs = [nn.Conv2d(4, 6, (3, 5), groups=2), nn.ConvTranspose1d(2, 3, 4)]
        self.dense.weight = self.alias = tp.Variable(np.zeros((4, 4)), dtype="bfloat16")


# The shape in PyTorch of each weight that differs, and how its axes come here.
IN_TORCH = {
    "dense.weight": ((4, 4), "oi->io"),
    "cell.weight_ih": ((12, 4), "oi->io"),
    "cell.weight_hh": ((12, 4), "oi->io"),
    "convs.0.weight": ((6, 2, 3, 5), "oihw->hwio"),
    "convs.1.weight": ((2, 3, 4), "iow->woi"),
}


@pytest.mark.parametrize("choice", ["all", "module", "dict", "deep copy", "pickle"])
def test_pytorchs_layout(choice, path):
    model = Mixed()
    if choice in ("deep copy", "pickle"):
        model = copy.deepcopy(model) if choice == "deep copy" else pickle.loads(pickle.dumps(model))
    named = dict(model.named_variables())
    layouts = {name: IN_TORCH.get(name, (x.shape, "...")) for name, x in named.items()}
    stored = {name: normal(*shape) for name, (shape, _) in layouts.items()}
    if choice == "all":  # The graph still has the weight that was replaced.
        stored |= {x.name: normal(4, 4) for x in model.own.graph.variables if x.name not in named}
    safetensors.numpy.save_file(stored, path)
    session = tp.Session(model.own.graph, "reference")
    session.restore(path, {"all": None, "module": model}.get(choice, named), layout="torch")
    for name, value in session.run(named).items():
        expected = np.einsum(layouts[name][1], stored[name]).astype(value.dtype)
        assert (value.shape, value.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("is_called", [False, True])
def test_a_16_bit_weight_takes_the_name_of_the_one_that_it_replaces(is_called, path):
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[0].weight = tp.Variable(np.zeros((2, 3)), dtype=tp.bfloat16)
    model[1].weight = tp.Variable(np.zeros((3, 3), "float32"))
    if is_called:
        model(normal(2))
        assert model[1].weight.name == "1.weight_1"
    stored = normal(3, 2).astype(tp.bfloat16)
    safetensors.numpy.save_file({"0.weight": stored}, path)
    session = tp.Session(device="reference")
    session.restore(path, model[0], layout="torch")
    assert session.run(model[0].weight).tobytes() == stored.T.tobytes()


def test_mistakes_with_a_layout(path):
    layer, session = nn.Linear(2, 3), tp.Session(device="reference")
    session.save(path)
    with pytest.raises(ValueError, match=r"float32\(2, 3\), not .* in PyTorch's layout"):
        session.restore(path, layer, layout="torch")
    with pytest.raises(ValueError, match="layout must be None or 'torch', not 'jax'"):
        session.restore(path, layout="jax")
    with pytest.raises(ValueError, match="no module holds these weights"):
        session.restore(path, {"weight": tp.Variable(np.zeros((3, 2)))}, layout="torch")


@pytest.mark.oracle
def test_layers_compute_what_pytorchs_do_from_its_weights(path):
    import torch

    pairs = [
        (nn.Conv2d(4, 4, 3, groups=2), torch.nn.Conv2d(4, 4, 3, groups=2)),
        (nn.ConvTranspose2d(4, 4, 3, groups=2), torch.nn.ConvTranspose2d(4, 4, 3, groups=2)),
    ]
    x, session = normal(1, 5, 6, 4), tp.Session()
    for ours, theirs in pairs:
        safetensors.numpy.save_file({k: v.numpy() for k, v in theirs.state_dict().items()}, path)
        session.restore(path, dict(ours.named_variables()), layout="torch")
        expected = theirs(torch.tensor(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).detach()
        np.testing.assert_allclose(session.run(ours(x)), expected, atol=1e-5)


def test_saving_only_some_variables(path):
    layer, z = nn.Linear(2, 3), tp.Variable(1 + 2j, "z")
    session = tp.Session(device="reference")
    choices = [(layer, {"weight", "bias"}), ([z, "bias"], {"z", "bias"}), ({"y": z}, {"y"})]
    for variables, names in choices:
        session.save(path, variables)
        assert safetensors.numpy.load_file(path).keys() == names
    session.assign({z: 0})
    session.restore(path, {"y": z})
    assert session.run(z) == 1 + 2j
    with pytest.raises(ValueError, match="only a variable can be"):
        session.save(path, [z * 2])
    with pytest.raises(TypeError, match="keys must be the names in the file"):
        session.save(path, {z: z})
