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
from support import ROOT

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


def with_environment(**variables):
    return f"import os; os.environ.update({variables!r})\n"


# The library starts without a sight of its launcher, as one of another MPI does.
UNCONNECTED = """
import os
launched = dict(os.environ)
for name in launched:
    if name.startswith(("PMI", "OMPI", "PRTE")):
        del os.environ[name]
from mpi4py import MPI
assert MPI.COMM_WORLD.size == 1
os.environ.update(launched)
"""


def test_ranks_never_train_alone_for_want_of_the_launchers_library(launch):
    done = launch("print('training')", before=UNCONNECTED)
    assert done.returncode != 0 and "training" not in done.stdout
    assert "the launcher belongs to another MPI" in done.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_SIZE": "2", "PMI_RANK": "0"},
        {"MPI_LOCALNRANKS": "1", "PMI_ID": "1"},
        {"OMPI_COMM_WORLD_SIZE": "2", "PMI_SIZE": "1"},
        {"MV2_COMM_WORLD_SIZE": "16"},
        {"PMIX_RANK": "3"},
        {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"},
    ],
    ids=",".join,
)
def test_each_launchers_sign_of_other_ranks(launch, variables):
    for library in (UNCONNECTED, WITHOUT_MPI):
        done = launch("", ranks=1, before=library + with_environment(**variables))
        assert done.returncode != 0 and "each rank would train alone" in done.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_SIZE": "1", "PMI_RANK": "0", "MPI_LOCALNRANKS": "1", "SLURM_STEP_NUM_TASKS": "4"},
        {"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "4"},
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "PMI_SIZE": ""},
    ],
    ids=",".join,
)
def test_a_job_of_one_rank_needs_no_launcher(launch, variables):
    for library in (UNCONNECTED, WITHOUT_MPI):
        before = library + with_environment(**variables)
        done = launch("print(d.rank(), d.size())", ranks=1, before=before)
        assert (done.returncode, done.stdout, done.stderr) == (0, "0 1\n", "")


def test_independent_tasks_of_srun_run_with_a_warning(launch):
    before = UNCONNECTED + with_environment(SLURM_STEP_NUM_TASKS="4")
    done = launch("print(d.size())", ranks=1, before=before)
    assert (done.returncode, done.stdout) == (0, "1\n") and "srun started 4 tasks" in done.stderr


def test_a_program_that_is_not_distributed_runs_under_any_launcher(launch):
    alone = "import tensorplay as tp\nassert tp.Session().run(tp.constant(2) * 3) == 6\nexit()\n"
    done = launch("", before=UNCONNECTED + alone)
    assert done.returncode == 0, done.stderr


SHORT_MESSAGES = """
    from tensorplay.registry import mpi, ops

    class Strict:
        '''A communicator that refuses a message of over 64 bytes.'''

        def __getattr__(self, name, world=mpi._world()):
            def send(message, *others, **options):
                assert message.nbytes <= 64
                getattr(world, name)(message, *others, **options)

            return send if name in ("Allreduce", "Reduce", "Bcast") else getattr(world, name)

    mpi._world, mpi._MAX_MESSAGE_BYTES = Strict, 64
    session = tp.Session(device="reference")
    for dtype in ("int8", "float32", "complex128"):
        for shape in [(), (0, 3), (8, 8), (13, 5)]:
            first = np.arange(np.prod(shape)).reshape(shape).T.astype(dtype)
            ranks, x = [first, np.ones_like(first)], tp.placeholder(dtype, first.shape)
            fetches = [d.all_reduce(x), d.broadcast(x), ops.reduce_to_root(x, root=1)]
            found = session.run(fetches, {x: ranks[d.rank()]})
            assert np.array_equal(found, [sum(ranks), first, sum(ranks) * d.rank()])
"""


def test_long_arrays_are_sent_in_several_messages(launch):
    done = launch(SHORT_MESSAGES)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("collective", "factors"),
    [
        ("d.broadcast(x, 1)", (2, 2)),
        ("d.all_reduce(x)", (3, 3)),
        ("tp.registry.ops.reduce_to_root(x, root=1)", (0, 3)),
    ],
)
def test_collectives_of_more_elements_than_a_c_int_counts(launch, collective, factors):
    done = launch(
        f"""
        value, marks = np.zeros(2**31 + 5, "int8"), [0, 2**30 - 1, 2**30, 2**31, -1]
        value[marks] = np.arange(1, 6) * (1 + d.rank())
        x = tp.placeholder("int8", value.shape)
        y = {collective}
        found = tp.Session(device="reference").run(y, {{x: value}})
        expected = np.arange(1, 6) * {factors}[d.rank()]
        assert np.array_equal(found[marks], expected)
        assert np.count_nonzero(found) == np.count_nonzero(expected)
        """
    )
    assert done.returncode == 0, done.stderr
