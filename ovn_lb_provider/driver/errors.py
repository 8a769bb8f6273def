"""Turning our exceptions into Octavia's, with a message each for the tenant and the operator."""

import contextlib
from collections.abc import Iterator

from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.clients import rest
from ovn_lb_provider.errors import BadRequest, Outage, ProviderError

_TRY_AGAIN = "A service that it needs is unavailable. Nothing was changed; try again later."
_ASK_OPERATOR = "Nothing was changed. Ask the cloud's operator, whose log has the cause."
# Neutron's answers about what the tenant asked for, such as an address in use or a full quota.
_TENANT_STATUSES = (400, 404, 409)
# An older octavia-lib has no Conflict. Octavia then answers 500, with the same text.
_CONFLICT = getattr(exceptions, "Conflict", exceptions.DriverError)
# Refusals that Octavia already understands.
_PASSED_ON = (
    exceptions.UnsupportedOptionError,
    exceptions.NotImplementedError,
    NotImplementedError,
)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Re-raise any exception of a driver call, other than a refusal, as one of octavia-lib's.

    Octavia picks the HTTP status by the exception's class, and would show the tenant the text of
    any other exception. The tenant gets the cause only if it lies in the request, and otherwise a
    general message.
    """
    try:
        yield
    except _PASSED_ON:
        raise
    except Exception as error:
        kind, user = (
            exceptions.DriverError,
            _TRY_AGAIN if isinstance(error, Outage) else _ASK_OPERATOR,
        )
        operator = str(error) if isinstance(error, ProviderError) else repr(error)
        if isinstance(error, BadRequest):
            user = operator
        elif isinstance(error, rest.Refused) and error.status in _TENANT_STATUSES:
            user = operator = error.details
            kind = _CONFLICT if error.status == 409 else kind
        raise kind(user_fault_string=user, operator_fault_string=operator) from error
