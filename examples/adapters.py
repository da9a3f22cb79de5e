"""Add low-rank adapters to MiniLM's published ONNX model, and train only them.

The model learns to match code names with what they stand for. The method is LoRA (Hu et al., 2021).
"""

import argparse

import numpy as np
from saliency import download, feeds_for, tokenised, unit_vectors

import tensorplay as tp

MEANINGS = {
    "project heron": "the new billing system",
    "project walnut": "the move to a larger office",
    "project comet": "the app for phones",
    "project lantern": "the training of new staff",
    "project pebble": "the yearly safety audit",
    "project tundra": "the search for cheaper suppliers",
}


def with_adapters(outputs, rank, rng):
    """The outputs with `x @ down @ up` added to each `x @ weight`, and those new variables."""
    adapters = []

    def adapted(node, inputs):
        if node.op != "matmul" or not isinstance(inputs[1], tp.Variable) or inputs[1].ndim != 2:
            return None
        x, weight = inputs
        rows, columns = weight.shape
        with tp.name_scope(weight.name):
            down = tp.Variable(rng.normal(0, rows**-0.5, (rows, rank)).astype(x.dtype))
            # With zeros here, training starts from the model as it was.
            up = tp.Variable(np.zeros((rank, columns), x.dtype))
        adapters.extend([down, up])
        return x @ weight + x @ down @ up

    return tp.rewrite.transform(outputs, adapted), adapters


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a name, or a folder")
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    folder, count = download(options.model), len(MEANINGS)
    model = tp.onnx.load(folder / "onnx/model.onnx")
    feeds = feeds_for(model, tokenised(folder, [*MEANINGS, *MEANINGS.values()])[1])

    with model.graph:
        unit, labels = unit_vectors(model), np.arange(count)
        scores = 20 * unit[:count] @ unit[count:].T
        original = {
            "loss": tp.nn.cross_entropy(scores, labels),
            "matched": tp.sum(tp.argmax(scores, axis=1) == labels),
        }
        adapted, adapters = with_adapters(original, options.rank, np.random.default_rng(0))
        step = tp.optim.Adam(options.rate).minimize(adapted["loss"], adapters)
    sizes = [sum(v.size for v in each) for each in (adapters, model.variables.values())]
    print("training {:,} numbers beside the model's {:,}".format(*sizes))

    with tp.Session(model.graph, options.device) as session:
        results = {"before": session.run(adapted, feeds)}
        for _ in range(options.steps):
            session.run(step, feeds)
        results["after"] = session.run(adapted, feeds)
        # The old nodes are still there, and no weight of theirs has changed.
        results["without adapters"] = session.run(original, feeds)
    for name, result in results.items():
        print(f"{name}: loss {result['loss']:.3f}, {result['matched']} of {count} matched")
    return results


if __name__ == "__main__":
    main()
