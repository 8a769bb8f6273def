"""From our failures to Octavia's, with one message for the tenant and one for the operator."""

import contextlib
from collections.abc import Iterator

from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.clients import rest
from ovn_lb_provider.errors import BadRequest, Outage, ProviderError

_TRY_AGAIN = "A service that it needs is unavailable. Nothing was changed; try again later."
_ASK = "Nothing was changed. Ask the cloud's operator, whose log has the cause."
# Neutron's answers about what the tenant asked for, such as an address in use or a full quota.
_TENANTS_OWN = (400, 404, 409)
# An older octavia-lib has no Conflict. Octavia then answers 500, with the same text.
_CONFLICT = getattr(exceptions, "Conflict", exceptions.DriverError)
_OCTAVIAS = (exceptions.UnsupportedOptionError, exceptions.NotImplementedError, NotImplementedError)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Octavia picks the HTTP status by class, and shows the tenant any error of another class."""
    try:
        yield
    except _OCTAVIAS:
        raise
    except Exception as error:
        kind, user = exceptions.DriverError, _TRY_AGAIN if isinstance(error, Outage) else _ASK
        operator = str(error) if isinstance(error, ProviderError) else repr(error)
        if isinstance(error, BadRequest):
            user = operator
        elif isinstance(error, rest.Refused) and error.status in _TENANTS_OWN:
            user = operator = error.details
            kind = _CONFLICT if error.status == 409 else kind
        raise kind(user_fault_string=user, operator_fault_string=operator) from error
