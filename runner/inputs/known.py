"""What is known from elsewhere when a file is read."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...contracts.questions import Question
from .clip_ids import ClipMatcher
from .matching import Matcher


class Known:
    """The clips and questions that a file may speak of. Either may be empty.

    ``folder`` is where the clips are, and ``charts`` are the engine's. A file is checked against all this,
    unless it is ``unverified``: names taken from another file, which only help to tell what a column is.
    ``unread`` are the columns which that file, with a row a clip, has beside its answers.
    """

    def __init__(
        self,
        clips: Iterable[str] = (),
        questions: Iterable[Question] = (),
        *,
        folder: Path | None = None,
        charts: Iterable[str] = (),
        unverified: bool = False,
        unread: Iterable[str] = (),
    ) -> None:
        self.folder = folder.parent if folder and folder.is_file() else folder
        self.clips = ClipMatcher(clips, self.folder)
        self.charts = Matcher(charts)
        self.unverified = unverified
        self.unread = tuple(unread)
        self.questions = tuple(questions)
        self.ids = Matcher(question.id for question in self.questions)
        self._by_clip: dict[str | None, dict[str, Question]] = {None: {}}
        for question in self.questions:
            self._by_clip.setdefault(question.clip, {}).setdefault(question.id, question)

    def questions_of(self, clip: str) -> Mapping[str, Question]:
        own, shared = self._by_clip.get(clip), self._by_clip[None]
        return ChainMap(own, shared) if own and shared else own or shared
