"""An API worker, in an interpreter of its own, that exits as soon as it has answered one call."""

import pickle
import subprocess
import sys
from functools import partial

from ovn_lb_provider.driver import OvnProviderDriver

from . import octavia_session
from .processes import start_like_octavia


class LastCall:
    def __init__(self, conf):
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, conf],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __getattr__(self, method):
        def send(arguments, tables):
            with self.process.stdin, self.process.stdout:
                pickle.dump((method, arguments, tables), self.process.stdin)
                self.process.stdin.flush()
                assert self.process.stdout.readline() == b"accepted\n"

        return lambda *arguments: octavia_session.after_commit(partial(send, arguments))


def _main():
    start_like_octavia(sys.argv[1])
    method, arguments, tables = pickle.load(sys.stdin.buffer)
    octavia_session.call_and_commit(getattr(OvnProviderDriver(), method), arguments, tables)
    sys.stdout.write("accepted\n")
    sys.stdout.flush()


if __name__ == "__main__":
    _main()
