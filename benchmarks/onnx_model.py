"""Published networks, exported to ONNX, beside ONNX Runtime and PyTorch.

The architectures are those of `transformers`, with random weights and sizes that the files leave
unknown. The libraries take turns, after their results have been compared. A training step is the
gradient in every weight, which ONNX Runtime does not give.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
import transformers
from measuring import rested_medians
from results import add_save_option, save

import tensorplay as tp

TOLERANCE = 1e-4


class Network(NamedTuple):
    make: Callable[[], torch.nn.Module]
    # Of tokens, or of images. The last is also that of the training step.
    shapes: list[tuple[int, ...]]


def resnet18():
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]}
    return transformers.ResNetModel(transformers.ResNetConfig(layer_type="basic", **sizes))


def distilbert():
    return transformers.DistilBertModel(transformers.DistilBertConfig(attn_implementation="eager"))


def minilm():
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = transformers.BertConfig(attn_implementation="eager", **sizes)
    return transformers.BertModel(config, add_pooling_layer=False)


NETWORKS = {
    "resnet18": Network(resnet18, [(1, 3, 224, 224), (8, 3, 224, 224)]),
    "distilbert": Network(distilbert, [(1, 16), (1, 128), (4, 128)]),
    "minilm": Network(minilm, [(1, 16), (1, 128), (8, 128)]),
}


class Features(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        mask = {} if x.is_floating_point() else {"attention_mask": x > 0}
        return self.model(x, **mask).last_hidden_state


def input_of(shape):
    rng = np.random.default_rng(0)
    return rng.integers(1, 30_000, shape) if len(shape) == 2 else rng.standard_normal(shape, "f")


def export(module, shape, path):
    axes = {0: "batch", 1: "tokens"} if len(shape) == 2 else {0: "batch"}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": axes}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, torch.from_numpy(input_of(shape)), path, dynamo=False, **names)


def report(label, own, **peers):
    others = (f"{name} {peer * 1e3:8.2f} ms {peer / own:5.2f}x" for name, peer in peers.items())
    print(f"  {label:<26}{own * 1e3:9.2f} ms  ", "   ".join(others), flush=True)


def compare(name, path, options):
    def report_and_save(label, own, **peers):
        report(label, own, **peers)
        for library, peer in peers.items():
            save(options.save, f"published {library}", f"{name}, {label}", peer / own)

    network = NETWORKS[name]
    module = Features(network.make()).eval()
    export(module, network.shapes[-1], path)
    start = time.perf_counter()
    model = tp.onnx.load(path, separate_weights=True)
    x, y, session = model.inputs["x"], model.outputs["y"], tp.Session(model.graph, options.device)
    ours = session.compile(y, [x])
    ours(input_of(network.shapes[0]))
    middle, settings = time.perf_counter(), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    runtime = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    runtime.run(None, {"x": input_of(network.shapes[0])})
    report("from the file to a result", middle - start, onnxruntime=time.perf_counter() - middle)

    for array in map(input_of, network.shapes):
        calls = [
            partial(ours, array),
            lambda array=array: runtime.run(None, {"x": array})[0],
            partial(torch.no_grad()(module), torch.from_numpy(array)),
        ]
        found, *expected = (np.asarray(call()) for call in calls)
        for each in expected:
            np.testing.assert_allclose(found, each, atol=TOLERANCE * np.abs(each).max())
        own, *peers = rested_medians(calls, options.seconds)
        label = " x ".join(map(str, array.shape))
        report_and_save(label, own, onnxruntime=peers[0], torch=peers[1])

    with model.graph:
        weights = [v for v in model.variables.values() if v.trainable]
        step = session.compile(tp.gradients(tp.mean(tp.tanh(y)), weights), [x])

    def their_step():
        loss = module(torch.from_numpy(array)).tanh().mean()
        return torch.autograd.grad(loss, list(module.parameters()))

    step(array)
    own, peer = rested_medians([partial(step, array), their_step], options.seconds)
    report_and_save("its gradients", own, torch=peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--device", default="cpu", help="TensorPlay's; the peers use the CPU")
    parser.add_argument("--seconds", type=float, default=1, help="for each library and shape")
    add_save_option(parser)
    options = parser.parse_args()
    os.environ["TENSORPLAY_CACHE"] = ""
    for name in options.only:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder, "model.onnx"), options)


if __name__ == "__main__":
    main()
