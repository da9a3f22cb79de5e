"""Differentiation: graph-to-graph transformations, and PyTorch's spellings of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorplay.autograd import control_flow as _rules  # noqa: F401 (importing registers them)
from tensorplay.graph.lazy import lazy_names

if TYPE_CHECKING:
    from tensorplay.autograd import anomaly_mode, function, functional, grad_mode
    from tensorplay.autograd.accumulation import backward, grad, zero_grad
    from tensorplay.autograd.anomaly_mode import (
        detect_anomaly,
        is_anomaly_enabled,
        set_detect_anomaly,
    )
    from tensorplay.autograd.function import Function
    from tensorplay.autograd.functional import jvp
    from tensorplay.autograd.grad_mode import (
        enable_grad,
        inference_mode,
        is_grad_enabled,
        no_grad,
        set_grad_enabled,
    )

    # `gradcheck` is a module that can be called, which a checker can take only for the function.
    from tensorplay.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        ["anomaly_mode", "function", "functional", "grad_mode", "gradcheck"],
        {
            "accumulation": ["backward", "grad", "zero_grad"],
            "anomaly_mode": ["detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly"],
            "function": ["Function"],
            "functional": ["jvp"],
            "grad_mode": [
                "enable_grad",
                "inference_mode",
                "is_grad_enabled",
                "no_grad",
                "set_grad_enabled",
            ],
            "gradcheck": ["GradcheckError", "gradgradcheck"],
        },
    )

__all__ = [
    "Function",
    "GradcheckError",
    "anomaly_mode",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_anomaly_enabled",
    "is_grad_enabled",
    "jvp",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
    "zero_grad",
]
