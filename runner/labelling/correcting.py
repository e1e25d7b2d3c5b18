"""Correcting the gold of runs that are being viewed, against their own questions and charts."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.gold import Gold
from ...serve.engine import DecisionTree
from ..folder.read import RULEBOOK
from ..folder.stored import StoredRun
from ..inputs import Known
from ..inputs.engines import load_engine
from ..scoring.sources import text_setting
from .editor import Editor
from .store import Store, check_writable


class Correcting:
    """Keeps the viewer's editor from one request to the next."""

    def __init__(self, labeler: str) -> None:
        self._labeler = labeler
        self._base: Callable[[], Gold]
        self._last: tuple[object, Editor] | None = None

    def editor(
        self,
        gold: Path | None,
        base: Callable[[], Gold] | None,
        runs: Sequence[StoredRun],
        charts: Sequence[str],
    ) -> Editor:
        """It is made anew when the runs gain clips or questions. ``base`` is as for a ``Store``.

        Raises ``SetupError``.
        """
        if not runs:
            raise SetupError(
                "A file of answers has no video and no options. To correct its gold, run `cliphive label "
                "--clips FOLDER --questions FILE --gold GOLD`. This page follows."
            )
        if gold and base is None and os.path.exists(gold):
            raise SetupError("The gold cannot be read. `cliphive view` printed why; correct that first.")
        if gold is None or base is None:
            raise SetupError("To label here, give --gold FOLDER --labeler NAME. A new folder is made.")
        self._base = base
        clips = [clip for run in runs for clip in run.clips]
        key = gold, clips, charts, [(run.manifest.ledger, run.manifest.all_tags) for run in runs]
        if self._last is None or self._last[0] != key:
            self._last = key, self._new_editor(gold, runs, clips, charts)
        check_writable(gold)
        return self._last[1]

    def _new_editor(
        self, gold: Path, runs: Sequence[StoredRun], clips: list[str], charts: Sequence[str]
    ) -> Editor:
        first = runs[0].manifest
        language, folder = text_setting(first, "language") or "en", text_setting(first, "clips")
        # An engine's URL is never called unasked, so only a rulebook says where the answers lead.
        engine = load_engine(copy, language) if (copy := runs[0].path / RULEBOOK).is_file() else None
        tree = DecisionTree(engine.snapshot, engine.decide) if engine else None
        tags = [tag for run in runs for tag in run.manifest.all_tags]
        known = Known(
            clips,
            [*(question for run in runs for question in run.manifest.ledger.questions), *tags],
            folder=Path(folder) if folder else None,
            charts=[*(tree.charts if tree else ()), *charts],
        )
        titles = engine.explain([]).titles if engine else {}
        return Editor(
            Store(gold, lambda: self._base(), known, self._labeler),
            tree,
            {it.id for it in tags},
            titles,
            language,
        )
