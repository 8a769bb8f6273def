"""What an HTTP, HTTPS, TLS-HELLO or PING monitor asks of a member, and what that may cost.

OVN cannot send such a *request*. A *prober* does: the service ``octavia-ovn-prober``.
"""

import ipaddress
import re
import string
import urllib.parse
from dataclasses import dataclass

from ovn_lb_provider.model.enums import StrEnum

# Seconds.
LEAST_DELAY = 1
LONGEST_TIMEOUT = 60
LONGEST_COUNTED_DELAY = 10  # a rarely probed member still costs a prober memory

_METHOD = re.compile(r"[A-Z]{1,16}")
_DOMAIN = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_CODES = re.compile(r"\d{3}(,\d{3})*|(?P<low>\d{3})-(?P<high>\d{3})", re.ASCII)
_LONGEST_PATH, _LONGEST_DOMAIN, _LONGEST_CODES = 2048, 255, 255


class RequestType(StrEnum):
    HTTP = "HTTP"
    HTTPS = "HTTPS"
    TLS_HELLO = "TLS-HELLO"
    PING = "PING"

    @property
    def cost(self) -> int:
        """The number of HTTP probes that one probe counts as. A TLS handshake is that much work."""
        return 10 if self is RequestType.HTTPS else 1

    def rate(self, delay: int, members: int) -> float:
        """Return the probes per second that a monitor of this type counts as."""
        return self.cost * members / min(max(delay, LEAST_DELAY), LONGEST_COUNTED_DELAY)


@dataclass(frozen=True, slots=True)
class Request:
    """The fields have Octavia's names and defaults. Only HTTP and HTTPS use more than the type."""

    type: RequestType
    http_method: str = "GET"
    url_path: str = "/"
    http_version: str = "1.0"
    domain_name: str = ""
    expected_codes: str = "200"

    @property
    def is_http(self) -> bool:
        return self.type in (RequestType.HTTP, RequestType.HTTPS)

    @property
    def encoded_path(self) -> str:
        """The ``url_path`` as it is sent, with whatever is not ASCII in percent-encoding."""
        return urllib.parse.quote(self.url_path, safe=string.punctuation)

    @property
    def bad_field(self) -> str | None:
        """The name of a field whose value must not be sent or cannot be met, or None.

        Tenants choose the values, and Octavia lets control characters and some line breaks pass.
        """
        path, domain, codes = self.url_path, self.domain_name, self.expected_codes
        listed = len(codes) <= _LONGEST_CODES and _CODES.fullmatch(codes)
        good = {
            "http_method": _METHOD.fullmatch(self.http_method),
            "url_path": path.startswith("/")
            and path.isprintable()
            and " " not in path
            and len(self.encoded_path) <= _LONGEST_PATH,
            "http_version": self.http_version in ("1.0", "1.1"),
            "domain_name": not domain
            or (len(domain) <= _LONGEST_DOMAIN and _DOMAIN.fullmatch(domain)),
            "expected_codes": listed and (listed["low"] or "") <= (listed["high"] or ""),
        }
        return next((name for name, is_good in good.items() if not is_good), None)

    def expects(self, status: int) -> bool:
        """Whether this HTTP status is among the ``expected_codes``."""
        low, dash, high = self.expected_codes.partition("-")
        return int(low) <= status <= int(high) if dash else str(status) in low.split(",")

    def __str__(self) -> str:
        if not self.is_http:
            return str(self.type)
        words = self.type, self.http_method, self.domain_name + self.url_path
        return f"{' '.join(words)} for {self.expected_codes} in HTTP/{self.http_version}"


def may_probe(address: str) -> bool:
    """Whether a prober may send to the address. A metadata service has a link-local one."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return not (ip.is_link_local or ip.is_loopback or ip.is_multicast or ip.is_unspecified)
