"""A new elementwise primitive is one declaration and one row of traits. The rest follows."""

import subprocess
import sys

from support import ROOT

# In a process of its own, since a built-in op cannot be taken back.
SCRIPT = """
import numpy as np, tensorplay as tp
from dataclasses import replace
from tensorplay.compiler.traits import TRAITS
from tensorplay.registry.ops.elementwise import POSITIVE, from_ufunc

cbrt = from_ufunc("cbrt", np.cbrt, lambda g, x, y: g / (3 * y * y), "A cube root.", domain=POSITIVE)
TRAITS["tensorplay.cbrt"] = replace(TRAITS["sqrt"], c_function="cbrt")

tp.testing.check_op("cbrt", devices=["reference", "cpu"])
x = tp.placeholder("float64", (None,))
y = tp.vmap(cbrt)(x) + 1
for device in ("cpu", "opencl"):
    session = tp.Session(device=device)
    plan = session.plan(y, {x: [8, 27]})
    assert (len(plan.kernels), plan.host_nodes) == (1, [])
    np.testing.assert_allclose(session.run(tp.jvp(y, x, x), {x: [8, 27]}), [[2 / 3, 1]])
(entry,) = [entry for entry in tp.registry.catalogue() if entry.name == "tensorplay.cbrt"]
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
