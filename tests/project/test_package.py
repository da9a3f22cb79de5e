"""The package as it installs."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, cache_of_verdicts

import tensorplay as tp

SOURCE = {
    "tensorplay": "tensorplay",
    "graph": "tensorplay/graph",
    "registry": "tensorplay/registry",
}


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_no_heavy_dependency():
    script = (
        "import sys, tensorplay as tp\n"
        "heavy = {'llvmlite', 'pyopencl', 'scipy', 'networkx', 'tensorplay.compiler'}\n"
        "heavy.add('ml_dtypes')\n"
        "print(sorted(heavy & set(sys.modules)))\n"
        "tp.Session().run(tp.nn.relu(tp.Variable([1.0, 2.0])))\n"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert python("-c", script, cwd=ROOT).splitlines() == [
        "[]",
        "['llvmlite', 'tensorplay.compiler']",
    ]


def test_every_public_name_resolves():
    assert [name for name in dir(tp) if not hasattr(tp, name)] == []
    with pytest.raises(AttributeError):
        _ = tp.no_such_name


def test_the_wheel_is_whole_and_runs_beside_a_users_own_modules(tmp_path):
    copy, site, home = (tmp_path / name for name in ("copy", "site", "home"))
    for folder in SOURCE:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    python("-c", "import setuptools.build_meta as b; b.build_wheel('dist')", cwd=copy)
    with zipfile.ZipFile(next((copy / "dist").glob("tensorplay_graph-*.whl"))) as wheel:
        wheel.extractall(site)
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {
        f"{installed}/{path.relative_to(copy / folder).as_posix()}"
        for folder, installed in SOURCE.items()
        for path in (copy / folder).rglob("*.*")
        if "__pycache__" not in path.parts
    }

    home.mkdir()
    for name in ("graph.py", "registry.py"):
        (home / name).write_text("raise SystemExit('the wrong module was imported')")
    script = (
        f"import sys; sys.path.insert(1, {str(site)!r})\n"
        "import tensorplay as tp\n"
        "x = tp.Variable(3.0)\n"
        "print(*tp.Session().run(tp.gradients(x * x, [x])), tp.registry.__file__)"
    )
    assert python("-c", script, cwd=home).startswith(f"6.0 {site}")


PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


@PAGES
def test_the_manual_runs_from_an_empty_folder(
    page, opencl, tmp_path, tmp_path_factory, monkeypatch
):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TENSORPLAY_CACHE", cache_of_verdicts(tmp_path_factory.mktemp("cache")))
    python("-W", "error", "page.py", cwd=tmp_path)


@PAGES
def test_the_manuals_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
