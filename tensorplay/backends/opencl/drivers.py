"""Loading the installed OpenCL drivers, but for those that crash or hang as they load.

OpenCL's loader opens every driver that an `.icd` file names, all at once. So that is tried in a
child first; and if it fails, the loader is shown only the files whose drivers load by themselves.
"""

import importlib.util
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tensorplay.backends.opencl.trials import trial_failure
from tensorplay.runtime.native_calls import call_compiler

if TYPE_CHECKING:
    import pyopencl as cl

LOAD = "load"
_LOADING_SECONDS = 30.0
_VENDORS = "OCL_ICD_VENDORS"


class Drivers(NamedTuple):
    """Which drivers may be loaded."""

    # Text that changes when a driver is installed or updated.
    fingerprint: tuple[str, ...]
    # The `.icd` files to show the loader, or None to leave it to itself.
    files: tuple[Path, ...] | None = None
    # What went wrong with each of the others.
    failures: tuple[str, ...] = ()
    # False if loading fails even without them.
    are_safe: bool = True


def screen_drivers(afresh: bool = False) -> Drivers:
    """Find out which drivers load."""
    installed = _icd_files()
    facts = (platform.system(), platform.version(), *_file_facts(installed))

    def failure(files: tuple[Path, ...] | None) -> str | None:
        with loader_settings(files) as settings:
            return trial_failure([LOAD], [*facts, str(files)], _LOADING_SECONDS, settings, afresh)

    if (of_all := failure(None)) is None:
        return Drivers(facts)
    alone = {file: failure((file,)) for file in installed}
    sound = tuple(file for file, problem in alone.items() if problem is None)
    if failure(sound) is not None:
        return Drivers(facts, None, (f"the drivers do not load: {of_all}",), are_safe=False)
    failures = [f"the driver of {file} does not load: {why}" for file, why in alone.items() if why]
    return Drivers(facts, sound, tuple(failures))


@contextmanager
def loader_settings(files: Sequence[Path] | None) -> Iterator[dict[str, str]]:
    """Environment variables that show the loader only these files, for the length of a block."""
    if files is None:
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        for position, file in enumerate(files):
            shutil.copy(file, Path(folder, f"{position:03}.icd"))
        yield {_VENDORS: folder}


def load_devices(drivers: Drivers) -> "list[cl.Device]":
    """Load the drivers into this process, and give the devices that can compile."""
    if not drivers.are_safe:
        return []
    if not _can_write_caches():  # pyopencl would fail as it loads.
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    with loader_settings(drivers.files) as settings, _environment(settings):
        return call_compiler(_list_devices)


def _list_devices() -> "list[cl.Device]":
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader reports that there is no driver as an error.
        platforms = []
    devices = []
    for each in platforms:
        with suppress(cl.Error):  # A driver whose hardware is absent.
            devices += [d for d in each.get_devices() if d.available and d.compiler_available]
    return devices


def _icd_files() -> list[Path]:
    chosen = os.environ.get(_VENDORS) or os.environ.get("OPENCL_VENDOR_PATH")
    folders = [chosen] if chosen else ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]
    files = (file for folder in folders for file in sorted(Path(folder).glob("*.icd")))
    return [file for file in files if os.access(file, os.R_OK)]


def _file_facts(icd_files: Sequence[Path]) -> Iterator[str]:
    """The sizes and ages of the drivers' files. A driver from a wheel lies inside pyopencl."""
    libraries = [Path(os.fsdecode(file.read_bytes()).strip()) for file in icd_files]
    package = importlib.util.find_spec("pyopencl")
    folders = (package.submodule_search_locations or []) if package else []
    wheels = [path for folder in folders for path in Path(folder, ".libs").glob("*")]
    others = [Path("/etc/ld.so.cache"), Path(os.environ.get(_VENDORS, os.devnull))]
    for path in (*icd_files, *libraries, *sorted(wheels), *filter(Path.is_file, others)):
        with suppress(OSError, ValueError):
            status = path.stat()
            yield f"{path} {status.st_size} {status.st_mtime_ns}"


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def _can_write_caches() -> bool:
    folder = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)
