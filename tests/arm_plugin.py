"""What pytest loads when `arm.py` starts it."""

import platform

import llvmlite.binding as llvm
import pytest


@pytest.fixture(scope="session", autouse=True)
def _record_the_processor(record_testsuite_property):
    record_testsuite_property("machine", platform.machine())
    record_testsuite_property("compiled for", llvm.get_process_triple().partition("-")[0])


def pytest_report_header():
    return f"machine: {platform.machine()}, {llvm.get_host_cpu_name()}"


def pytest_collection_modifyitems(config, items):
    left_out = list(filter(_needs_opencl, items))
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if not _needs_opencl(item)]


def _needs_opencl(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
    return "opencl" in names
