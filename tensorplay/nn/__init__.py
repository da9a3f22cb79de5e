"""Neural-network functions."""

from tensorplay.nn.functional import cross_entropy, log_softmax, relu, sigmoid, softmax

__all__ = ["cross_entropy", "log_softmax", "relu", "sigmoid", "softmax"]
