"""Gold, from one file of rows or from a folder with a file a clip."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Columns, Gold
from ...contracts.questions import Question
from ...contracts.sharing import Sharing
from ...serve.names import shown, suggestion, value_key
from .clip_ids import ClipMatcher, clip_key
from .gold_folder import Rank, folder_tables, label_files, labels_folder
from .known import Known
from .label_files import AnswerLabel, as_row, by_clip, by_gold_clip, read_label_file, standing, with_label
from .label_spelling import GoldSpelling
from .labels import check_ids, read_labels
from .reviews import fact_columns, read_facts, refuse_mistyped_fields
from .rows import Placed, item_table, or_skip, real_clips, unique_rows
from .shapes import open_table
from .table import Entry, Table, typed_clip
from .wide import question_columns, refuse_unread

_NOTHING: dict[str, Any] = {}


@dataclasses.dataclass(slots=True)
class _Layer:
    """What the files of one rank say about one clip."""

    rows: list[Placed] = dataclasses.field(default_factory=list[Placed])
    facts: dict[str, tuple[object, Entry]] = dataclasses.field(
        default_factory=dict[str, tuple[object, Entry]]
    )


@dataclasses.dataclass
class _Read:
    """What the files say. No table is kept, since a folder may have thousands."""

    layers: dict[str, dict[Rank, _Layer]] = dataclasses.field(default_factory=dict[str, dict[Rank, _Layer]])
    notes: list[str] = dataclasses.field(default_factory=list[str])
    legacy_encoding: bool = False
    by_column: bool = False
    """Some table has a column a question."""
    guessed_abstentions: bool = False
    shared: Sharing = dataclasses.field(default_factory=Sharing)
    _empty_tables: dict[str, Table] = dataclasses.field(default_factory=dict[str, Table])

    def layer(self, clip: str, rank: Rank) -> _Layer:
        return self.layers.setdefault(clip, {}).setdefault(rank, _Layer())

    def place(self, table: Table, where: str) -> Entry:
        """An entry with no cells, which serves for messages."""
        if not table.legacy_encoding:  # or its messages name it
            empty = Table(table.path, table.role, table.columns, (), table.known)
            table = self._empty_tables.setdefault(table.columns.off_ledger, empty)
        return Entry(table, where, _NOTHING, _NOTHING)


def load_gold(path: Path, columns: Columns | None = None, known: Known | None = None) -> Gold:
    """Read gold, respelled as in ``known`` and checked against it. Raises ``SetupError``.

    Gold for other clips and questions is kept.
    """
    path, columns, known = Path(path), columns or Columns(), known or Known()
    return with_labels(read_gold(path, columns, known), path, columns, known)


def read_gold(path: Path, columns: Columns, known: Known) -> Gold:
    """What the user's own files say, which may be nothing."""
    read = _Read()
    if os.path.isdir(path):
        tables = folder_tables(path, columns, known, read.notes)
    else:
        tables = [(Rank.BASE, open_table(path, "gold", columns, known))]
    _add_all(tables, known, read)
    del tables
    layers, notes = read.layers, read.notes
    labels = [each for ranks in layers.values() for layer in ranks.values() for each in layer.rows]
    if known.questions and not known.unverified:
        check_ids(labels, known, notes)
    labelled = [clip for clip, ranks in layers.items() if list(ranks) != [Rank.OVERLAY]]
    merged = {clip: _checked(clip, layers[clip], labelled, known) for clip in sorted(layers)}
    gold = {clip: one for clip, one in merged.items() if one != ClipGold()}
    return Gold(
        clips=gold,
        version=_version(gold),
        notes=tuple(notes),
        questions=_own_questions(labels),
        legacy_encoding=read.legacy_encoding,
        guessed_questions=read.by_column and known.unverified,
        guessed_abstentions=read.guessed_abstentions,
    )


def with_labels(gold: Gold, path: Path, columns: Columns, known: Known) -> Gold:
    """Adds those that were made in the browser. Gold may be empty only while it is being labelled."""
    files = {file: read_label_file(file) for file in label_files(path)}
    if not (gold.clips or os.path.isdir(labels_folder(path)) or files):
        fix = "Give rows with a clip, a question and a value, or a chart; or make it with `cliphive label`."
        raise SetupError(" ".join([f"{path} holds no gold.", *gold.notes, fix]))
    if not files:
        return gold
    clips, misfits = dict(gold.clips), 0
    has_clips = known.clips.real and not known.unverified
    of_clips = by_clip(files, known) if has_clips else by_gold_clip(files, gold)
    has_questions = known.questions and not known.unverified
    spelling = None if has_questions else GoldSpelling(gold, of_clips, columns.spelling)
    for clip, own in of_clips.items():
        for *_, label in standing(own.values()).values():
            fitted = label
            if isinstance(label, AnswerLabel):
                question = known.questions_of(clip).get(label.question_id)
                misfits += bool(label.value or label.status) and not as_row(label, clip, question)
                fitted = spelling.respell(clip, label) if spelling else label
            clips[clip] = with_label(clips.get(clip, ClipGold()), clip, fitted, known)
    clips = {clip: clips[clip] for clip in sorted(clips) if clips[clip] != ClipGold()}
    note = (
        f"Labels that their question no longer takes, skipped: {misfits}. `cliphive label` asks them again."
    )
    return replace(gold, clips=clips, version=_version(clips), notes=(*gold.notes, *([note] * bool(misfits))))


def _add_all(tables: Iterable[tuple[Rank, Table]], known: Known, read: _Read) -> None:
    """A table waits for the others only if the meaning of its clips' names may depend on theirs."""
    typed: dict[str, Entry] = {}
    waiting: list[tuple[Rank, Table]] = []
    for rank, table in tables:
        own = {typed_clip(entry): entry for entry in table}
        if not known.unverified and all(name in known.clips.real for name in own):
            _add(table, rank, {name: name for name in own}, read)
            own = {name: read.place(table, entry.where) for name, entry in own.items()}
        else:
            waiting.append((rank, table))
        typed |= own
    real = _real_ids(typed, known) if waiting else {}
    for rank, table in waiting:
        _add(table, rank, real, read)


def _real_ids(typed: dict[str, Entry], known: Known) -> dict[str, str]:
    # A spreadsheet drops leading zeros, and the files beside it still have them.
    padded = ClipMatcher(name for name in typed if re.fullmatch(r"0\d+", name))
    real = real_clips(typed, Known() if known.unverified else known)
    return {
        name: clip
        if (clip in known.clips.real and not known.unverified) or not re.fullmatch(r"[\d.]+", name)
        else padded.find(name, typed[name].where) or name
        for name, clip in real.items()
    }


def _add(table: Table, rank: Rank, real: dict[str, str], read: _Read) -> None:
    refuse_mistyped_fields(table)
    # Whatever else a batch's list has, it is about the batch.
    wide = question_columns(table, table.names if rank == Rank.BATCH else fact_columns(table))
    refuse_unread(table, {*(wide or ()), *fact_columns(table)})
    rest = dataclasses.replace(
        table, columns=replace(table.columns, ignore=(*table.columns.ignore, *(wide or ())))
    )
    for entry, facts in zip(rest, read_facts(rest), strict=True):
        clip = real[typed_clip(entry)]
        known, place = read.layer(clip, rank).facts, read.place(table, entry.where)
        for name, fact in facts.items():
            first, there = known.setdefault(name, (read.shared(fact), place))
            if first != fact and name != "remark":
                raise entry.error(
                    f"clip {shown(clip)} has another `{name}` at {there.where}. Keep one of them."
                )
    labels = read_labels(item_table(table, real, wide), read.notes)
    unique_rows(labels)  # while each still has its line
    file = read.place(table, str(table.path))
    for each in labels:
        read.guessed_abstentions |= not (each.row.value or each.options or each.entry.text("status"))
        place = read.place(table, each.entry.where) if each.is_stranger else file
        read.layer(each.row.clip, rank).rows.append(replace(each, row=read.shared(each.row), entry=place))
    read.by_column |= bool(wide)
    read.legacy_encoding |= bool(table.legacy_encoding)


def _checked(clip: str, ranks: dict[Rank, _Layer], labelled: Sequence[str], known: Known) -> ClipGold:
    """A clip's gold, once the clip and its chart are seen to exist. ``labelled`` are gold's clips."""
    gold = _merged(ranks)
    entries = {name: entry for _, layer in sorted(ranks.items()) for name, (_, entry) in layer.facts.items()}
    if known.unverified or clip not in known.clips.real:
        amends_nothing = list(ranks) == [Rank.OVERLAY] and gold.excluded and not (gold.chart or gold.answers)
        refuses = amends_nothing and entries["excluded"].table.columns.off_ledger == "refuse"
        if labelled and refuses:
            hint = suggestion(clip, labelled)
            raise entries["excluded"].error(f"there is no clip {shown(clip)} to exclude. {hint} {or_skip()}")
    if not (known.charts.real and gold.chart) or (known.clips.real and clip not in known.clips.real):
        return gold
    entry = entries["chart"]
    chart, *others = (
        known.charts.find(name, entry.where) or name for name in (gold.chart, *gold.equivalent_charts)
    )
    if chart not in known.charts.real and gold.excluded is None:
        if entry.table.columns.off_ledger == "refuse":
            raise entry.error(
                f"the engine has no chart {shown(chart)}, so no model could match clip {shown(clip)}. "
                f"{suggestion(chart, known.charts.real)} {or_skip()}"
            )
        gold = replace(gold, excluded="unknown_chart")
    return replace(gold, chart=chart, equivalent_charts=tuple(others))


def _own_questions(labels: Sequence[Placed]) -> tuple[Question, ...]:
    """Questions with the same options in every clip are one question, and any others each clip's own."""
    listed = [each for each in labels if each.own_options and not (each.question and each.question.options)]
    variants: dict[str, set[object]] = {}
    for each in listed:
        variants.setdefault(each.row.question, set()).add(each.own_options)
    shared = all(len(options) == 1 for options in variants.values()) and len(variants) < len(listed)
    questions = (
        Question(
            id=each.row.question, text="", options=each.own_options, clip=None if shared else each.row.clip
        )
        for each in listed
    )
    return tuple(dict.fromkeys(questions))


def _merged(layers: dict[Rank, _Layer]) -> ClipGold:
    gold = ClipGold()
    for rank, layer in sorted(layers.items()):
        facts: dict[str, Any] = {name: fact for name, (fact, _) in layer.facts.items()}
        # The engine's disagreement with a labeler no longer counts once a reviewer has spoken.
        if (rank >= Rank.REVIEWED or facts.get("reviewed")) and (facts or layer.rows):
            facts["reviewed"] = True
            if facts.get("excluded", gold.excluded) == "engine_mismatch":
                facts["excluded"] = ""
        if rows := unique_rows(layer.rows):
            kept = gold.answers if rank == Rank.OVERLAY else ()
            facts["answers"] = tuple({row.item: row for row in (*kept, *rows)}.values())
        gold = replace(gold, **facts)
    return replace(gold, excluded=gold.excluded or None)


def _version(clips: dict[str, ClipGold]) -> str:
    """Blind to order and spelling, which differ with how the files were saved."""
    content = (
        digest(
            clip_key(clip),
            replace(gold, answers=(), remark=""),
            sorted(
                digest(
                    value_key(row.question), row.party, row.status, value_key(row.value or ""), row.evidence
                )
                for row in gold.answers
            ),
        )
        for clip, gold in clips.items()
    )
    return digest(sorted(content))[:12]
