"""MiniLM's published ONNX model beside ONNX Runtime, each in a process of its own.

It checks that the results agree, and prints medians and the time from the file to a first result.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download
from measuring import median_seconds

SHAPES = [(1, 16), (1, 128), (8, 128)]
TOLERANCE = 1e-4


def with_tensorplay(device, threads):
    import tensorplay as tp

    load = tp.onnx.load

    def prepare(path):
        model = load(path)
        session = tp.Session(model.graph, device, threads=threads)
        return lambda feeds: session.run(model.outputs["last_hidden_state"], feeds)

    return prepare


def with_onnxruntime(device, threads):
    import onnxruntime

    def prepare(path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(["last_hidden_state"], feeds)[0]

    return prepare


def feeds_of(shape):
    ids = np.random.default_rng(0).integers(1000, 30_000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def measure(library, path, options):
    """The seconds to a first result, and for each shape the result and its median seconds."""
    prepare, start = library(options.device, options.threads), time.perf_counter()
    run = prepare(path)
    run(feeds_of(SHAPES[0]))
    first, rows = time.perf_counter() - start, []
    for feeds in map(feeds_of, SHAPES):
        rows.append((run(feeds), median_seconds(partial(run, feeds), options.seconds, fewest=5)))
    return first, rows


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="TensorPlay's; ONNX Runtime uses the CPU")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=2, help="for each median")
    options = parser.parse_args()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    os.environ["TENSORPLAY_CACHE"] = ""
    (our_first, ours), (their_first, theirs) = (
        apart(library, path, options) for library in (with_tensorplay, with_onnxruntime)
    )
    print(
        f"{'batch x tokens':16}{options.device:>12}{'onnxruntime':>14}{'speed-up':>10}{'error':>10}"
    )
    errors = []
    for (batch, tokens), (found, a), (expected, b) in zip(SHAPES, ours, theirs, strict=True):
        errors.append(np.abs(found - expected).max())
        times = f"{a * 1e3:9.2f} ms{b * 1e3:11.2f} ms"
        print(f"{f'{batch} x {tokens}':16}{times}{b / a:9.2f}x{errors[-1]:10.1e}")
    print(f"{'first result':16}{our_first:10.2f} s{their_first:12.2f} s")
    return int(not np.max(errors) <= TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
