"""Our spelling of the keywords that PyTorch and TensorFlow use, for the errors that refuse them."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Their keyword, and ours for it. The first of ours that a function has is the one that is meant.
_SPELLINGS = {
    "attn_mask": "mask",
    "clip_value_max": "max",
    "clip_value_min": "min",
    "diagonal": "k offset",
    "dim": "axis axes",
    "dims": "axis axes",
    "dropout": "dropout_rate",
    "dropout_p": "dropout_rate",
    "embed_dim": "features",
    "embedding_dim": "features",
    "end": "stop",
    "in_dims": "in_axes",
    "initial_value": "value",
    "keep_dims": "keepdims",
    "keepdim": "keepdims",
    "kernel_size": "size",
    "loop_vars": "init",
    "lr": "learning_rate",
    "normalized_shape": "features",
    "num_channels": "channels",
    "num_classes": "classes",
    "num_embeddings": "count",
    "num_features": "features",
    "num_groups": "groups",
    "num_heads": "heads",
    "out_dims": "out_axes",
    "p": "rate",
    "paddings": "pad_width",
    "perm": "axes",
    "reduction_indices": "axis",
    "requires_grad": "trainable",
    "shifts": "shift",
    "size": "shape",
    "start_dim": "start_axis",
    "steps": "num",
    "target": "labels",
    "value": "constant_values fill_value",
    "weight": "kernel",
}
# What to do where a function has no keyword of that meaning.
_ADVICE = {
    "batch_first": "leave out batch_first=, since the batch always comes first",
    "inplace": "leave out inplace=, since a tensor never changes",
    "input": "pass the operand by position",
    "input_tensor": "pass the operand by position",
    "name": "name a result with tp.identity(x, name=...)",
    "other": "pass the operand by position",
    "requires_grad": "tp.gradients differentiates by any tensor, and a tp.Variable is trained",
    "transpose_a": "write a.mT @ b",
    "transpose_b": "write a @ b.mT",
    "unbiased": "write ddof=1 for the unbiased estimate",
}


def add_our_spelling(
    error: TypeError, function: Callable[..., object], keywords: Collection[str]
) -> None:
    """If `error` refuses one of a call's `keywords`, add what to write for those that we know."""
    message = str(error.args[0]) if error.args else ""
    is_refusal = any(f"unexpected keyword argument {key!r}" in message for key in keywords)
    if not is_refusal or ";" in message:  # A call further in may have added its advice.
        return
    own = inspect.signature(function).parameters
    advice = filter(None, (_advice(key, own) for key in keywords if key not in own))
    error.args = ("; ".join(dict.fromkeys([message, *advice])),)


def _advice(keyword: str, own: Collection[str]) -> str | None:
    ours = next((name for name in _SPELLINGS.get(keyword, "").split() if name in own), None)
    return f"write {ours}= for {keyword}=" if ours else _ADVICE.get(keyword)


def advises_spelling(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Apply `add_our_spelling` to a function's errors, as `builds_nodes` does by itself."""

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            add_our_spelling(error, function, kwargs)
            raise

    return wrapper
