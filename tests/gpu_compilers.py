"""Compile OpenCL C for NVIDIA's and AMD's instruction sets, without a GPU or its driver.

    python tests/gpu_compilers.py kernels.cl

The first use, which needs Debian, unpacks clang and libclc into build/gpu-compilers (320 MB). The
system is not changed. NVIDIA's `ptxas` must be on the PATH, or come from its wheel.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import debian_packages

FOLDER = Path(__file__).resolve().parent.parent / "build" / "gpu-compilers"
LLVM = 19
PACKAGES = [f"clang-{LLVM}", f"libclang-common-{LLVM}-dev", f"libclc-{LLVM}"]


class MissingToolError(Exception):
    pass


class Usage(NamedTuple):
    """What one work-item of a kernel takes. Private memory is slow, and holds arrays and spills."""

    registers: int
    private_bytes: int
    spilled_bytes: int


class Compiled(NamedTuple):
    assembly: str
    # By the names of the kernels.
    usage: dict[str, Usage]


def for_nvidia(source: str) -> Compiled:
    """PTX, and what `ptxas` makes of it for the GeForce 30 series."""
    assembler = _ptxas()
    ptx = _clang(source, "nvptx64--nvidiacl", "--target=nvptx64-unknown-nvidiacl", "-march=sm_86")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.ptx")).write_text(ptx)
        report = _run([assembler, "-v", "-arch=sm_86", path, "-o", path.with_suffix(".cubin")])
    pattern = (
        r"properties for (kernel\d+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
        r".*?Used (\d+) registers"
    )
    found = re.findall(pattern, report.stderr, re.DOTALL)
    return Compiled(ptx, {name: Usage(int(r), int(p), int(s)) for name, p, s, r in found})


def for_amd(source: str) -> Compiled:
    """Assembly for the Radeon RX 6000 series."""
    assembly = _clang(source, "amdgcn--amdhsa", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030")
    pattern = (
        r"\.name: +(kernel\d+)\s+\.private_segment_fixed_size: +(\d+)"
        r".*?\.vgpr_count: +(\d+)\s+\.vgpr_spill_count: +(\d+)"
    )
    found = re.findall(pattern, assembly, re.DOTALL)
    return Compiled(assembly, {name: Usage(int(r), int(p), 4 * int(s)) for name, p, r, s in found})


def _clang(source: str, library: str, *target: str) -> str:
    system = _system()
    builtins = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", system / f"lib/clc/{library}.bc"]
    options = ["-x", "cl", "-cl-std=CL1.2", "-O3", "-S", "-w", "-nogpulib", *target, *builtins]
    libraries = os.pathsep.join(map(str, system.glob("lib/*-linux-gnu")))
    command = [system / f"lib/llvm-{LLVM}/bin/clang", *options, "-o", "-", "-"]
    return _run(command, input=source, env=os.environ | {"LD_LIBRARY_PATH": libraries}).stdout


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[:3000]
    return done


@cache
def _system() -> Path:
    """The folder that stands for /usr."""
    if (release := debian_packages.own_release()) is None:
        raise MissingToolError(f"{', '.join(PACKAGES)} are fetched only on Debian")
    FOLDER.parent.mkdir(exist_ok=True)
    stamp, recipe = FOLDER / "ready", " ".join([release, *PACKAGES])
    with FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several of pytest's workers may come here at once.
        if not stamp.exists() or stamp.read_text() != recipe:
            shutil.rmtree(FOLDER, ignore_errors=True)
            architecture = debian_packages.own_architecture()
            debian_packages.unpack(PACKAGES, FOLDER / "system", release, architecture)
            stamp.write_text(recipe)
    return FOLDER / "system/usr"


def _ptxas() -> str | Path:
    in_wheel = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    if (found := shutil.which("ptxas") or next(in_wheel, None)) is None:
        raise MissingToolError("ptxas is missing; `pip install nvidia-cuda-nvcc` brings it")
    return found


if __name__ == "__main__":
    for compiler in (for_nvidia, for_amd):
        compiled = compiler(Path(sys.argv[1]).read_text())
        print(compiled.assembly, *compiled.usage.items(), sep="\n")
