"""Debian's packages, unpacked into a folder. The system is not changed.

apt gets a state of its own, and the mirror is the machine's.
"""

import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

# Read after the machine's own settings. The hooks are cleared since they write outside `state`.
_APT_CONFIG = """
Dir::State "{state}";
Dir::State::status "{state}/status";
Dir::Cache "{state}";
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "-";
APT::Architecture "{architecture}";
#clear APT::Architectures;
APT::Architectures {{ "{architecture}"; "{host}"; }};
#clear APT::Update;
"""


def own_release() -> str | None:
    """The name of this machine's release, if it runs Debian."""
    system = platform.freedesktop_os_release() if platform.system() == "Linux" else {}
    return system.get("VERSION_CODENAME") if system.get("ID") == "debian" else None


def own_architecture() -> str:
    return _output("dpkg", "--print-architecture").strip()


def unpack(packages: Sequence[str], folder: Path, release: str, architecture: str) -> None:
    """Unpack the packages, and those that they need and cannot take from the system."""
    folder.mkdir(parents=True)
    host = own_architecture()
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        state = Path(name)
        for each in ("lists", "archives"):
            (state / each / "partial").mkdir(parents=True)
        (state / "status").touch()
        if (release, architecture) == (own_release(), host):
            shutil.copy("/var/lib/dpkg/status", state)
        architectures = ",".join(sorted({architecture, host}))
        source = f"deb [arch={architectures}] {_mirror()} {release} main\n"
        (state / "sources.list").write_text(source)
        settings = _APT_CONFIG.format(state=state, architecture=architecture, host=host)
        (state / "apt.conf").write_text(settings)
        apt = ["apt-get", "-qq", f"--config-file={state / 'apt.conf'}"]
        subprocess.run([*apt, "update", "--error-on=any"], check=True)
        download = ["install", "--reinstall", "--download-only", "--no-install-recommends"]
        subprocess.run([*apt, *download, *packages], check=True)
        for archive in sorted((state / "archives").glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _mirror() -> str:
    query = ["--no-release-info", "--format", "$(REPO_URI)", f"Release: {own_release()}"]
    return _output("apt-get", "indextargets", *query, "Component: main").split()[0]
