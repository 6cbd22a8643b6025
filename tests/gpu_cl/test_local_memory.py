import pyopencl as cl
import pytest

from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.runtime import local_memory
from litemux_gpu_cl.runtime.compilers import Compilers
from litemux_gpu_cl.runtime.devices import open_session


@pytest.mark.parametrize("is_granted", [True, False])
def test_other_local_memory_is_taken_only_if_a_kernel_works_with_it(monkeypatch, is_granted):
    def refuse(*_):
        raise cl.RuntimeError("out of resources")

    session = open_session(OpenCLOptions())
    monkeypatch.setattr(local_memory, "LAUNCH_BYTES", {session.target.ptx: 20_000})
    monkeypatch.setattr(local_memory, "MOST_LOCAL_BYTES", session.target.local_bytes)
    if not is_granted:
        monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refuse)
    target = local_memory.widened(session.target, Mode(), Compilers(session))
    assert target.local_bytes == (20_000 if is_granted else session.target.local_bytes)
