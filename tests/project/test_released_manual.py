"""The programs in the release's own manual, which git's history holds, run on today's code."""

import re
import subprocess

import pytest
from support import ROOT, output_of

RELEASE = "4eec76c"


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_every_page(opencl, tmp_path, monkeypatch):
    listing = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs")
    if listing.returncode:
        pytest.skip(f"this copy's history lacks the release, commit {RELEASE}")
    pages = [name for name in listing.stdout.split() if name.endswith(".md")]
    texts = (git("show", f"{RELEASE}:{page}").stdout for page in pages)
    programs = ["\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)) for text in texts]
    assert sum(map(bool, programs)) == 19
    for number, program in enumerate(filter(None, programs)):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        output_of(program)
