"""Jobs of two ranks, under a real `mpiexec`."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

ROOT = Path(__file__).parent.parent
PREAMBLE = "import sys, numpy as np, tensorplay as tp\nfrom tensorplay import distributed as d\n"


@pytest.fixture
def launch(tmp_path):
    mpiexec = shutil.which(
        "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    if mpiexec is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "no mpiexec; install the extra `mpi`"
        )

    def started(script, *arguments, ranks=2, before=""):
        (tmp_path / "job.py").write_text(before + PREAMBLE + textwrap.dedent(script))
        command = [*[mpiexec, "-n", str(ranks)] * (ranks > 1), sys.executable, "job.py", *arguments]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )

    return started


TRAINING = """
    from tensorplay import nn
    nn.init.seed(d.rank())
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(64, 6)), rng.integers(0, 3, 64))
    model = nn.Sequential(nn.Linear(6, 9), nn.tanh, nn.Linear(9, 3))
    x, y = tp.placeholder("float32", (None, 6)), tp.placeholder("int64", (None,))
    optimizer = d.DataParallel(tp.optim.Adam(0.01, clip_norm=0.2), bucket_bytes=256)
    step = optimizer.minimize(nn.cross_entropy(model(x), y))
    session = tp.Session(threads=1)
    session.run(d.broadcast_variables())
    loader = tp.utils.data.DataLoader(data, 16, True, seed=0, shard=(d.rank(), d.size()))
    for batch in [*loader, *loader]:
        session.run(step, dict(zip((x, y), batch)))
    assert len(session.plan(step, dict(zip((x, y), batch))).host_nodes) == 2 * (d.size() - 1)
    session.save(f"{d.rank()} of {d.size()}")
"""
WITHOUT_MPI = "import sys; sys.modules['mpi4py'] = None\n"


def test_two_ranks_on_halves_equal_one_on_wholes(launch, tmp_path):
    for done in (launch(TRAINING), launch(TRAINING, ranks=1, before=WITHOUT_MPI)):
        assert done.returncode == 0, done.stderr
    one, *ranks = (
        safetensors.numpy.load_file(tmp_path / n) for n in ("0 of 1", "0 of 2", "1 of 2")
    )
    assert one["0.weight/adam/count"] == 8
    for name, value in one.items():
        np.testing.assert_array_equal(ranks[0][name], ranks[1][name])
        np.testing.assert_allclose(ranks[0][name], value, atol=1e-6)


def test_collectives_and_their_gradients(launch, device):
    done = launch(
        """
        x = tp.Variable(np.array([1.0, 2]) + d.rank())
        total, shared = d.all_reduce(x**2), d.broadcast(x**2, root=1)
        slopes = [tp.gradients(y * (1 + d.rank()), x)[0] for y in (total, shared)]
        others = [*tp.jvp(total, x, np.ones(2)), tp.vmap(d.all_reduce)(x), d.all_reduce(x, "mean")]
        found = tp.Session(device=sys.argv[1], threads=1).run([total, shared, *slopes, *others])
        own = [[6, 12], [0, 0]] if d.rank() == 0 else [[12, 18], [12, 18]]
        assert np.array_equal(found, [[5, 13], [4, 9], *own, [6, 10], [3, 5], [1.5, 2.5]]), found
        """,
        device,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "rank 1 failed"),
        ("sys.exit(3)", "rank 1 has ended"),
        ("sys.exit(0)", "rank 1 has ended"),
        ("x = x[:1]", "the same runs"),
        ("import os; os.kill(os.getpid(), 9)", "illed"),
    ],
)
def test_a_failing_rank_ends_the_job(launch, fault, message):
    done = launch(
        f"""
        x = tp.constant([1.0, 2])
        if d.rank() == 1:
            {fault}
        tp.Session(device="reference").run(d.all_reduce(x))
        """
    )
    assert done.returncode != 0
    assert message in done.stderr + done.stdout


def test_ranks_never_train_alone_for_want_of_mpi4py(launch):
    done = launch("", before=WITHOUT_MPI)
    assert done.returncode != 0 and "train alone" in done.stderr
