"""General solvers: `cg` solves A x = b, and `minimize` finds a minimum of a smooth function.

They are conjugate gradient and its relatives. Nothing here knows about rows or labels.
"""

from fastdisc.optimize._linear_cg import cg
from fastdisc.optimize._minimize import minimize
from fastdisc.optimize._result import Reason, Result

__all__ = ["Reason", "Result", "cg", "minimize"]
