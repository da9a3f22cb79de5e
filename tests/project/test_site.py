"""The generator of the site. CI builds the whole of it, with `make docs`."""

import json
import re
import subprocess
import sys

from support import ROOT, TESTS


def python(script, *arguments):
    path = f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'docs/site')]!r}\n"
    command = [sys.executable, "-c", path + script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, encoding="utf-8")


def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    links = "[a](other.md#a-heading) [b](other.md#no-heading) [c](no-page.md) [d](no-file.py)"
    (source / "index.md").write_text(f"# Front\n\n{links}\n\n```{{toctree}}\nother\n```\n")
    (source / "other.md").write_text("# Other\n\n## A heading\n")
    script = "import build, pathlib; sys.exit(build.build(*map(pathlib.Path, sys.argv[1:])))"
    done = python(script, source, tmp_path / "html")
    assert done.returncode == 1
    assert re.findall(r"'(\w+-\w+)", done.stderr) == ["no-heading", "no-page", "no-file"]


def test_the_reference_has_every_name_of_every_namespace():
    done = python("import json, reference; print(json.dumps(dict(reference.pages())))")
    assert done.returncode == 0, done.stderr
    described = set()
    for page in json.loads(done.stdout).values():
        (module,) = re.findall(r"^\.\. py:currentmodule:: (.*)", page, re.MULTILINE)
        names = re.findall(r"^\.\. py:(?:function|class|data):: (\w+)", page, re.MULTILINE)
        described |= {f"{module}.{name}" for name in names}
    pinned = re.findall(r"^tp\.[\w.]+", (TESTS / "released/names.txt").read_text(), re.MULTILINE)
    # The rest are the members of a class or of a distribution.
    assert [name for name in pinned if not {name, name.rpartition(".")[0]} & described] == []
