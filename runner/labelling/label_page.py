"""What the page of ``cliphive label`` shows beside a clip's gold: progress, video and a model's answers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...contracts.errors import SetupError, UnreadableClip
from ...contracts.media import ClipInfo
from ...contracts.questions import Item
from ...contracts.words import short_path
from ...serve import video
from ..folder.read import RunReader
from ..inputs.label_files import AnswerLabel
from .editor import Editor
from .payloads import ClipInList, EditableAnswer, EditableGold
from .store import StoredGold


class LabelPage:
    """``runs`` are searched in order for a model's answers. ``offer`` gives the page a video."""

    def __init__(
        self,
        clips: Mapping[str, Path],
        rules: tuple[str, ...],
        runs: Sequence[Path],
        offer: Callable[[Sequence[ClipInfo]], object],
    ) -> None:
        self._paths, self._rules, self._offer = clips, rules, offer
        self._readers = [RunReader(run) for run in runs]
        self._videos: dict[str, ClipInfo] = {}
        self._finished: dict[str, tuple[StoredGold, bool]] = {}

    def editable(self, editor: Editor, clip: str) -> EditableGold:
        """With no ``clip``, it is the one where the labeler should go on."""
        clips = list(self._paths)
        left = {name for name in clips if not self._is_labelled(editor, name)}

        def first_left(start: int) -> str | None:
            return next((name for name in clips[start:] + clips[:start] if name in left), None)

        if not clip:
            touched = [(it.at, name) for name in clips for it in editor.store.own(name)[1].history[-1:]]
            last = max(touched)[1] if touched else clips[0]
            clip = first_left(clips.index(last)) or last
        gold, number, problem = editor.editable(clip), clips.index(clip) + 1, ""
        try:
            self._videos[clip] = self._videos.get(clip) or video.probe(self._paths[clip], clip)
        except UnreadableClip as error:
            problem = f"{self._paths[clip]} cannot be played: {error}"
        info = self._videos.get(clip)
        run, said = self._model_answers(info) if info else ("", {})
        answered = {
            (label.question_id, label.party)
            for label in editor.store.own(clip)[1].labels()
            if isinstance(label, AnswerLabel) and (label.value or label.status)
        }

        def revealed(item: EditableAnswer) -> EditableAnswer:
            model = said.get(Item(question=item.question, party=item.party))
            return replace(item, model=model) if (item.question, item.party) in answered else item

        left_elsewhere = first_left(number)
        return replace(
            gold,
            asked=[revealed(item) for item in gold.asked],
            others=[revealed(item) for item in gold.others if item.answer],
            in_list=ClipInList(
                number=number,
                clips=len(clips),
                labelled=len(clips) - len(left),
                previous=clips[number - 2] if number > 1 else None,
                next=clips[number] if number < len(clips) else None,
                next_unlabelled=None if left_elsewhere == clip else left_elsewhere,
                video=info and self._offer([info]),
                problem=problem,
                run=run,
                rules=self._rules,
            ),
        )

    def _is_labelled(self, editor: Editor, clip: str) -> bool:
        now = editor.store.clip(clip)
        if clip not in self._finished or self._finished[clip][0] is not now:
            self._finished[clip] = now, editor.is_labelled(clip)
        return self._finished[clip][1]

    def _model_answers(self, info: ClipInfo) -> tuple[str, dict[Item, str]]:
        """The first run that has answers about this very video, and those."""
        for reader in self._readers:
            with suppress(SetupError):  # a damaged run is no reason to stop labelling
                run = reader.read()
                if (seen := run.manifest.clips.get(info.id)) and seen.sha256 == info.sha256:
                    stored = reader.load(run, info.id)
                    if answers := [*stored.further, *stored.tags, *stored.answers]:
                        return short_path(run.path), {it.item: it.said for it in answers}
        return "", {}
