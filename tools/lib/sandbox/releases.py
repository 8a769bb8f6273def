"""The releases of OpenStack that the provider supports, and what each is tried with."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Release:
    name: str
    python: str
    reference: str | None = None  # its ovn-octavia-provider; only where the sandbox can run it

    @property
    def lock(self) -> Path:
        return Path(__file__).resolve().parents[2] / f"requirements/{self.name}.txt"


RELEASES = {
    release.name: release
    for release in (
        Release("2024.1", "3.10", "6.0.1"),
        Release("2024.2", "3.11"),
        Release("2025.1", "3.12", "8.1.0"),
        Release("2025.2", "3.13"),
        Release("2026.1", "3.13"),
        Release("2026.2", "3.11", "11.0.0"),
    )
}
OLDEST, *_, NEWEST = RELEASES.values()
IN_SANDBOX = [release.name for release in RELEASES.values() if release.reference]
