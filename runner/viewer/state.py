"""The runs as one look at their files found them, under the names that a page may show."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ...contracts.errors import SetupError
from ..folder.stored import StoredClip
from .paths import PathHider
from .sources import OpenColumns, ViewRequest, numbered

Json = msgspec.Raw
"""A payload with its paths hidden, encoded."""


@dataclass(frozen=True)
class ReportState:
    shown: OpenColumns
    names: dict[str, str]
    """The runs' id for each clip, by the page's, in the list's order."""
    paths: PathHider

    def encode(self, payload: object) -> Json:
        return Json(self.paths.encode(payload))

    def name_of(self, id: str) -> str:
        if id not in self.names:
            raise SetupError(f"These runs have no clip {id}.")
        return self.names[id]

    def load(self, name: str) -> Iterator[StoredClip]:
        """A clip, from each column that has it."""
        return (each.opened.load(name) for each in self.shown.columns if name in each.opened.clips)


def state_of(shown: OpenColumns, request: ViewRequest) -> ReportState:
    columns = shown.columns
    # A file of answers has every clip of gold's too, with no end.
    names = sorted(
        {name for each in columns for name, clip in each.opened.clips.items() if each.facts.run or clip.end}
    )
    manifests = [each.facts.manifest for each in columns if each.facts.manifest]
    places = [
        *(str(path.absolute()) for path in (*request.labels, *(each.facts.path for each in columns))),
        *{os.path.dirname(clip.path) for manifest in manifests for clip in manifest.clips.values()},  # noqa: PTH120
        *(name for name in names if name.startswith("/")),
    ]
    paths = PathHider([places, [(manifest.experiment, manifest.condition) for manifest in manifests]])
    ids = numbered({name: paths.text(name) for name in names})  # a file of answers may use paths as ids
    return ReportState(shown, {id: name for name, id in ids.items()}, paths)
