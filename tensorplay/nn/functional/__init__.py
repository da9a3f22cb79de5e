"""Layers as functions of tensors. Each is in `tp.nn` too."""

from tensorplay.nn.functional.activations import *
from tensorplay.nn.functional.attention import *
from tensorplay.nn.functional.general import *
from tensorplay.nn.functional.losses import *
from tensorplay.nn.functional.normalisation import *
from tensorplay.nn.functional.positions import *
from tensorplay.nn.functional.resizing import *
from tensorplay.nn.functional.spatial import *

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "huber_loss",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "relu",
    "relu6",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
