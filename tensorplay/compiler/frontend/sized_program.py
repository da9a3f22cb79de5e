"""A program together with its sizes."""

from typing import NamedTuple

from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.frontend.symbols import Symbols


class SizedProgram(NamedTuple):
    """What the stage "symbols" gives: each shape in one run, and in all runs of its pattern."""

    program: Program
    sizes: Sizes
    symbols: Symbols
