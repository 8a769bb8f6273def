"""``octavia-ovn-prober``: sends the probes of HTTP, HTTPS, TLS-HELLO and PING monitors."""

import sys
from collections.abc import Sequence

from oslo_config import cfg

from ovn_lb_provider.cmd import startup
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.prober import service

PROGRAM = "octavia-ovn-prober"

_RETIRE = cfg.BoolOpt(
    "retire",
    default=False,
    help="Withdraw this host's stopped prober, and exit. The agent later deletes its ports.",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the prober. Returns 0 when it is told to stop, and 2 if it cannot go on."""
    about = "Probe the members of Octavia's OVN load balancers. Runs as root, on an OVN chassis."
    try:
        conf = startup.configure(PROGRAM, about, [_RETIRE], argv, is_service=True)
        (service.retire if conf.retire else service.run)(conf)
    except ProviderError as error:
        startup.say(f"{PROGRAM}: {error}", to=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
