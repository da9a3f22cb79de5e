"""Neural networks: functions, and modules that hold variables."""

from tensorplay.nn import functional, init, layers, module, recurrent, stateless
from tensorplay.nn.functional import *
from tensorplay.nn.layers import *
from tensorplay.nn.module import *
from tensorplay.nn.recurrent import *
from tensorplay.nn.stateless import *

__all__ = ["functional", "init"]
__all__ += functional.__all__
__all__ += layers.__all__
__all__ += module.__all__
__all__ += recurrent.__all__
__all__ += stateless.__all__
