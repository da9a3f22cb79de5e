"""`session.save` and `restore`, and batches of data."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support import ROOT, SLOW_OPENCL, on_devices, run

import tensorplay as tp
from tensorplay import nn
from tensorplay.graph.dtypes import SUPPORTED_NAMES
from tensorplay.graph.nesting import flatten
from tensorplay.utils.data import DataLoader

TRAINING = """
import sys, numpy as np, tensorplay as tp
from tensorplay import nn
from tensorplay.utils.data import DataLoader

device, start, stop, source, target = sys.argv[1:]
rng = np.random.default_rng(0)
data = DataLoader((rng.normal(size=(40, 6)), rng.integers(0, 3, 40)), 8, True, seed=1)
model = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm(9), nn.Dropout(rate=0.5), nn.Linear(9, 3))
x, y = tp.placeholder("float32", (8, 6)), tp.placeholder("int64", (8,))
optimizer = tp.optim.AdamW(tp.optim.schedules.cosine_decay(0.1, 9), accumulate=2, clip_norm=1)
step = optimizer.minimize(nn.cross_entropy(model(x), y))
session = tp.Session(device=device, seed=None if source else 5)
if source:
    session.restore(source)
for data.epoch in range(int(start), int(stop)):
    for batch in data:
        session.run(step, dict(zip((x, y), batch)))
session.save(target)
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@on_devices("cpu", SLOW_OPENCL)
def test_training_continues_in_a_new_process_with_the_same_bits(device, tmp_path):
    whole, half, resumed = (tmp_path / name for name in ("whole", "half", "resumed"))
    for arguments in [(0, 2, "", whole), (0, 1, "", half), (1, 2, half, resumed)]:
        assert python(TRAINING, device, *arguments).stderr == ""
    assert whole.read_bytes() == resumed.read_bytes() != half.read_bytes()


def test_every_type_returns_on_any_device(path, device):
    kinds = ("bool", "int8", "uint64", "float32", "complex64", "complex128")
    variables = [
        tp.Variable(np.zeros(shape, kind)) for kind in kinds for shape in [(), (2, 3), (0,)]
    ]
    values = {
        v: (np.ones(v.shape) * (1 + 2j if v.dtype.kind == "c" else 1)).astype(v.dtype)
        for v in variables
    }
    first, second = tp.Session(device=device), tp.Session()
    first.assign(values)
    first.save(path)
    second.restore(path)
    for pair in zip(second.run(variables), values.values(), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_mismatch_lists_everything_and_restores_nothing(path):
    good, _, _ = (
        tp.Variable(np.zeros(2, "float32"), name) for name in ("good", "shaped", "absent")
    )
    stored = {"good": np.ones(2, "float16"), "shaped": np.ones(3), "further": np.ones(2)}
    safetensors.numpy.save_file(stored, path)
    session = tp.Session()
    with pytest.raises(
        ValueError,
        match=r"(?s)missing.*'absent'.*extra.*'further'.*misshapen.*'shaped' is float64\(3,\)",
    ):
        session.restore(path)
    assert not session.run(good).any()
    for chosen in ([good], "good", {"further": good}):
        session.assign({good: [0, 0]})
        session.restore(path, chosen)
        assert session.run(good).tolist() == [1, 1]


class Net(nn.Module):
    def __init__(self, classes=2):
        self.norm, self.head = nn.LayerNorm(3), nn.Linear(3, classes)


class Gated(nn.Module):
    """Its own names end in numbers."""

    def __init__(self):
        self.gamma_1, self.gamma_2 = tp.Variable(np.zeros(2)), tp.Variable(np.zeros(2))


def save_models(path, *builders):
    """Build each in one graph, and save all variables of the first as 1, of the second as 2..."""
    with tp.Graph(), tp.Session(device="reference") as session:
        for number, build in enumerate(builders, 1):
            session.assign({v: np.full(v.shape, number) for v in build().variables()})
        session.save(path)


def restored(path, variables):
    """Which of the saved models the variables get their values from."""
    session = tp.Session(device="reference")
    session.restore(path, variables)
    listed = variables.variables() if isinstance(variables, nn.Module) else variables
    return {int(x) for value in flatten(session.run(listed))[0] for x in value.flat}


def test_a_file_that_holds_the_model_twice_warns(path):
    save_models(path, Net, Net)
    model = Net()
    with pytest.warns(UserWarning, match="also holds 'head.bias_1', 'head.weight_1', 'n") as caught:
        assert restored(path, model) == {1}
    assert [warning.filename for warning in caught] == [__file__]
    for part in (model.head, [model.head.bias, model.head.weight], ["head.bias", "head.weight"]):
        with pytest.warns(UserWarning, match="holds 'head.bias_1', 'head.weight_1', which"):
            assert restored(path, part) == {1}
    # A dict says which copy is meant.
    assert restored(path, dict(model.named_variables())) == {1}
    assert restored(path, {f"{name}_1": v for name, v in model.named_variables()}) == {2}


def test_a_file_that_holds_more_copies_than_the_graph_warns(path):
    save_models(path, Net, Net, lambda: Net(5), Net)
    for number, model in enumerate([Net(), Net()], 1):
        with pytest.warns(UserWarning, match="also holds 'head.bias_3', 'head.weight_3', 'norm"):
            assert restored(path, model) == {number}


def test_copies_of_names_that_end_in_numbers_warn(path):
    save_models(path, Gated, Gated)
    with pytest.warns(UserWarning, match="also holds 'gamma_1_1', 'gamma_2_1', which"):
        restored(path, Gated())


def test_copies_of_layers_outside_any_module_warn(path):
    builders = [lambda: nn.Linear(3, 4, bias=False), lambda: nn.Linear(4, 2, bias=False)]
    save_models(path, *builders * 2)
    layers = [build() for build in builders]
    for number, layer in enumerate(layers, 2):
        with pytest.warns(UserWarning, match=f"also holds 'weight_{number}', which"):
            restored(path, layer)


def test_a_mismatch_that_comes_of_building_twice_says_so(path):
    def refusal(variables):
        with pytest.raises(ValueError, match="does not match") as caught:
            tp.Session().restore(path, variables)
        return str(caught.value)

    first = Net()
    save_models(path, Net, Net)
    assert "built again" in refusal(None)
    save_models(path, lambda: Net(5), Net)
    assert "built again" in refusal(first)
    save_models(path, Net)
    assert "built again" in refusal(Net()) and "built again" in refusal(None)
    assert "built again" not in refusal(Gated())


@pytest.mark.filterwarnings("error")
def test_models_that_are_restored_rightly_do_not_warn(path):
    with tp.Graph():  # A teacher and a student, both from one file, and then from the teacher's.
        teacher, student = Net(), Net()
        save_models(path, Net, Net)
        assert (restored(path, teacher), restored(path, student)) == ({1}, {2})
        tp.Session().restore(path)
        save_models(path, Net)
        assert restored(path, teacher) == {1}
    with tp.Graph():  # An actor without its critic, which differs in the head alone.
        save_models(path, Net, lambda: Net(1))
        assert restored(path, Net()) == {1}
    with tp.Graph():  # Numbers that nothing added to a name.
        save_models(path, Gated)
        assert restored(path, {"gamma_2": tp.Variable(np.zeros(2), "other")}) == {1}
        assert restored(path, [tp.Variable(np.zeros(2), "gamma_1")]) == {1}
    with tp.Graph():  # Unnamed variables are `variable_1`, `variable_2` and so on.
        safetensors.numpy.save_file({f"variable_{n}": np.ones(2) for n in (1, 2)}, path)
        assert restored(path, [tp.Variable(np.zeros(2))]) == {1}


def test_bad_files(path):
    tp.Variable(1.0, name="v")
    session = tp.Session()
    session.save(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="truncated"):
        session.restore(path)
    for own, message in [({"version": 2}, "newer format"), ({"version": 1}, "damaged metadata")]:
        safetensors.numpy.save_file({"v": np.ones(())}, path, {"tensorplay": json.dumps(own)})
        with pytest.raises(ValueError, match=message):
            session.restore(path)
    with pytest.raises(FileNotFoundError, match="cannot read"):
        session.restore(path.with_name("absent"))


def test_a_kill_in_mid_write_leaves_the_last_checkpoint(path):
    script = """
import os, resource, signal, sys, numpy as np, tensorplay as tp
v, session = tp.Variable(np.zeros(10**5), "v"), tp.Session(device="reference")
session.save(sys.argv[1])
session.assign({v: np.ones(10**5)})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
session.save(sys.argv[1])
"""
    assert python(script, path).returncode < 0
    assert not safetensors.numpy.load_file(path)["v"].any()


def test_the_file_is_the_one_that_the_safetensors_package_writes(path):
    rng, stored = np.random.default_rng(0), {}
    for dtype in map(np.dtype, SUPPORTED_NAMES):
        for shape in [(), (3, 1), (2, 0)]:
            parts = rng.integers(0, 2, (*shape, 2))
            name, is_complex = f'é"\n{len(stored)}', dtype.kind == "c"
            value = (parts @ [1, 1j] if is_complex else parts[..., 0]).astype(dtype)
            tp.Variable(value, name)
            stored[name] = parts.astype(value.real.dtype) if is_complex else value
    tp.Session(device="reference").save(path)
    with safetensors.safe_open(path, "np") as file:
        assert path.read_bytes() == safetensors.numpy.save(stored, file.metadata())


@pytest.mark.parametrize("name", ["__metadata__", "\ud800"])
def test_a_name_that_safetensors_cannot_hold(path, name):
    tp.Variable(1.0, name)
    with pytest.raises(ValueError, match="safetensors cannot hold"):
        tp.Session().save(path)
    assert not path.exists()


def write_raw(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_every_bfloat16_is_widened_exactly(path, dtype):
    # Nine rows are longer than one chunk of the reader.
    every = np.tile(np.arange(2**16, dtype="uint16"), (9, 1)).view(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"w": every, "scalar": every[0, 0x3FC0, ...]}, path)
    w = tp.Variable(np.zeros(every.shape, dtype), "w")
    scalar, session = tp.Variable(np.zeros((), dtype), "scalar"), tp.Session(device="reference")
    session.restore(path)
    with np.errstate(invalid="ignore"):
        assert session.run(w).tobytes() == every.astype("float32").astype(dtype).tobytes()
    assert session.run(scalar) == 1.5


def test_bfloat16_needs_no_other_package(path, device):
    write_raw(path, {"w": entry("BF16", [2], 0, 4)}, b"\xc0\x3f\x20\xc1")
    script = """
import sys; sys.modules["ml_dtypes"] = None
import numpy as np, tensorplay as tp
w, session = tp.Variable(np.zeros(2, "float32"), "w"), tp.Session(device=sys.argv[2])
session.restore(sys.argv[1])
print(session.run(w).tolist())
"""
    assert python(script, path, device).stdout == "[1.5, -10.0]\n"


def test_what_a_variable_cannot_take_is_named(path):
    tp.Variable([0], "w")
    for stored, data, message in [
        (entry("BF16", [1], 0, 2), b"\xc0\x3f", r"'w' is bfloat16\(1,\).*not a whole number"),
        (entry("BF16", [2], 0, 4), bytes(4), r"'w' is bfloat16\(2,\), not int64"),
        (entry("F8_E4M3", [1], 0, 1), bytes(1), "'w' as F8_E4M3"),
    ]:
        write_raw(path, {"w": stored}, data)
        with pytest.raises(ValueError, match=message):
            tp.Session().restore(path)


def test_any_byte_is_a_bool_and_other_tensors_may_have_any_type(path):
    write_raw(path, {"on": entry("BOOL", [3], 0, 3), "x": entry("F4", [2], 3, 4)}, b"\0\1\7\0")
    on, session = tp.Variable(np.zeros(3, bool), "on"), tp.Session()
    session.restore(path, [on])
    assert session.run(on).tobytes() == b"\0\1\1"


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ({"w": entry("F32", [2], 0, 8), "x": entry("F32", [1], 4, 8)}, "'x' do not follow"),
        ({"w": entry("F32", [1], 4, 8)}, "'w' do not follow"),
        ({"w": entry("F32", [2**40, 2**40], 0, 8)}, "do not match its type and shape"),
        ({"w": entry("F32", [2**40], 0, 2**42)}, "its header describes 4,398,046,511"),
        ({"w": entry("F32", [1], 0, 4)}, "its header describes"),
        ({"w": entry("F32", [-1, -2], 0, 8)}, "not a JSON description"),
        ({"w": entry("F32", [2.0], 0, 8)}, "not a JSON description"),
        ({"w": entry("F32", [2], 0, 8), "__metadata__": {"a": 1}}, "not a JSON description"),
        ({"w": {"dtype": "F32"}}, "not a JSON description"),
        ([], "not a JSON description"),
    ],
)
def test_a_header_that_the_safetensors_package_refuses_too(path, header, reason):
    write_raw(path, header, bytes(8))
    with pytest.raises(safetensors.SafetensorError):
        safetensors.numpy.load_file(path)
    with pytest.raises(tp.TensorPlayError, match=f"damaged.*{reason}"):
        tp.Session().restore(path, [tp.Variable(np.zeros(2, "float32"), "w")])


LIMITED = """
import resource, sys, numpy as np, tensorplay as tp

def with_spare(mebibytes, action):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + mebibytes * 2**20, -1))
    try:
        action(path)
        print("done")
    except MemoryError:
        print("MemoryError")
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))

path, device = sys.argv[1:]
session = tp.Session(device=device)
"""


def with_limits(script, path, device):
    done = python(LIMITED + script, path, device)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(("dtype", "count"), [("float32", 2**26), ("complex64", 2**25)])
def test_256_mebibytes_are_saved_and_restored_with_400_to_spare(path, device, dtype, count):
    script = f"""
v = tp.Variable(np.zeros({count}, "{dtype}"), "v")
session.assign({{v: np.arange(2**26, dtype="int32").view(v.dtype)}})
with_spare(400, session.save)
session.assign({{v: np.zeros(v.shape, v.dtype)}})
with_spare(400, session.restore)
assert np.array_equal(session.run(v).view("int32"), np.arange(2**26, dtype="int32"))
"""
    assert with_limits(script, path, device) == ["done", "done"]
    stored = safetensors.numpy.load_file(path)["v"].ravel()
    assert np.array_equal(stored.view("int32"), np.arange(2**26, dtype="int32"))


def test_saving_holds_one_variable_at_a_time_and_a_graph_none(path, device):
    script = """
variables = [tp.Variable(np.zeros(2**23, "float32")) for _ in range(4)]
session.assign({v: np.ones(v.shape, v.dtype) for v in variables})
with_spare(16, session.graph.save)
with_spare(48, session.save)
with_spare(48, lambda path: session.restore(path, variables[-1]))
"""
    assert with_limits(script, path, device) == ["done"] * 3


def test_a_file_of_another_type_is_converted_without_a_second_copy(path):
    safetensors.numpy.save_file({"v": np.ones(2**24)}, path)
    script = """
v = tp.Variable(np.zeros(2**24, "float32"), "v")
with_spare(80, session.restore)
assert session.run(v).all()
"""
    assert with_limits(script, path, "reference") == ["done"]


def test_running_out_of_memory_is_an_error_that_changes_nothing(path, compiled_device):
    safetensors.numpy.save_file({"v": np.ones(2**24, "float32")}, path)
    script = """
v = tp.Variable(np.zeros(2**24, "float32"), "v")
with_spare(32, session.restore)
with_spare(96, session.restore)  # The file's values fit, and the variable's own storage does not.
assert not session.run(v).any()
with_spare(32, session.save)
"""
    assert with_limits(script, path, compiled_device) == ["MemoryError"] * 3
    assert safetensors.numpy.load_file(path)["v"].all() and list(path.parent.iterdir()) == [path]


class Batched:
    """Like another library's loader."""

    batch_size = 4

    def __iter__(self):
        return ([np.arange(10)[i : i + 4], np.arange(10)[i : i + 4] * 2.0] for i in (0, 4, 8))


class Stream:
    def __iter__(self):
        return ((i, i * 2.0) for i in range(10))


SOURCES = {
    "arrays": (np.arange(10), np.arange(10) * 2.0),
    "examples": [(i, i * 2.0) for i in range(10)],
    "stream": Stream(),
    "loader": Batched(),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_batches(source):
    def epoch(loader):
        batches = list(loader)
        assert all(np.array_equal(2 * x, y) for x, y in batches)
        return [x.tolist() for x, _ in batches]

    assert epoch(DataLoader(source, 4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert epoch(DataLoader(source, 4, drop_last=True, shard=(1, 2))) == [[2, 3], [6, 7]]
    loader, twin = (DataLoader(source, 3, True, seed=0, buffer_size=5) for _ in range(2))
    first, second = epoch(loader), epoch(loader)
    assert sorted(np.concatenate(first)) == list(range(10)) and first != second
    twin.epoch = 1
    assert epoch(twin) == second


def test_bad_data():
    assert len(DataLoader({"x": np.ones(10)}, 4)) == 3
    used = DataLoader(iter([1, 2]))
    assert len(list(used)) == 2
    for call, message in [
        (lambda: DataLoader((np.ones(3), np.ones(4))), "equally many rows"),
        (lambda: list(DataLoader([np.ones(2), np.ones(3)], 2)), "one shape"),
        (lambda: DataLoader(np.ones(4), 3, shard=(0, 2)), "divide"),
        (lambda: DataLoader(np.ones(4), 0), "at least 1"),
        (lambda: list(used), "used up"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            call()


def test_feeds_take_dlpack():
    class Foreign:
        array = np.arange(3.0)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = tp.placeholder("float32", (3,))
    assert run(x * 2, {x: Foreign()}).tolist() == [0, 2, 4]
