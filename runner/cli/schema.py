"""``cliphive schema``."""

from typing import Literal

import msgspec

from ...contracts.profile import Profile
from ...contracts.records import Manifest, Record
from ...contracts.result_dict import ResultDict
from ...serve.engine import Rulebook
from ..experiment import Experiment

_TYPES = {
    "experiment": Experiment,
    "rulebook": Rulebook,
    "profile": Profile,
    "record": Record,
    "manifest": Manifest,
    "result": ResultDict,
}


def schema(kind: Literal["experiment", "rulebook", "profile", "record", "manifest", "result"], /) -> None:
    """Print a JSON Schema, for an editor or for a program that reads run folders or results.

    Parameters
    ----------
    kind
        A record is one line of a file in a run's records folder. A result is the library's to_dict().
    """
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(_TYPES[kind]),
    }
    print(msgspec.json.format(msgspec.json.encode(document)).decode())
