"""The provider in processes of its own: API workers, agents and the sync command.

They come from a fork server that has done the imports already, so each starts in milliseconds
and inherits nothing from the test.
"""

import contextlib
import copyreg
import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

from octavia_lib.api.drivers import data_models
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import agent, driver
from ovn_lb_provider.cmd import sync

from . import config, octavia_session, wait

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "pytest"])
# Far less than the 60 s after which Octavia kills an agent, or any of the provider's time-outs.
_STOP_WITHIN = 15


def _unset():
    return data_models.Unset


# Unset must still be the one object after a trip through a pipe.
copyreg.pickle(data_models.UnsetType, lambda _: (_unset, ()))


def usage():
    """Count the threads and file descriptors of the calling process."""
    gc.collect()
    return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))


def fork():
    """Go on in a child, as uWSGI's workers do, while the parent only waits."""
    if child := os.fork():
        os.waitpid(child, 0)
        os._exit(0)


def start_like_octavia(conf):
    config.load(conf)
    cfg.CONF.set_override("log_file", str(Path(conf).with_suffix(".log")))
    log.setup(cfg.CONF, "octavia")
    log.getLogger("octavia").info("Logging enabled!")


class _Child:
    def __init__(self, conf, target, *arguments):
        self._log = conf.with_suffix(".log")
        self._pipe, theirs = _FORKS.Pipe()
        self._process = _FORKS.Process(target=target, args=(conf, theirs, *arguments))
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def _receive(self, timeout=3 * wait.PATIENCE):
        assert self._pipe.poll(timeout), "the process does not answer"
        return self._pipe.recv()

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def kill(self):
        if self._process.is_alive():
            self._process.kill()
        self._process.join()
        self._pipe.close()


_requests = {}


def _call_driver(method, arguments, request_id, session, tables):
    if request_id not in _requests:
        _requests[request_id] = octavia_session.Request(session, request_id=request_id)
    _requests[request_id].update_store()
    _requests[request_id].fill(tables)
    with octavia_session.body({}):
        return getattr(driver.OvnProviderDriver(), method)(*arguments)


def _end_request(request_id, committed):
    _requests.pop(request_id).end(committed)


def _serve(conf, pipe):
    start_like_octavia(conf)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((function(*arguments), None))
        except Exception as error:
            pipe.send((None, error))


class Worker(_Child):
    """An API worker. ``api.but(driver=worker.driver)`` sends Octavia's calls to it."""

    def __init__(self, conf):
        super().__init__(conf, _serve)
        self.request_id = None
        self._lock = threading.Lock()

    def run(self, function, *arguments):
        with self._lock:
            self._pipe.send((function, arguments))
            result, error = self._receive()
        if error:
            raise error
        return result

    def driver(self):
        return _RemoteDriver(self)

    def freeze(self):
        """Stop the process, once it has answered the request that it may be serving."""
        with self._lock:
            os.kill(self.pid, signal.SIGSTOP)


class _RemoteDriver:
    def __init__(self, worker):
        self._worker = worker

    def __getattr__(self, method):
        return functools.partial(self._call, method)

    def _call(self, method, *arguments):
        """The worker's session ends with the request's. A call outside any commits at once."""
        with contextlib.ExitStack() as stack:
            request = octavia_session.current() or stack.enter_context(
                octavia_session.request(True)
            )
            id = self._worker.request_id = request.request_id
            request.followers = [functools.partial(self._worker.run, _end_request, id)]
            session = hasattr(request, "session")
            return self._worker.run(_call_driver, method, arguments, id, session, request.tables)


class DyingDriver:
    """A worker that answers a call and dies before it has done any of the work."""

    def __getattr__(self, method):
        if method == "create_vip_port":
            return driver.OvnProviderDriver().create_vip_port
        return lambda *_arguments: None


class _ExitEvent:
    """Octavia's event, which a test can also make raise."""

    def __init__(self):
        self.event, self.broken = _FORKS.Event(), _FORKS.Event()

    def wait(self, timeout=None):
        is_set = self.event.wait(timeout)
        if self.broken.is_set():
            raise BrokenPipeError
        return is_set

    def is_set(self):
        return self.wait(0)


def _run_agent(conf, pipe, exit_event):
    start_like_octavia(conf)
    error = None
    try:
        agent.run(exit_event)
    except Exception as raised:
        error = repr(raised)
    pipe.send(error)
    # Octavia keeps the process, so whatever the agent leaves behind would live on.
    while pipe.recv():
        pipe.send([t.name for t in threading.enumerate() if t is not threading.main_thread()])


class Agent(_Child):
    def __init__(self, conf):
        self._exit = _ExitEvent()
        super().__init__(conf, _run_agent, self._exit)

    def stop(self):
        self._exit.event.set()
        assert self._receive(_STOP_WITHIN) is None

    def crash(self):
        """Make ``run`` raise, and return what it raised."""
        self._exit.broken.set()
        self._exit.event.set()
        return self._receive(_STOP_WITHIN)

    def freeze(self):
        """Halt the process, which keeps its connections and its lock."""
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def leftover_threads(self):
        self._pipe.send(True)
        return self._receive()


def _run_sync(conf, pipe, flags):
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".log")):
        os.dup2(os.open(conf.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), stream.fileno())
    try:
        code = sync.main(["--config-file", str(conf), *flags])
    except SystemExit as stop:
        code = stop.code
    sys.stdout.flush()
    sys.stderr.flush()
    pipe.send(code)


class Sync(_Child):
    """One run of ``octavia-ovn-db-sync-util``."""

    def __init__(self, conf, flags):
        self._out = conf.with_suffix(".out")
        self.code = self.out = self.err = None
        super().__init__(conf, _run_sync, flags)

    def is_done(self):
        return self._pipe.poll()

    def finish(self):
        self.code = self._receive()
        self.out, self.err = self._out.read_text(), self.log()
        return self
