"""Checking gradients against finite differences. The module can be called, as `gradcheck`."""

import inspect
import sys
from types import ModuleType

from tensorplay.autograd.gradcheck.checks import gradcheck, gradgradcheck
from tensorplay.autograd.gradcheck.matrices import (
    get_analytical_jacobian,
    get_numerical_jacobian,
    get_numerical_jacobian_wrt_specific_input,
)
from tensorplay.autograd.gradcheck.subject import GradcheckError

__all__ = [
    "GradcheckError",
    "get_analytical_jacobian",
    "get_numerical_jacobian",
    "get_numerical_jacobian_wrt_specific_input",
    "gradcheck",
    "gradgradcheck",
]


class _CallableModule(ModuleType):
    __call__ = staticmethod(gradcheck)
    # Else `inspect` would take the first parameter for `self`.
    __signature__ = inspect.signature(gradcheck)


sys.modules[__name__].__class__ = _CallableModule
