"""``cliphive schema``."""

from typing import Literal

import msgspec

from ...contracts.profile import Profile
from ...contracts.records import Manifest, Record
from ...serve.engine import Rulebook
from ..experiment import Experiment

_TYPES = {
    "experiment": Experiment,
    "rulebook": Rulebook,
    "profile": Profile,
    "record": Record,
    "manifest": Manifest,
}


def schema(kind: Literal["experiment", "rulebook", "profile", "record", "manifest"], /) -> None:
    """Print a JSON Schema, for an editor or for a program that reads run folders.

    Parameters
    ----------
    kind
        A record is one line of a file in a run's records folder.
    """
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(_TYPES[kind]),
    }
    print(msgspec.json.format(msgspec.json.encode(document)).decode())
