"""Every measure of one set of answers, as one value that reports and JSON are made from."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...contracts.base import Value, digest
from ...contracts.errors import SetupError
from ...contracts.gates import Gate
from ...contracts.gold import Gold
from ..inputs import convert
from ..stored import MANIFEST
from .abstention import Threshold, abstention_curve, outcomes_by_threshold
from .clips import ScoredItem, all_scored_items
from .cost import Cost, score_cost
from .gates import GateResult, check_gates, decide, judge
from .intervals import Rate
from .items import ItemScore, QuestionScore, score_groups, score_items, score_questions
from .losses import Losses, Rescue, all_rescues, explain_losses
from .replay import Replayer, engine_for, prepare, replaying
from .replies import ReplyScore, score_replies
from .rounds import Rounds, score_rounds
from .scenes import SceneScore, score_scenes, was_refused
from .sources import Source, check_ledgers, read_source, round_folders, some
from .verdicts import VerdictScore, score_verdicts


class Coverage(Value, frozen=True):
    total: int
    finished: int
    unfinished: list[str]
    unreadable: list[str]
    without_gold: list[str]
    without_answers: list[str]
    """Clips that only gold has."""

    @property
    def complete(self) -> bool:
        return self.finished == self.total


class Score(Value, frozen=True):
    """A part is ``None`` or empty when the answers or gold have nothing for it."""

    source: str
    condition_id: str | None
    condition: dict[str, object]
    ledger_version: str | None
    gold_version: str
    warnings: list[str]
    clips: Coverage
    items: ItemScore
    groups: dict[str, Rate]
    questions: dict[str, QuestionScore]
    verdicts: VerdictScore | None
    losses: Losses | None
    stage0: SceneScore | None
    abstention: list[Threshold]
    replies: ReplyScore
    cost: Cost | None
    gates: list[GateResult] = []
    decisions: dict[str, str] = {}
    """By step of the gates."""
    rounds: Rounds | None = None
    """For a folder of rounds. All the rest then describes round 1."""


def coverage(source: Source, gold: Gold) -> Coverage:
    unreadable = set(source.manifest.unreadable if source.manifest else ())
    unreadable.update(name for name, c in source.clips.items() if c.end and c.end.outcome == "unreadable")
    left = [name for name, clip in source.clips.items() if not clip.finished]
    return Coverage(
        total=len(source.clips),
        finished=len(source.clips) - len(left),
        unfinished=[name for name in left if name not in unreadable],
        unreadable=[name for name in left if name in unreadable],
        without_gold=[name for name in source.clips if name not in gold.clips],
        without_answers=[name for name in gold.clips if name not in source.clips],
    )


def gaps(clips: Coverage) -> list[str]:
    """What keeps a figure from standing for all the clips."""
    found: list[str] = []
    if not clips.complete:
        kinds = {"Unfinished": clips.unfinished, "Unreadable": clips.unreadable}
        named = " ".join(f"{kind}: {some(names)}." for kind, names in kinds.items() if names)
        found.append(f"Only {clips.finished:,} of {clips.total:,} clips finished. {named}")
    if names := clips.without_gold:
        found.append(f"Gold lacks {len(names):,} of the {clips.total:,} clips: {some(names)}.")
    if names := clips.without_answers:
        total = len(names) + clips.total - len(clips.without_gold)
        found.append(
            f"The answers cover {total - len(names):,} of {total:,} gold clips. Absent: {some(names)}."
        )
    return found


def _check_overlap(source: Source, gold: Gold, score: Score) -> None:
    shared = [name for name in source.clips if name in gold.clips]
    if not shared:
        raise SetupError(
            f"{source.path} and the gold share no clip: it has {some(list(source.clips), 3) or 'none'}, and "
            f"gold has {some(list(gold.clips), 3)}. Give the gold for these clips, or map ids with --columns."
        )
    answered = [answer for name in shared for answer in source.clips[name].answers]
    finished = any(source.clips[name].finished for name in shared)
    scenes = score.stage0 and any(gold.clips[name].scene for name in shared)
    if finished and answered and not (score.items.total or score.items.missing or score.verdicts or scenes):
        labelled = [row for name in shared for row in gold.clips[name].answers]
        ours, theirs = (
            some(sorted({item_name(each.question, each.party) for each in side}), 3)
            for side in (answered, labelled)
        )
        fix = "Make the question ids and parties agree" if theirs else "Give --engine to derive verdicts"
        raise SetupError(
            f"{source.path} and the gold share no item: it answers {ours}, and gold has "
            f"{theirs or 'no answers'}. {fix}."
        )


def item_name(question: str, party: str | None) -> str:
    return f"{question} ({party})" if party else question


def _advice(source: Source, items: Sequence[ScoredItem], totals: ItemScore, replies: ReplyScore) -> list[str]:
    advice: list[str] = []
    if totals.unanswered and source.run is None:
        labelled = totals.total + totals.missing + totals.unanswered
        advice.append(
            f"The answers lack {totals.unanswered:,} of the {labelled:,} items labelled for their clips. "
            "Those are left out of every rate."
        )
    if refused := [name for name, clip in source.clips.items() if was_refused(clip)]:
        advice.append(f"The server refused Stage 0 for {some(refused)}, which went on without a table.")
    if (cut := replies.truncated).count:
        advice.append(
            f"Replies cut off before an answer: {cut.count:,} of {cut.total:,}. Raise --max-tokens."
        )
    ours, theirs = (
        {item.answer.value for item in items} - {None},
        {item.gold.value for item in items} - {None},
    )
    # A run's gold has been checked against its questions, so there the spelling cannot be at fault.
    if source.run is None and len(ours) > 1 and len(theirs) > 1 and not ours & theirs:
        examples = [some(sorted(map(str, values)), 3) for values in (ours, theirs)]
        advice.append(
            "The answers ({}) and gold ({}) have no value in common. Are they spelled alike?".format(
                *examples
            )
        )
    return advice


def score_source(source: Source, gold: Gold, *, engine: str | None = None, explain: bool = True) -> Score:
    """Without ``explain``, no correction or threshold is replayed, which is most of the time taken."""
    warnings = list(gold.notes)
    rescues: dict[str, list[Rescue]] | None = None
    outcomes: dict[float, dict[str, int]] = {}
    manifest = source.manifest

    async def replay(replayer: Replayer) -> None:
        nonlocal gold, rescues, outcomes
        gold = await prepare(source, gold, replayer)
        if manifest and manifest.ledger.version != replayer.ledger.version:
            warnings.append(
                f"The engine's ledger is {replayer.ledger.version} and the run's {manifest.ledger.version}, "
                "so replays are only approximate."
            )
        if explain:
            rescues = await all_rescues(source, gold, replayer)
            outcomes = await outcomes_by_threshold(source, gold, replayer)

    if engine := engine_for(source, engine):
        replaying(source, engine, replay)
    items = all_scored_items(source.clips.values(), gold)
    totals = score_items(items, source, gold)
    clips, verdicts, replies = coverage(source, gold), score_verdicts(source, gold), score_replies(source)
    score = Score(
        source=str(source.path),
        condition_id=manifest.condition_id if manifest else None,
        condition=manifest.condition if manifest else {},
        ledger_version=manifest.ledger.version if manifest else None,
        gold_version=gold.version,
        warnings=[*gaps(clips), *warnings, *_advice(source, items, totals, replies)],
        clips=clips,
        items=totals,
        groups=score_groups(items, source),
        questions=score_questions(items, source),
        verdicts=verdicts,
        losses=explain_losses(source, gold, rescues) if verdicts else None,
        stage0=score_scenes(source, gold, items),
        abstention=abstention_curve(source, items, outcomes if verdicts else {}),
        replies=replies,
        cost=score_cost(source.run) if source.run else None,
    )
    _check_overlap(source, gold, score)
    return score


def _control(source: Source, gold: Gold, path: Path) -> Score:
    """The control's score, if it answered the same questions about the same clips."""
    control = read_source(path)
    check_ledgers([source.path, path])
    if absent := [name for name in source.clips if name not in control.clips]:
        raise SetupError(f"The control {path} lacks the clips {some(absent)}. Run it on the same clips.")
    control.clips = {name: control.clips[name] for name in source.clips}
    return score_source(control, gold, explain=False)


def _with_gates(score: Score, source: Source, gold: Gold, control: Path | None) -> Score:
    if source.manifest is None:
        return score
    gates = convert(source.manifest.experiment.get("gates") or (), tuple[Gate, ...], MANIFEST)
    check_gates(gates)
    warnings = list(score.warnings)
    if gates and digest(gates) != source.manifest.gates_hash:
        warnings.append("The gates are not the ones that were hashed before the run, so they prove nothing.")
    baseline = None
    if control:
        baseline = _control(source, gold, control)
        if not any(gate.against_control for gate in gates):
            warnings.append(
                "No gate of this run needs a control. To compare two runs, use `cliphive compare`."
            )
    elif (own := source.setting("control")) and any(gate.against_control for gate in gates):
        try:
            baseline = _control(source, gold, Path(own))
        except SetupError as error:  # a control that has moved must not cost the run its score
            warnings.append(str(error))
    results = [judge(gate, score, baseline) for gate in gates]
    return replace(score, warnings=warnings, gates=results, decisions=decide(results))


def score_run(
    path: Path,
    gold: Gold,
    *,
    source: Source | None = None,
    engine: str | None = None,
    control: Path | None = None,
    explain: bool = True,
) -> Score:
    """Score a run folder, a folder of rounds or a file of answers, and judge its gates.

    ``source`` saves reading ``path`` again. Raises ``SetupError``.
    """
    source = source or read_source(path)
    score = _with_gates(score_source(source, gold, engine=engine, explain=explain), source, gold, control)
    if folders := round_folders(path):
        rounds = score_rounds(folders, gold)
        score = replace(score, rounds=rounds, warnings=score.warnings + rounds.warnings)
    return score
