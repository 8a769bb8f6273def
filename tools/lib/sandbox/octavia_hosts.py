"""Restarts octavia-api and octavia-driver-agent on a chosen provider, inside the sandbox.

"The reference" is ovn-octavia-provider, and "ours" is this checkout. providers.py installs them.
"""

from dataclasses import dataclass
from pathlib import Path

from tools.lib.sandbox import services
from tools.lib.sandbox.boot import OCTAVIA_APPLICATION
from tools.lib.sandbox.releases import NEWEST, RELEASES
from tools.lib.sandbox.rest import Api, Session
from tools.lib.sandbox.settings import CHECKOUT, ETC, INSTANCE, LOGS, RELEASE
from tools.lib.sandbox.shell import SandboxError

REFERENCE, OURS = "reference", "ours"
REFERENCE_VERSION = RELEASES.get(RELEASE, NEWEST).reference  # a wrong name is refused later
REQUIREMENTS = {REFERENCE: f"ovn-octavia-provider=={REFERENCE_VERSION}", OURS: str(CHECKOUT)}


def venv(provider: str) -> Path:
    return INSTANCE / f"venv-{provider}"


@dataclass(frozen=True)
class Host:
    """An octavia-api and an octavia-driver-agent."""

    suffix: str
    port: int

    @property
    def api(self) -> str:
        return f"octavia-api{self.suffix}"

    @property
    def agent(self) -> str:
        return f"octavia-driver-agent{self.suffix}"

    def octavia(self, session: Session) -> Api:
        return Api(session, f"http://127.0.0.1:{self.port}/v2/lbaas")

    def run(
        self, provider: str, *, workers: int = 1, launcher: Path | None = None, **options: object
    ) -> None:
        """Restart both services on this provider; octavia.conf stays as it is."""
        services.stop(*(name for name in (self.api, self.agent) if name in services.defined()))
        self.define(provider, workers=workers, launcher=launcher, **options)
        services.start(self.agent, self.api)
        if "ovn" not in [each["name"] for each in self.octavia(Session()).find("providers")]:
            raise SandboxError(f"the provider did not load; see {LOGS}/{self.api}.log")

    def define(
        self,
        provider: str,
        *,
        workers: int = 1,
        launcher: Path | None = None,
        agent: bool = True,
        **options: object,
    ) -> None:
        """``launcher`` is a script that runs the driver agent.

        Without ``agent``, that starts no provider agent. Further keywords are ``[ovn]`` options.
        """
        root, sockets = venv(provider), Path(f"/run/octavia{self.suffix}")
        sockets.mkdir(exist_ok=True)
        env = "env " + " ".join(
            f"OS_DRIVER_AGENT__{name.upper()}_SOCKET_PATH={sockets}/{name}.sock"
            for name in ("status", "stats", "get")
            if self.suffix
        )
        env += "".join(f" OS_OVN__{name.upper()}={value}" for name, value in options.items())
        env += "" if agent else " OS_DRIVER_AGENT__ENABLED_PROVIDER_AGENTS="
        program = f"python -I {launcher}" if launcher else "octavia-driver-agent"
        services.define(
            self.agent,
            f"{env} {root}/bin/{program}",
            f"test $(ss -Hxl | grep -c {sockets}/) = 3",
        )
        services.define(
            self.api,
            f"{env} {root}/bin/uwsgi --ini {ETC}/uwsgi.ini --virtualenv {root} "
            f"--http-socket 127.0.0.1:{self.port} {OCTAVIA_APPLICATION} "
            f"--processes {workers}",
            f"curl --fail --max-time 60 http://127.0.0.1:{self.port}/",
        )


FIRST = Host("", 9876)
SECOND = Host("-2", 9877)  # with sockets of its own, which only this provider can be told about
