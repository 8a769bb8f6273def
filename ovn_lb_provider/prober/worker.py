"""The prober's *worker*: the only process that reads what members answer.

The root process starts it with their channel as standard input. Before it takes a socket from the
channel, it gives up the network, all files and every privilege. It ends when the channel closes.
"""

import asyncio
import contextlib
import os
import pwd
import resource
import signal
import socket
import tempfile

from ovn_lb_provider.prober import exchange, messages, namespaces
from ovn_lb_provider.prober.messages import Job, Outcome, Result

_PR_SET_NO_NEW_PRIVS = 38
_AT_A_TIME = 64  # jobs that are taken before those under way get a turn


def _confine() -> None:
    nobody = pwd.getpwnam("nobody")
    namespaces.leave()
    os.chdir(empty := tempfile.mkdtemp())
    os.rmdir(empty)  # so that nothing can ever be made in it
    os.chroot(".")
    os.setgroups([])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    namespaces.libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


async def _serve(channel: socket.socket) -> None:
    loop, closed, running = asyncio.get_running_loop(), asyncio.Event(), set[object]()

    def reply(message: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            channel.send(message)

    async def run(number: bytes, job: Job, descriptor: int | None) -> None:
        result = Result(Outcome.UNKNOWN, "the prober could not send the probe")
        try:
            if descriptor is not None:  # or this process has too many open
                with socket.socket(fileno=descriptor) as sock:
                    sock.setblocking(False)
                    result = await exchange.probe(sock, job)
        finally:
            reply(b"%s %s" % (number, result.encode()))

    def take() -> None:
        space = socket.CMSG_LEN(4)
        with contextlib.suppress(BlockingIOError):
            for _ in range(_AT_A_TIME):
                message, rights, _, _ = channel.recvmsg(
                    messages.LONGEST, space, socket.MSG_DONTWAIT
                )
                if not message:
                    closed.set()
                    return
                number, _, job = message.partition(b" ")
                if number == messages.PING:
                    reply(message)
                    continue
                descriptors = memoryview(rights[0][2] if rights else b"").cast("i")
                task = loop.create_task(run(number, Job.decode(job), next(iter(descriptors), None)))
                running.add(task)
                task.add_done_callback(running.discard)

    _confine()  # only now, since starting the loop imports modules
    loop.add_reader(channel, take)
    await closed.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError):
        asyncio.run(_serve(socket.socket(fileno=0)))
