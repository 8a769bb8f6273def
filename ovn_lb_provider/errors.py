"""The failures that callers tell apart. Each message is one line that names the cause."""


class ProviderError(Exception):
    """An expected failure: its message is enough, and no traceback is logged."""

    def __init__(self, message: str) -> None:
        super().__init__(inert(message))


class Outage(ProviderError):
    """A service did not answer, and the same request may work later."""


class Unknown(Outage):
    """An answer that proves nothing: a busy lock, or an unconfirmed 404 or empty list.

    It is raised so that no caller can take the answer for "there is none". The caller changes
    nothing, and asks again.
    """


class BadRequest(ProviderError):
    """A mistake that the tenant can correct. Only this error's message is shown to a tenant."""


class ConfigError(ProviderError):
    """An option is wrong. The message names the option and its value."""


def inert(text: str) -> str:
    """Return the text with unprintable characters, such as newlines and ESC, escaped.

    Any answer can contain a tenant's text, which must not forge log lines or control a terminal.
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def some(items: list[str]) -> str:
    """Join the first three items for a message, and count the rest: "a, b, c and 2 more"."""
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
