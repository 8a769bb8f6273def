"""``octavia-ovn-status`` in a process of its own."""

import json
import os
import sys

from ovn_lb_provider.cmd import status

from .processes import _Child


def _run(conf, pipe, words, path):
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".log")):
        os.dup2(os.open(conf.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.path += path
    code = status.main(["--config-file", str(conf), *words])
    sys.stdout.flush()
    sys.stderr.flush()
    pipe.send(code)


class Status(_Child):
    """One finished run. ``path`` has further folders of installed packages."""

    def __init__(self, cloud, *words, path=(), **ovn_options):
        conf = cloud.conf("status", **ovn_options)
        super().__init__(conf, _run, words, list(map(str, path)))
        try:
            self.code = self._receive()
        finally:
            self.kill()
        self.out, self.err = conf.with_suffix(".out").read_text(), self.log()

    @property
    def json(self):
        return json.loads(self.out)
