import gc
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from litemux.errors import DeviceError, Unavailable
from litemux.plugin.worker import Worker, WorkerCrash, WorkerTimeout

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def start():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE)
        subject = importlib.import_module("subject").Subject
        yield lambda *args, **options: Worker(subject, *args, name="the subject", **options)


@pytest.fixture(scope="module")
def worker(start):
    with start() as worker:
        yield worker


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def wait_for(path):
    for _ in range(3000):
        if path.exists():
            return
        time.sleep(0.01)
    pytest.fail(f"{path} never appeared")


@pytest.mark.parametrize(
    "array",
    [
        np.arange(3_000_000, dtype=np.float32).reshape(3, -1),
        np.arange(12).reshape(3, 4).T,
        np.arange(12)[::2],
        np.zeros((0, 3), np.uint8),
        np.array(True),
        np.array([b"a", b"\0b"], object),
    ],
)
def test_arrays_arrive_whole_and_belong_to_the_caller(worker, array):
    first, second = worker.call("echo", array), worker.call("echo", array)
    np.testing.assert_array_equal(first, array, strict=True)
    assert first.flags.writeable and first.flags.aligned and not np.shares_memory(first, second)


def test_errors_come_through_and_leave_the_object_alone(worker):
    before = worker.call("next")
    with pytest.raises(Unavailable) as refusal:
        worker.call("refuse")
    assert refusal.value.fix == "install it"
    with pytest.raises(DeviceError, match="the subject failed: TypeError"):
        worker.call("echo")
    with pytest.raises(DeviceError, match="lambda"):
        worker.call("unpicklable")
    assert worker.call("next") == before + 1


def test_output_is_logged_and_not_printed(worker, capfd, caplog):
    with caplog.at_level("DEBUG", "litemux.worker"):
        assert [worker.call("say", text) for text in ("héllo", "x")] == ["héllo\nhéllo", "x\nx"]
    assert "héllo" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_threads_get_their_own_answers(worker):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: worker.call("echo", n), range(200))) == list(range(200))


@pytest.mark.parametrize(
    ("method", "timeout", "error", "message"),
    [
        ("crash", None, WorkerCrash, r"the subject crashed \(Segmentation fault.*about to crash"),
        ("hang", 0.1, WorkerTimeout, "the subject did not answer within 0.1 s"),
    ],
)
def test_the_call_after_a_failure_recovers(worker, method, timeout, error, message):
    pid = worker.call("pid")
    with pytest.raises(error, match=message):
        worker.call(method, timeout=timeout)
    assert not exists(pid)
    assert worker.call("next") == 1


def test_an_interrupted_call_never_answers_the_next(worker, tmp_path):
    def interrupt():
        wait_for(tmp_path / "hanging")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        worker.call("hang", tmp_path / "hanging")
    assert worker.call("echo", 7) == 7


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_process(worker):
    pid = worker.call("pid")
    if not (child := os.fork()):
        try:
            own = worker.call("pid", timeout=60)
            worker.close()
            os._exit(own == pid)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert worker.call("pid") == pid


def test_sharers_live_in_one_process_until_the_last_closes(start, tmp_path):
    first, second = start(tmp_path / "closed", share="device"), start(share="device")
    assert first.call("pid") == second.call("pid")
    with pytest.raises(WorkerCrash):
        first.call("crash")
    assert [second.call("next"), first.call("next"), second.call("next")] == [1, 1, 2]
    pid = first.call("pid")
    first.close()
    assert (tmp_path / "closed").exists() and second.call("pid") == pid
    second.close()
    assert not exists(pid)
    with pytest.raises(DeviceError, match="is closed"):
        second.call("pid")


def test_a_default_socket_timeout_does_not_reach_the_worker(start):
    socket.setdefaulttimeout(1e-6)
    try:
        with start() as worker:
            assert [worker.call("next") for _ in range(50)] == list(range(1, 51))
    finally:
        socket.setdefaulttimeout(None)


def test_state_is_never_lost_unannounced(start):
    with start(share=1, stateful=True) as culprit, start(share=1, stateful=True) as bystander:
        bystander.call("next")
        with pytest.raises(WorkerCrash, match="lost its state"):
            culprit.call("crash")
        with pytest.raises(DeviceError, match="lost its state"):
            bystander.call("next")
        assert [culprit.call("next"), bystander.call("next")] == [1, 1]


def test_a_failed_or_forgotten_worker_leaves_nothing(start):
    gc.collect()
    files = len(list(Path("/dev/fd").iterdir()))
    with pytest.raises(DeviceError, match="TypeError"):
        start(1, 2)
    pid = start().call("pid")
    gc.collect()
    assert not exists(pid)
    assert len(list(Path("/dev/fd").iterdir())) == files


@pytest.mark.skipif(sys.platform != "linux", reason="watches the worker through a named pipe")
def test_a_busy_worker_ends_with_its_killed_parent_whose_script_ran_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "unguarded.py").write_text(
        "from subject import Subject\n"
        "from litemux.plugin.worker import Worker\n"
        "open('runs', 'a').write('once')\n"
        "holder = Worker(open, 'pipe', 'w', name='holder', share=1)\n"
        "Worker(Subject, name='subject', share=1).call('hang', 'hanging')\n"
    )
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    environment = {**os.environ, "PYTHONPATH": str(HERE)}
    with subprocess.Popen([sys.executable, "unguarded.py"], cwd=tmp_path, env=environment) as parent:
        try:
            wait_for(tmp_path / "hanging")
        finally:
            parent.kill()
    assert select.select([pipe], [], [], 30)[0] and os.read(pipe, 1) == b""
    os.close(pipe)
    assert (tmp_path / "runs").read_text() == "once"
