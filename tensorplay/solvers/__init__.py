"""Roots, fixed points, linear systems and differential equations, with their derivatives.

A solver that fails makes the run raise `ConvergenceError`, unless it is given `on_error="nan"`.
"""

from tensorplay.graph.errors import ConvergenceError
from tensorplay.solvers.equations import fixed_point, implicit, linear, root
from tensorplay.solvers.integration import ode

__all__ = ["ConvergenceError", "fixed_point", "implicit", "linear", "ode", "root"]
