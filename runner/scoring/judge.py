"""From paths to judged facts: it reads the answers, opens their engine, and reads gold against both."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, get_args

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Answer, Reading, Status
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
from ..folder.read import MANIFEST, RULEBOOK, RunReader, StoredClip, StoredRun, later_runs, read_manifest
from ..inputs import Known, load_columns, load_gold, select_clips
from ..inputs.answers import glance, load_answers, stated_tags
from ..inputs.kept_gold import kept_gold
from ..inputs.table import Table
from ..replay import open_tree_for, reworded
from .blind import mark_blind
from .facts import Facts, JudgedClip, share_of
from .judging import Rules, judge_clip
from .sources import source_path, text_setting

NO_GOLD = Gold(clips={}, version="")
_INPUTS = ("gold", "questions", "engine", "tags", "ids", "calibration")


class Judge:
    """Reads runs and files that belong together, one at a time. Its engine stays open until it is closed.

    With no ``gold``, each run's own is used. With no ``engine``, runs keep their recorded verdicts, and their
    copy of the rulebook explains them: a URL is never called unasked. Raises ``SetupError``.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        gold: str | Path | Gold | None = None,
        columns: str | Path | Columns | None = None,
        engine: str | Path | None = None,
        ids: str | Path | Iterable[str] | None = None,
    ) -> None:
        self._gold = gold
        self._files: dict[str, bytes] = {}
        self.columns = columns if columns is None or isinstance(columns, Columns) else load_columns(columns)
        self._engine = None if engine is None else str(engine)
        self._ids = str(ids) if isinstance(ids, str | Path) else None if ids is None else list(ids)
        self._paths = [source_path(path) for path in paths]
        # Several sources are held to one reading of gold, even if it is edited meanwhile.
        is_one_run = len(self._paths) == 1 and self._paths[0].is_dir()
        self._load_gold = kept_gold if is_one_run else load_gold
        self._manifests = {path: read_manifest(path) for path in self._paths if path.is_dir()}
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

    def read(self, path: Path, *, rulebook: bool = False, part: Table | None = None) -> Facts:
        """``rulebook`` opens a run's own with no gold. Calls stay on disk: go through them clip by clip.

        Of a file, only the rows in ``part`` are taken.
        """
        path = source_path(path)
        with reading_once(self._files):
            facts = (
                self._read_run(path, rulebook=rulebook)
                if path.is_dir()
                else self._read_file(path, part or path)
            )
            facts.warnings[:0] = facts.gold.notes
            if later := [str(run) for run in later_runs(path) if run not in self._paths]:
                facts.warnings.append(
                    f"This is only the first condition in {path}. The service has recorded others in "
                    f"{some(later, 10)}; give each by name."
                )
            if self._ids is not None:
                facts = self._cut(facts, self._ids)
        _drop_shares_if_no_ratios(facts.clips.values())
        mark_blind(facts)
        facts.warnings += _engine_warnings(facts, self._engine)
        return facts

    def _read_run(self, path: Path, *, rulebook: bool) -> Facts:
        manifest, copy = self._manifests.get(path) or read_manifest(path), path / RULEBOOK
        names, offered = _names_in(path, manifest) if not isinstance(self._gold, Gold) else ((), ())
        needed, own = self._gold is not NO_GOLD, None
        with suppress(*(() if needed else (SetupError,))):  # an export goes on without it
            own = self._open(str(copy) if (needed or rulebook) and copy.is_file() else None, manifest)
        if own and own.ledger.version != manifest.ledger.version:
            if needed and self._engine is None:
                raise SetupError(
                    f"{copy} is not the rulebook that this run used, so it cannot explain the verdicts. "
                    "Restore it or move it away; to score under another rulebook, give that as --engine."
                )
            own = None
        tree = self._open(self._engine, manifest) or own
        if own is None and tree and tree.ledger.version == manifest.ledger.version:
            own = tree
        gold = self._read_gold(manifest, self._known(manifest, tree, names, offered))
        Sharing()(tuple(clip.scene for clip in gold.clips.values()))  # in place
        run = _loaded(path, manifest)  # only now, since reading gold takes much memory for a while
        tag_ids = _tag_ids(gold, manifest)
        rules = Rules(
            Known((), (*manifest.ledger.questions, *manifest.all_tags)),
            tree,
            own,
            replays=self._engine is not None,
            unreadable=manifest.unreadable.keys(),
            tag_ids=tag_ids,
        )
        clips = {
            name: judge_clip(clip, gold.clips.get(name, ClipGold()), rules)
            for name, clip in run.clips.items()
        }
        lost = rulebook and tree is None and copy.is_file()
        notes = [f"{copy} is not the rulebook that this run used, so no shortlist is searched for."]
        return Facts(run.path, run, gold, tree, clips, notes if lost else [], tag_ids=tag_ids)

    def _read_file(self, path: Path, file: Path | Table) -> Facts:
        """Beside a run, a file is taken to answer that run's questions."""
        manifest = next(iter(self.manifests), None)
        tree = self._open(self._engine, manifest)
        known = self._known(manifest, tree, tags=stated_tags(file) if manifest or tree else ())
        gold = self._read_gold(manifest, known if known.questions else glance(file, self.columns))
        answers = load_answers(file, self.columns, gold, known)
        tag_ids = _tag_ids(gold, manifest, answers.rows)
        rules = Rules(known if manifest else None, tree, tree, replays=True, is_file=True, tag_ids=tag_ids)
        stored = _as_stored(answers.rows, tag_ids)
        clips = {
            name: judge_clip(
                stored.get(name) or StoredClip(name),
                gold.clips.get(name, ClipGold()),
                rules,
                omitted=name not in stored,
            )
            for name in sorted(stored.keys() | gold.clips.keys())
        }
        return Facts(path, None, gold, tree, clips, answers.notes, tag_ids=tag_ids)

    def _open(self, engine: str | None, manifest: Manifest | None) -> DecisionTree | None:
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

    def _cut(self, facts: Facts, ids: str | Sequence[str]) -> Facts:
        among = [*facts.clips, *facts.gold.clips, *self._clips]
        where = " and ".join(map(str, self._paths))
        chosen = set(select_clips(among, ids, where))
        return dataclasses.replace(
            facts,
            gold=replace(
                facts.gold, clips={name: gold for name, gold in facts.gold.clips.items() if name in chosen}
            ),
            clips={name: clip for name, clip in facts.clips.items() if name in chosen},
            is_cut=not facts.clips.keys() <= chosen,
        )


def _names_in(path: Path, manifest: Manifest) -> tuple[list[str], list[str]]:
    """A run's clips, and the charts that its engine offered."""
    reader = RunReader(path)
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


def _drop_shares_if_no_ratios(clips: Iterable[JudgedClip]) -> None:
    """An engine that confirms charts with no ratio gets no ratio wrong."""
    clips = list(clips)
    shares = {share_of(clip.verdict) for clip in clips if clip.verdict and clip.verdict.state == "confirmed"}
    for clip in clips if shares == {None} else ():
        clip.target = dataclasses.replace(clip.target, share=None)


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
