"""A pytest plugin that keeps only the tests that use OpenCL.

With --without-float64 the device poses as having none. A test is then skipped if it meets the error
that names a line and a mend, and every other must pass as before.
"""

import pytest
from support import is_refusal_of_float64


def pytest_addoption(parser):
    parser.addoption("--without-float64", action="store_true")


def pytest_collection_modifyitems(items):
    def uses_opencl(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return "opencl" in [*item.fixturenames, *(x for x in values if isinstance(x, str))]

    items[:] = filter(uses_opencl, items)


@pytest.fixture(autouse=True)
def _posing(request):
    if request.config.getoption("without_float64"):
        request.getfixturevalue("pose")(has_float64=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except RuntimeError as error:
        if item.config.getoption("without_float64") and is_refusal_of_float64(error):
            pytest.skip("it computes on float64 arrays")
        raise
