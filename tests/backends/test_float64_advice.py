"""Without float64, an error never advises what the line does already."""

import numpy as np
import pytest

import tensorplay as tp

ONE, TWO = np.float32(1), np.float32(2)


def on_the_cpu(build):
    def built(n):
        with tp.device("cpu"):
            return build(n)

    return built


def window(n):
    return tp.hanning(9).astype("float32")


# Each is a function of an unknown size: a faulty one, and what following the advice gives.
LATE_CASTS = {
    "linspace": (
        lambda n: tp.linspace(1, 2, n, dtype="float32"),
        lambda n: tp.linspace(ONE, TWO, n, dtype="float32"),
    ),
    "logspace": (
        lambda n: tp.logspace(1, 2, 9, dtype="float32"),
        lambda n: tp.logspace(ONE, TWO, 9, dtype="float32"),
    ),
    "a quotient": (
        lambda n: (tp.arange(n) / 255).astype("float32"),
        lambda n: (tp.astype(tp.arange(n), "float32") / 255).astype("float32"),
    ),
    "a window": (window, on_the_cpu(window)),
}


@pytest.mark.parametrize("name", LATE_CASTS)
def test_a_cast_after_the_arithmetic(name, pose):
    pose(has_float64=False, is_processor=False)
    x, session = tp.placeholder("float32", (None,)), tp.Session(device="opencl")
    faulty, mended = (x * build(tp.shape(x)[0]) for build in LATE_CASTS[name])
    feeds = {x: np.arange(9, dtype="float32")}
    with pytest.raises(RuntimeError, match=r"cast only after.*np.float32\(value\).*tp.device"):
        session.run(faulty, feeds)
    expected = tp.Session(device="reference").run(faulty, feeds)
    np.testing.assert_allclose(session.run(mended, feeds), expected, rtol=1e-6, strict=True)


def test_a_function_that_casts_to_float64_inside(pose):
    pose(has_float64=False, is_processor=False)
    identity = tp.eye(3)
    with pytest.raises(RuntimeError, match='pass dtype="float32"'):
        tp.Session(device="opencl").run(tp.random.normal((3, 3)) @ identity)
