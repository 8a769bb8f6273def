"""An API worker, in an interpreter of its own, that exits as soon as it has answered one call."""

import pickle
import subprocess
import sys

from ovn_lb_provider.driver import OvnProviderDriver

from .processes import start_like_octavia


class LastCall:
    def __init__(self, conf):
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, conf],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __getattr__(self, method):
        def call(*arguments):
            with self.process.stdin, self.process.stdout:
                pickle.dump((method, arguments), self.process.stdin)
                self.process.stdin.flush()
                assert self.process.stdout.readline() == b"accepted\n"

        return call


def _main():
    start_like_octavia(sys.argv[1])
    method, arguments = pickle.load(sys.stdin.buffer)
    getattr(OvnProviderDriver(), method)(*arguments)
    sys.stdout.write("accepted\n")
    sys.stdout.flush()


if __name__ == "__main__":
    _main()
