"""A web server in a VM, for health monitors to probe."""

import json
import shlex
import tempfile
from pathlib import Path

from tools.lib.client.topology import Vm
from tools.lib.sandbox import ovn, services
from tools.lib.sandbox.settings import HERE, PYTHON
from tools.lib.sandbox.web_guest import HTTP, HTTPS

__all__ = ["HTTP", "HTTPS", "Web"]


class Web:
    """A context manager. The server answers 200 until it is told otherwise."""

    def __init__(self, vm: Vm) -> None:
        self.vm = vm
        self._service, self._folder = f"web-{vm.name}", Path(tempfile.mkdtemp())

    def __enter__(self) -> "Web":
        self.answer("200")
        self.forget_requests()
        ovn.certify("ca")
        server = PYTHON, "-I", "-S", HERE / "web_guest.py", self._folder, *ovn.certify("web")
        inside = shlex.join(self.vm.inside)
        command = f"{inside} {shlex.join(map(str, server))}"
        services.define(self._service, command, f"{inside} ss -Htln | grep -q :{HTTPS}")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        services.forget(self._service)

    def answer(self, how: str) -> None:
        """See web_guest.py for the choices."""
        (staged := self._folder / "staged").write_text(how)
        staged.rename(self._folder / "answer")

    def requests(self) -> list[tuple[str, str]]:
        """The source and the text of each request so far."""
        lines = (self._folder / "requests").read_text().splitlines()
        return [tuple(json.loads(line)) for line in lines]

    def forget_requests(self) -> None:
        (self._folder / "requests").write_text("")

    def start(self) -> None:
        services.start(self._service)

    def stop(self) -> None:
        services.kill(self._service)
