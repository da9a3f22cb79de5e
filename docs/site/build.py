"""Build the manual and the API reference as a searchable site. A broken link is an error.

The pages are copied to a folder in the repository's shape, so that their relative links hold. The
README becomes the front page, and its tables of pages become the navigation.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

import reference
from sphinx.cmd.build import build_main

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# The files besides its own pages that the manual may link to. Each gets a page that lists it.
LISTED = ["LICENSE", "benchmarks/*.py", "examples/**/*.py", "examples/plugin/*.toml"]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def toctree(caption: str, pages: list[str]) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""])


def navigation(readme: str) -> str:
    """A table of contents for each subsection of the README that lists pages."""
    groups = re.findall(r"^### (.*)\n+((?:\|.*\n)+)", readme, re.MULTILINE)
    return "".join(
        toctree(heading, re.findall(r"^\| \[.*?\]\((docs/.*?)\.md\)", table, re.MULTILINE))
        for heading, table in groups
    )


def gather(source: Path) -> None:
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(ROOT / "docs", source / "docs", ignore=shutil.ignore_patterns(HERE.name))
    linked = "".join(
        page.read_text("utf-8") for page in [*ROOT.glob("docs/*.md"), ROOT / "README.md"]
    )
    for path in (path for pattern in LISTED for path in ROOT.glob(pattern)):
        if f"{(name := path.relative_to(ROOT).as_posix())})" in linked:
            listing = f"````{path.suffix[1:] or 'text'}\n{path.read_text('utf-8')}````"
            write(source / f"{name}.md", f"---\norphan: true\n---\n# {name}\n\n{listing}\n")
    api = {f"api/{name}": text for name, text in reference.pages()}
    for name, text in api.items():
        write(source / f"{name}.rst", text)
    readme = (ROOT / "README.md").read_text("utf-8")
    write(source / "index.md", readme + navigation(readme) + toctree("API reference", list(api)))


def build(source: Path, html: Path) -> int:
    """Sphinx's exit status. It warns of a broken link or anchor, and any warning is a failure."""
    shutil.rmtree(html, ignore_errors=True)
    options = [
        "--quiet",
        "--fail-on-warning",
        "--conf-dir",
        HERE,
        "--doctree-dir",
        source / ".read",
    ]
    return build_main(list(map(str, [*options, source, html])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the site in html/, and its source/")
    folder = parser.parse_args().folder
    gather(folder / "source")
    status = build(folder / "source", folder / "html")
    if status == 0:
        print(f"The site is at {folder / 'html/index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
