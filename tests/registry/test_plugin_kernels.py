"""Kernels that a program gives its own ops."""

import ctypes

import numpy as np
import pytest
from support import Feeds, assert_same, from_another_module, here, run, unique

import tensorplay as tp
from tensorplay.backends.opencl import discovery
from tensorplay.cli.main import main
from tensorplay.registry import declare_op, register_kernel
from tensorplay.registry.table import find_op

C_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int64)
)


def on_arrays(device, function, *specs):
    """A kernel that calls `function` on NumPy arrays of these (rank, type), outputs last."""

    @C_FUNCTION
    def for_cpu(buffers, sizes):
        arrays, first = [], 0
        for position, (rank, dtype) in enumerate(specs):
            shape, first = sizes[first : first + rank], first + rank
            count = int(np.prod(shape)) * np.dtype(dtype).itemsize
            memory = (ctypes.c_char * count).from_address(buffers[position])
            arrays.append(np.frombuffer(memory, dtype).reshape(shape))
        return function(*arrays) or 0

    def for_opencl(queue, *on_device):
        arrays = [array.get(queue) for array in on_device]
        function(*arrays)
        for array, new in zip(on_device, arrays, strict=True):
            array.set(new, queue)

    return for_cpu if device == "cpu" else for_opencl


def scale_op(device, accepts=lambda x: True, **meanings):
    """An op that multiplies, and the list of the shapes that its kernel has been called on."""
    name, calls = unique("scale"), []
    meanings = meanings or {"compute": lambda x, factor: x * factor}
    build = declare_op(name, elementwise=True, **meanings)

    @register_kernel(name, device=device)
    def _(x, *, factor):
        def kernel(x, out):
            calls.append(x.shape)
            out[...] = x * factor

        return on_arrays(device, kernel, *[(len(x.shape), x.dtype)] * 2) if accepts(x) else None

    return build, calls


@pytest.mark.parametrize("shape", [(), (3, 5), (200, 101)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_kernel_runs_between_generated_ones(shape, dtype, compiled_device):
    (scale, calls), feeds = scale_op(compiled_device), Feeds(unknown_sizes=True)
    array = np.random.default_rng(0).normal(size=shape).astype(dtype)
    x = feeds(array)
    ys = [scale(x, factor=2), scale(x + 1, factor=3) - x]
    session = tp.Session(device=compiled_device)
    assert session.plan(ys, feeds).host_nodes == []
    for actual, expected in zip(session.run(ys, feeds), [array * 2, array * 2 + 3], strict=True):
        assert_same(actual, expected)
    assert calls == [shape] * 2


def test_a_kernel_runs_in_each_trip_of_a_loop(compiled_device):
    (scale, calls), feeds = scale_op(compiled_device), Feeds()
    rows = feeds(np.arange(8.0).reshape(4, 2))
    last, _ = tp.scan(lambda c, row: (scale(c, factor=2) + row, ()), np.zeros(2), rows)
    session = tp.Session(device=compiled_device)
    assert session.plan(last, feeds).host_nodes == []
    assert_same(session.run(last, feeds), np.array([8, 4, 2, 1]) @ feeds[rows])
    assert len(calls) == 4


@pytest.mark.parametrize("fallback", ["compute", "expand"])
def test_declined_sizes_take_the_expansion_or_else_the_host(fallback, compiled_device):
    meaning = {fallback: lambda x, factor: x * factor}
    scale, calls = scale_op(compiled_device, lambda x: x.shape[0] % 2 == 0, **meaning)
    x, session = tp.placeholder("float64", (None,)), tp.Session(device=compiled_device)
    y = tp.cond(x[0] == 0, lambda: scale(x, factor=3), lambda: x) + scale(x + 1, factor=2)
    for size in (2, 3, 4, 5):
        feeds = {x: np.arange(float(size))}
        is_on_host = fallback == "compute" and size % 2
        assert len(session.plan(y, feeds).host_nodes) == 2 * is_on_host
        assert_same(session.run(y, feeds), 5 * feeds[x] + 2)
    assert calls == [(2,), (2,), (4,), (4,)]


def test_an_accepted_kernel_leaves_nothing_of_the_expansion(compiled_device):
    scale, _ = scale_op(compiled_device, expand=lambda x, factor: x[x.astype(int)] * factor)
    feeds = Feeds(unknown_sizes=True)
    y = scale(feeds([1.0, 2.0]), factor=2)
    assert tp.Session(device=compiled_device).plan(y, feeds).kernels == []


def test_gradients_and_the_reference_come_from_the_expansion():
    (scale, calls), feeds = scale_op("cpu", expand=lambda x, factor: x * factor), Feeds()
    x = feeds([1.0, 2.0])
    (slope,) = tp.gradients(scale(x, factor=3) ** 2, [x])
    assert run(slope, feeds, "reference").tolist() == [18, 36] and not calls
    assert run(slope, feeds).tolist() == [18, 36] and calls


def test_several_inputs_and_outputs_of_which_one_is_unread(compiled_device):
    name, feeds = unique("outer_and_total"), Feeds(unknown_sizes=True)
    build = declare_op(
        name,
        compute=lambda a, b: (b.sum(), np.outer(a, b)),
        infer=lambda a, b: (tp.TensorSpec((), b.dtype), tp.TensorSpec(a.shape + b.shape, a.dtype)),
    )

    def kernel(a, b, total, outer):
        total[...], outer[...] = b.sum(), np.outer(a, b)

    specs = [(1, "float64"), (1, "int32"), (0, "int32"), (2, "float64")]
    made = on_arrays(compiled_device, kernel, *specs)
    register_kernel(name, device=compiled_device)(lambda a, b: made)
    outputs = build(feeds([1.0, 2.0]), feeds([3, 4, 5], "int32"))
    assert run(outputs[0], feeds, compiled_device) == 12
    assert run(outputs[1], feeds, compiled_device).tolist() == [[3, 4, 5], [6, 8, 10]]


def test_a_result_other_than_0_fails_the_run_and_assigns_nothing():
    name, x, v = unique("positive"), tp.placeholder("float64", ()), tp.Variable(1.0)
    build = declare_op(name, compute=np.copy)

    def kernel(x, out):
        out[...] = x
        return -7 if x < 0 else 0

    made = on_arrays("cpu", kernel, *[(0, "float64")] * 2)
    register_kernel(name, device="cpu")(lambda x: ctypes.cast(made, ctypes.c_void_p).value)
    step, line, session = v.assign(build(x)), here(), tp.Session()
    with pytest.raises(tp.TensorPlayError, match=f"(?s)'{name}' returned -7.*{line}"):
        session.run(step, {x: -1})
    assert session.run(v) == 1
    assert session.run(step, {x: 2}) == 2


def test_an_opencl_kernels_error_keeps_its_class(opencl):
    name, feeds = unique("broken"), Feeds()
    build = declare_op(name, compute=np.copy)
    register_kernel(name, device="opencl")(lambda x: lambda queue, x, out: 1 / 0)
    with pytest.raises(ZeroDivisionError, match=f"the kernel of '{name}' failed"):
        run(build(feeds(1.0)), feeds, opencl)


def test_a_kernel_never_sees_what_follows_from_a_failed_check(compiled_device):
    (scale, calls), feeds = scale_op(compiled_device), Feeds()
    picked = feeds([1.0, 2.0])[feeds([5, 0])]
    looped, _ = tp.scan(lambda c, _: (scale(c, factor=2), ()), picked, np.zeros(3))
    for y in (scale(picked, factor=2), looped):
        with pytest.raises(IndexError):
            run(y, feeds, compiled_device)
    assert calls == []


def test_a_profile_has_the_kernel(compiled_device):
    (scale, _), feeds = scale_op(compiled_device), Feeds()
    y = scale(feeds([1.0, 2.0]), factor=2)
    profile = tp.Session(device=compiled_device).profile(y, feeds)
    assert [(each.name, each.nodes) for each in profile.kernels] == [("plugin", [y.node])]


@pytest.mark.parametrize("returned", [print, "0x10", 0, -1, True, 1.5, C_FUNCTION()])
def test_what_is_no_c_function_is_refused(returned):
    name, feeds = unique("odd"), Feeds()
    build = declare_op(name, compute=np.copy)
    register_kernel(name, device="cpu")(lambda x: returned)
    with pytest.raises(TypeError, match="must be a ctypes function, a numba cfunc or an address"):
        run(build(feeds(1.0)), feeds)


def test_registration_refuses_built_in_ops_and_unknown_devices():
    with pytest.raises(ValueError, match="built in"):
        register_kernel("cholesky", device="cpu")
    declare_op(name := unique("own"), compute=np.copy)
    with pytest.raises(ValueError, match="must be one of"):
        register_kernel(name, device="cuda")
    with pytest.raises(TypeError, match="must be a function"):
        register_kernel(name, device="cpu")(3)


def multiplying(device, factor, accepts=lambda x: True):
    """A factory whose kernels multiply by `factor`."""

    def kernel(x, out):
        out[...] = x * factor

    return lambda x: on_arrays(device, kernel, *[(x.ndim, x.dtype)] * 2) if accepts(x) else None


def doubling_op(device, factory, meaning="expand"):
    name = unique("double")
    declare_op(name, **{meaning: lambda x: x * 2})
    tp.registry.register_gradient(name)(lambda node, g: [g * 2])
    register_kernel(name, device=device)(factory)
    return name


def test_a_kernel_is_replaced_only_for_later_nodes(compiled_device):
    name, feeds = doubling_op(compiled_device, multiplying(compiled_device, 5)), Feeds()
    build, x = tp.registry.get_op(name), feeds(1.0)
    old = build(x)
    assert run(old, feeds, compiled_device) == 5
    register_kernel(name, device=compiled_device)(multiplying(compiled_device, 7))
    new = build(x)
    with pytest.raises(ValueError, match=f"has a kernel on {compiled_device}, from .*{__file__}"):
        from_another_module(register_kernel(name, device=compiled_device), print)
    without = declare_op(name, expand=lambda x: x * 2)(x)
    assert run([old, new, without], feeds, compiled_device) == [5, 7, 2]


def test_a_factory_gets_the_defaults_that_it_takes():
    seen = []
    build = declare_op(name := unique("scale"), compute=lambda x, factor=2, unused=0: x * factor)
    register_kernel(name, device="cpu")(lambda x, *, factor: seen.append(factor))
    feeds = Feeds()
    assert (run(build(feeds(1.0)), feeds), seen) == (2, [2])


def test_the_catalogue_lists_kernels(capsys):
    name = doubling_op("opencl", multiplying("opencl", 2))
    (entry,) = (e for e in tp.registry.catalogue(provider=__name__) if e.name == name)
    assert entry.kernels == ("opencl",)
    assert main(["ops", name]) == main(["ops", "--provider", __name__]) == 0
    output = capsys.readouterr().out
    assert "opencl; calls that they decline" in output and "(kernels on opencl)" in output


@pytest.mark.parametrize(("meaning", "dtype"), [("compute", "float64"), ("expand", "float32")])
def test_the_checks_compare_a_kernel_on_its_own_device(meaning, dtype, compiled_device):
    def checked(factor):
        factory = multiplying(compiled_device, factor, lambda x: x.dtype == dtype and x.ndim == 1)
        return tp.testing.check_op(doubling_op(compiled_device, factory, meaning), devices=[])

    check = f"kernel on {compiled_device}"
    assert {each.check: each.status for each in checked(2)}[check] == "passed"
    with pytest.raises(AssertionError, match=f"- {check}: the kernel and {meaning} differ"):
        checked(2.001)


def test_the_checks_say_which_kernels_they_could_not_try(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "all_devices", list)
    monkeypatch.setattr("tensorplay.cli.check.all_ops", lambda: [find_op(name)])
    name = doubling_op("cpu", lambda x: None)
    register_kernel(name, device="opencl")(multiplying("opencl", 2))
    assert main(["check", "--device", "reference"]) == 0
    output = capsys.readouterr().out
    assert "skipped kernel on cpu: it declined every sample" in output
    assert "skipped kernel on opencl: its device is absent" in output


def test_an_opencl_kernel_that_returns_a_new_array_is_refused(opencl):
    name, feeds = unique("returning"), Feeds()
    build = declare_op(name, compute=np.copy)
    register_kernel(name, device="opencl")(lambda x: lambda queue, x, out: x.copy())
    with pytest.raises(TypeError, match="write into the outputs"):
        run(build(feeds([1.0])), feeds, opencl)
