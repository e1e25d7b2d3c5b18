"""From paths to judged facts: it reads the answers, opens their engine, and reads gold against both."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self, get_args

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Answer, Reading, Status
from ...contracts.engine import Verdict
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Columns, Gold, Row
from ...contracts.questions import Question
from ...contracts.records import AnswerRecord, ClipRecord, Manifest
from ...contracts.sharing import Sharing
from ...contracts.words import counted, item_name
from ...serve.engine import DecisionTree
from ...serve.files import reading_once
from ...serve.names import some
from ...serve.settings import convert
from ..folder.read import MANIFEST, RULEBOOK, RunReader, later_runs, read_manifest
from ..folder.stored import StoredClip, StoredRun
from ..inputs import Known, load_columns, load_gold, select_clips
from ..inputs.answer_files import names_used, stated_tags
from ..inputs.answers import load_answers
from ..inputs.kept_gold import kept_gold
from ..inputs.table import Table
from ..replay import open_tree_for, reworded
from .blind import mark_blind
from .cache import JudgeCache
from .facts import Facts, JudgedClip, share_of
from .judging import JudgingContext, judge_clip
from .sources import Source, source_path, text_setting

NO_GOLD = Gold(clips={}, version="")
_INPUTS = ("gold", "questions", "engine", "tags", "ids", "calibration")


@dataclasses.dataclass(frozen=True)
class OpenedSource:
    """A run or file whose clips can be judged one at a time, for as long as its judge is open."""

    facts: Facts
    """With no clips."""
    clips: dict[str, StoredClip]
    """A run's may lack their answers and calls, which ``load`` adds."""
    load: Callable[[str], StoredClip]
    context: JudgingContext

    def judge(self, name: str) -> JudgedClip:
        return judge_clip(self.load(name), self.facts.gold.clips.get(name, ClipGold()), self.context)


class Judge:
    """Reads runs and files that belong together, one at a time. Its engine stays open until it is closed.

    With no ``gold``, each run's own is used. With no ``engine``, runs keep their recorded verdicts, and their
    copy of the rulebook explains them: a URL is never called unasked. With ``cache``, a run's answers stay on
    disk until their clip is judged. Raises ``SetupError``.
    """

    def __init__(
        self,
        paths: Iterable[Path | Source],
        gold: str | Path | Gold | None = None,
        columns: str | Path | Columns | None = None,
        engine: str | Path | None = None,
        ids: str | Path | Iterable[str] | None = None,
        cache: JudgeCache | None = None,
    ) -> None:
        self._gold, self._cache = gold, cache
        self._files: dict[str, bytes] = cache.files if cache else {}
        self.columns = None if columns is None else load_columns(columns)
        self._engine = None if engine is None else str(engine)
        self._ids = str(ids) if isinstance(ids, str | Path) else None if ids is None else list(ids)
        sources = [each if isinstance(each, Source) else Source(each) for each in paths]
        self._paths = [source_path(each.path) for each in sources]
        # Several sources are held to one reading of gold, even if it is edited meanwhile.
        is_one_run = len(self._paths) == 1 and self._paths[0].is_dir()
        self._load_gold = cache.gold if cache else kept_gold if is_one_run else load_gold
        self._manifests = {
            path: each.manifest or read_manifest(path)
            for path, each in zip(self._paths, sources, strict=True)
            if path.is_dir()
        }
        self.manifests = list(self._manifests.values())
        self._clips = dict.fromkeys(
            name for each in self.manifests for name in (*each.clips, *each.unreadable, *each.pending)
        )
        self._own_versions: dict[Path, str] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def role_of(self, path: Path) -> str | None:
        """The setting under which it is an input, such as ``gold``."""
        inputs = [(self._gold, "gold"), (self._ids, "ids")]
        inputs += [(text_setting(each, name), name) for each in self.manifests for name in _INPUTS]
        files = ((Path(file), name) for file, name in inputs if isinstance(file, str | Path))
        return next((name for file, name in files if os.path.realpath(file) == os.path.realpath(path)), None)

    def read(self, path: Path, *, rulebook: bool = False) -> Facts:
        """``rulebook`` opens a run's own with no gold. Calls stay on disk: go through them clip by clip."""
        return self.facts_of(self.open(path, rulebook=rulebook))

    def open(self, path: Path, *, rulebook: bool = False, part: Table | None = None) -> OpenedSource:
        """As ``read``, but no clip is judged yet. Of a file, only the rows in ``part`` are taken."""
        path = source_path(path)
        with reading_once(self._files):
            opened = (
                self._open_run(path, rulebook=rulebook)
                if path.is_dir()
                else self._open_file(path, part or path)
            )
            opened.facts.warnings[:0] = opened.facts.gold.notes
            if later := [str(run) for run in later_runs(path) if run not in self._paths]:
                opened.facts.warnings.append(
                    f"This is only the first condition in {path}. The service has recorded others in "
                    f"{some(later, 10)}; give each by name."
                )
            return opened if self._ids is None else self._cut(opened, self._ids)

    def facts_of(self, opened: OpenedSource, clips: dict[str, JudgedClip] | None = None) -> Facts:
        """Judges its clips, unless they are given, and adds what can be told only from all of them."""
        if clips is None:
            clips = {name: opened.judge(name) for name in opened.clips}
        facts = dataclasses.replace(opened.facts, clips=clips)
        if lacks_ratios(clip.verdict for clip in clips.values()):
            for clip in clips.values():
                clip.drop_share()
        mark_blind(facts)
        facts.warnings = [*facts.warnings, *_engine_warnings(facts, self._engine)]
        return facts

    def _open_run(self, path: Path, *, rulebook: bool) -> OpenedSource:
        reader = self._cache and self._cache.reader(path)
        manifest, copy = self._manifests.get(path) or read_manifest(path), path / RULEBOOK
        names, offered = (
            ((), ()) if isinstance(self._gold, Gold) else _names_in(reader or RunReader(path), manifest)
        )
        needed, own = self._gold is not NO_GOLD, None
        with suppress(*(() if needed else (SetupError,))):  # an export goes on without it
            own = self._open_engine(str(copy) if (needed or rulebook) and copy.is_file() else None, manifest)
        if own and own.ledger.version != manifest.ledger.version:
            if needed and self._engine is None:
                raise SetupError(
                    f"{copy} is not the rulebook that this run used, so it cannot explain the verdicts. "
                    "Restore it or move it away; to score under another rulebook, give that as --engine."
                )
            own = None
        tree = self._open_engine(self._engine, manifest) or own
        if own is None and tree and tree.ledger.version == manifest.ledger.version:
            own = tree
        gold = self._read_gold(manifest, self._known(manifest, tree, names, offered))
        if not self._cache:  # whose gold is shared already
            Sharing()(tuple(clip.scene for clip in gold.clips.values()))  # in place
        # Only now, since reading gold takes much memory for a while.
        run = reader.read(manifest) if reader else _loaded(path, manifest)
        load = partial(reader.load, run) if reader else run.clips.__getitem__
        tag_ids = _tag_ids(gold, manifest)
        context = JudgingContext(
            Known((), (*manifest.ledger.questions, *manifest.all_tags)),
            tree,
            own,
            replays=self._engine is not None,
            unreadable=manifest.unreadable.keys(),
            tag_ids=tag_ids,
        )
        lost = rulebook and tree is None and copy.is_file()
        notes = [f"{copy} is not the rulebook that this run used, so no shortlist is searched for."]
        return OpenedSource(
            Facts(run.path, run, gold, tree, {}, notes if lost else [], tag_ids=tag_ids),
            run.clips,
            load,
            context,
        )

    def _open_file(self, path: Path, file: Path | Table) -> OpenedSource:
        """Beside a run, a file is taken to answer that run's questions."""
        manifest = next(iter(self.manifests), None)
        tree = self._open_engine(self._engine, manifest)
        known = self._known(manifest, tree, tags=stated_tags(file) if manifest or tree else ())
        gold = self._read_gold(manifest, known if known.questions else names_used(file, self.columns))
        answers = load_answers(file, self.columns, gold, known)
        tag_ids = _tag_ids(gold, manifest, answers.rows)
        context = JudgingContext(
            known if manifest else None, tree, tree, replays=True, is_file=True, tag_ids=tag_ids
        )
        stored = _as_stored(answers.rows, tag_ids)
        names = sorted(stored.keys() | gold.clips.keys())
        clips = {name: stored.get(name) or StoredClip(name) for name in names}
        return OpenedSource(
            Facts(path, None, gold, tree, {}, answers.notes, tag_ids=tag_ids),
            clips,
            clips.__getitem__,
            context,
        )

    def _open_engine(self, engine: str | None, manifest: Manifest | None) -> DecisionTree | None:
        return self._stack.enter_context(open_tree_for(manifest, engine)) if engine else None

    def _known(
        self,
        manifest: Manifest | None,
        tree: DecisionTree | None,
        clips: Iterable[str] = (),
        offered: Iterable[str] = (),
        tags: Iterable[Question] = (),
    ) -> Known:
        questions = [
            *(manifest.ledger.questions if manifest else ()),
            *(tree.ledger.questions if tree else ()),
            *(tag for each in (manifest, *self.manifests) if each for tag in each.all_tags),
            *tags,
        ]
        charts = [*(tree.charts if tree else ()), *offered]
        folder = text_setting(manifest, "clips")
        names = [*self._clips, *clips]
        return Known(names, questions, folder=Path(folder) if folder else None, charts=charts)

    def _read_gold(self, manifest: Manifest | None, known: Known) -> Gold:
        if isinstance(self._gold, Gold):
            return self._gold
        columns = self.columns
        if columns is None and manifest and (stored := manifest.experiment.get("columns")):
            columns = load_columns(stored) if isinstance(stored, str) else convert(stored, Columns, MANIFEST)
        if self._gold is not None:
            return self._load_gold(Path(self._gold), columns, known)
        own = next(filter(None, (text_setting(each, "gold") for each in (manifest, *self.manifests))), None)
        if own is None:
            raise SetupError(
                f"{self._paths[0]} names no gold of its own. Give the right answers with --gold."
            )
        gold = self._load_gold(Path(own), columns, known)
        self._own_versions.setdefault(Path(own), gold.version)
        if len(set(self._own_versions.values())) > 1:
            raise SetupError("The runs name different gold. Give one for all of them with --gold.")
        return gold

    def _cut(self, opened: OpenedSource, ids: str | Sequence[str]) -> OpenedSource:
        gold, where = opened.facts.gold, " and ".join(map(str, self._paths))
        chosen = set(select_clips([*opened.clips, *gold.clips, *self._clips], ids, where))
        gold = replace(gold, clips={name: clip for name, clip in gold.clips.items() if name in chosen})
        return OpenedSource(
            dataclasses.replace(opened.facts, gold=gold, is_cut=not opened.clips.keys() <= chosen),
            {name: clip for name, clip in opened.clips.items() if name in chosen},
            opened.load,
            opened.context,
        )


def _names_in(reader: RunReader, manifest: Manifest) -> tuple[list[str], list[str]]:
    """A run's clips, and the charts that its engine offered."""
    clips = list(reader.read(manifest).clips)
    return clips, [chart for outline in reader.outlines.values() for chart in outline.charts]


def _loaded(path: Path, manifest: Manifest) -> StoredRun:
    reader = RunReader(path)
    run = reader.read(manifest)
    for name in run.clips:
        run.clips[name] = reader.load(run, name)
    return run


def _tag_ids(gold: Gold, manifest: Manifest | None, rows: Sequence[Row] = ()) -> set[str]:
    """What a run or a file of answers says of a question outranks what gold says."""
    labels = (row for clip in gold.clips.values() for row in clip.answers)
    asked_by = {row.question: row.asked_by for row in labels if row.asked_by}
    if manifest:
        asked_by |= {question.id: "engine" for question in manifest.ledger.questions}
        asked_by |= {tag.id: "tag" for tag in manifest.all_tags}
    asked_by |= {row.question: row.asked_by for row in rows if row.asked_by}
    return {question for question, who in asked_by.items() if who == "tag"}


def _as_stored(rows: Iterable[Row], tag_ids: Collection[str]) -> dict[str, StoredClip]:
    clips: dict[str, StoredClip] = {}
    for row in rows:
        clip = clips.setdefault(row.clip, StoredClip(row.clip))
        is_further = row.asked_by == "shortlist"
        answer = Answer(
            question=row.question,
            party=row.party,
            status=row.status,
            value=row.value,
            evidence=row.evidence,
            votes=tuple(_vote(said, row) for said, count in (row.votes or {}).items() for _ in range(count)),
            probabilities=row.probabilities,
            demoted_from=row.demoted_from,
            asked_by="tag" if row.question in tag_ids else "shortlist" if is_further else "engine",
        )
        records = clip.latest if answer.asked_by == "engine" else clip.beside
        records[row.item] = AnswerRecord(clip=row.clip, turn=len(records), answer=answer)
    for name, clip in clips.items():
        failed = any(not answer.is_final for answer in clip.answers)
        lacks_tags = not failed and any(not tag.is_final for tag in clip.tags)
        outcome = "failed" if failed or lacks_tags else "finished"
        clip.end = ClipRecord(clip=name, outcome=outcome, lacks_tags=lacks_tags)
    return clips


def _vote(said: str, row: Row) -> Reading:
    statuses: tuple[Status, ...] = get_args(Status)
    for status in statuses:
        if status == said != row.value:
            return Reading(status=status, parse="clean" if status in ABSTENTIONS else "unparseable")
    return Reading(status="observed", parse="clean", value=said)


def lacks_ratios(verdicts: Iterable[Verdict | None]) -> bool:
    """Whether the engine confirms charts without ratios, which then are not scored."""
    return {share_of(verdict) for verdict in verdicts if verdict and verdict.state == "confirmed"} == {None}


def _engine_warnings(facts: Facts, engine: str | None) -> Iterator[str]:
    tree, old = facts.tree, facts.manifest and facts.manifest.ledger
    if tree and old and old.version != tree.ledger.version:
        versions = f"The engine's ledger is {tree.ledger.version} and the run's {old.version}"
        yield f"{versions}. Verdicts are those of {engine}; `cliphive replay` lists the changes."
        if names := reworded(old, tree.ledger, {each.answer.question for each in facts.answers}):
            yield f"Answered under another wording or other options: {some(names)}."
    needs: dict[str, list[str]] = {}
    for clip in facts.clips.values():
        for item in clip.never_asked:
            needs.setdefault(item_name(item.question, item.party), []).append(clip.id)
    if needs:
        clips = counted(sum(bool(clip.never_asked) for clip in facts.clips.values()), "clip")
        where = some([f"{item} in {some(names, 4)}" for item, names in needs.items()], 5, "; ")
        yield (
            f"For {clips} the engine needs answers that were never asked or no longer fit, "
            f"and is told unknown: {where}."
        )
