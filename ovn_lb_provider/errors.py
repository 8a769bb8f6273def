"""The failures that callers tell apart. Each message is one line that names the cause."""


class ProviderError(Exception):
    """An expected failure: its message is enough, and no traceback is logged."""

    def __init__(self, message: str) -> None:
        super().__init__(inert(message))


class Outage(ProviderError):
    """A service did not answer, and the same request may work later."""


class Unknown(Outage):
    """An answer proves nothing: a busy lock, or a 404 or an empty list that nobody confirms.

    It is raised so that no caller can take it for "there is none". Nothing is changed because of
    it, and the question is asked again.
    """


class BadRequest(ProviderError):
    """The tenant can mend this, and is shown the message. No other message reaches a tenant."""


class ConfigError(ProviderError):
    """An option is wrong. The message names it and its value."""


def inert(text: str) -> str:
    """Escape whatever a log or a terminal would act on. Tenants' text can be in any answer."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def some(items: list[str]) -> str:
    """The first few, for a message."""
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
