import dataclasses

import pyopencl as cl
import pytest

from litemux.plugin import DeviceError
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.runtime import compilers
from litemux_gpu_cl.runtime.devices import open_session


@pytest.fixture
def build(monkeypatch):
    """Build two programs as if for NVIDIA, and tell which came from a helper as a binary."""
    session, real, binaries = open_session(OpenCLOptions()), cl.Program.__init__, []
    session.target = dataclasses.replace(session.target, ptx=90)
    monkeypatch.setattr(compilers, "cpu_count", lambda: 2)

    def record(self, *arguments):
        binaries.extend(arguments[2:])
        real(self, *arguments)

    monkeypatch.setattr(cl.Program, "__init__", record)

    def build(*sources):
        helpers = compilers.Compilers(session, ops=100)
        try:
            return [program.kernel_names for program in helpers.build(sources)], len(binaries)
        finally:
            helpers.close()

    return build


def test_a_helper_builds_the_second_program(build):
    assert build("__kernel void a() {}", "__kernel void b() {}") == (["a", "b"], 1)


def test_a_helper_that_cannot_start_costs_only_time(build, monkeypatch):
    def refuse(*_, **__):
        raise DeviceError("the device is taken")

    monkeypatch.setattr(compilers, "Worker", refuse)
    assert build("__kernel void a() {}", "__kernel void b() {}") == (["a", "b"], 0)
