"""A new elementwise primitive is one declaration and one row of traits. The rest follows."""

import subprocess
import sys

from support import ROOT

# In a process of its own, since a built-in op cannot be taken back.
SCRIPT = """
import numpy as np, tensorplay as tp
from dataclasses import replace
from tensorplay.compiler.traits import TRAITS
from tensorplay.registry.ops.elementwise import from_ufunc

exp2 = from_ufunc("exp2", np.exp2, lambda g, x, y: g * y * np.log(2).item(), "2 ** x.")
TRAITS["tensorplay.exp2"] = replace(TRAITS["sqrt"], c_function="exp2")

tp.testing.check_op("exp2", devices=["reference", "cpu"])
x = tp.placeholder("float64", (None,))
y = tp.vmap(exp2)(x) + 1
for device in ("cpu", "opencl"):
    session = tp.Session(device=device)
    plan = session.plan(y, {x: [1, 3]})
    assert (len(plan.kernels), plan.host_nodes) == (1, [])
    np.testing.assert_allclose(session.run(tp.jvp(y, x, x), {x: [1, 3]}), np.log([[2**2, 2**24]]))
(entry,) = [entry for entry in tp.registry.catalogue() if entry.name == "tensorplay.exp2"]
assert entry.status == "differentiable"
"""


def test_one_declaration_gives_kernels_both_modes_batching_and_a_catalogue_entry(opencl):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
