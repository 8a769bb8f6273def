"""Where each provider's answers to a sequence are kept, one record for each step."""

import json
from pathlib import Path

from tests.differential.sequences import Sequence
from tools.lib.sandbox.rest import Json
from tools.lib.sandbox.settings import HOME

DIRECTORY = HOME / "transcripts"


def path(provider: str, sequence: Sequence) -> Path:
    return DIRECTORY / provider / f"{sequence.key}.json"


def load(provider: str, sequence: Sequence) -> list[Json]:
    """Nothing, if the sequence has not been run."""
    file = path(provider, sequence)
    return list(json.loads(file.read_text())) if file.exists() else []


def save(provider: str, sequence: Sequence, records: list[Json]) -> None:
    file = path(provider, sequence)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".new").write_text(json.dumps(records))
    file.with_suffix(".new").rename(file)
