"""The examples in public docstrings run, and print what they show.

Each docstring has `np`, `tp`, a graph of its own and an empty working folder. A session without a
`device=`, such as that of `tensor.eval()`, runs on the `reference` device, which compiles nothing
and so keeps these quick. Spacing in the output does not count, and `...` stands for any text.
"""

import doctest
import inspect

import numpy as np
import pytest
from public_api import PUBLIC

import tensorplay as tp

DOCSTRINGS = {path: inspect.getdoc(value) or "" for path, value in PUBLIC.items()}


@pytest.fixture
def on_the_reference_device(monkeypatch):
    original = tp.Session.__init__

    def start(self, graph=None, device="reference", **options):
        original(self, graph, device, **options)

    monkeypatch.setattr(tp.Session, "__init__", start)


@pytest.mark.usefixtures("on_the_reference_device")
@pytest.mark.parametrize("path", [path for path, text in DOCSTRINGS.items() if ">>>" in text])
def test_the_examples_print_what_they_show(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "np": np, "tp": tp}
    examples = doctest.DocTestParser().get_doctest(DOCSTRINGS[path], names, path, None, 0)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    report = []
    assert runner.run(examples, out=report.append).failed == 0, "".join(report)
