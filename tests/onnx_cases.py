"""The `onnx` package's own node cases, run through `tp.onnx.backend`.

    python tests/onnx_cases.py [--device D] [--list] [PATTERN]

prints how many pass, and the refusals by cause. It exits with 1 if any other thing happens.
"""

import argparse
import functools
import re
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import tensorplay as tp

PASSED = "passed"


@functools.cache
def node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # The cases compute their overflows as they load.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, device="cpu"):
    """`PASSED`, or the cause of a refusal and its message. A wrong value raises."""
    try:
        prepared = tp.onnx.backend.prepare(case.model, device)
        for inputs, expected in case.data_sets:
            actual = prepared.run(list(map(_array, inputs)))
            for found, wanted in zip(actual, map(_array, expected), strict=True):
                assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
                if found.dtype == tp.bfloat16:  # As the package's own runner compares them.
                    pair = (each.astype("float32") for each in (found, wanted))
                    np.testing.assert_allclose(*pair, rtol=max(case.rtol, 2**-6), atol=case.atol)
                elif found.dtype.kind in "fc":
                    np.testing.assert_allclose(found, wanted, rtol=case.rtol, atol=case.atol)
                else:
                    np.testing.assert_array_equal(found, wanted)
    except tp.onnx.UnsupportedError as error:
        return error.cause, str(error)
    return PASSED, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only cases whose names match")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--list", action="store_true", help="print every refusal")
    options, counts = parser.parse_args(), Counter()
    for case in node_cases():
        if not re.search(options.pattern, case.name):
            continue
        try:
            result, message = outcome(case, options.device)
        except Exception as error:
            result, message = "FAILED", f"{type(error).__name__}: {error}"
        if result == "FAILED" or (options.list and message):
            print(f"{case.name}: {result}: {' '.join(message.split())[:400]}", flush=True)
        counts[result if result in (PASSED, "FAILED") else f"refused: {result}"] += 1
    print(f"onnx {onnx.__version__}, {counts.total()} cases on {options.device}")
    for result, count in counts.most_common():
        print(f"{count:6}  {result}")
    return int("FAILED" in counts)


if __name__ == "__main__":
    raise SystemExit(main())
