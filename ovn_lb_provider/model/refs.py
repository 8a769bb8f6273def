"""How objects and their operating statuses are named in messages to Octavia."""

from typing import NamedTuple

from ovn_lb_provider.model.enums import StrEnum


class Kind(StrEnum):
    """The kinds of object, named as in status messages, in the order that Octavia applies them."""

    MEMBER = "members"
    MONITOR = "healthmonitors"
    POOL = "pools"
    LISTENER = "listeners"
    BALANCER = "loadbalancers"

    @property
    def noun(self) -> str:
        return "load balancer" if self is Kind.BALANCER else self.name.lower()


class Ref(NamedTuple):
    """The kind and the id of one of Octavia's objects."""

    kind: Kind
    id: str

    def __str__(self) -> str:
        return f"{self.kind.noun} {self.id}"


class Operating(StrEnum):
    """Octavia's operating statuses."""

    ONLINE = "ONLINE"
    OFFLINE = "OFFLINE"
    DEGRADED = "DEGRADED"
    ERROR = "ERROR"
    NO_MONITOR = "NO_MONITOR"
    DRAINING = "DRAINING"
