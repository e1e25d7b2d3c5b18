"""Every measure of one set of answers, as one value that reports and JSON are made from."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...contracts.base import Value, digest
from ...contracts.errors import SetupError
from ...contracts.gates import Gate
from ...contracts.gold import Columns, Gold
from ...serve.names import some
from ...serve.settings import convert
from ..folder.read import MANIFEST
from .abstention import Threshold, abstention_curve
from .comparable import check_comparable
from .cost import Cost, score_cost
from .coverage import Coverage, advice, check_overlap, coverage, gaps
from .facts import TOPS, Facts
from .gates import GateResult, check_gates, decide, judge_gate
from .items import ItemScore, QuestionScore, score_groups, score_items, score_questions
from .judge import Judge
from .losses import Losses, explain_losses
from .rates import Accuracy
from .reply_quality import ReplyScore, score_replies
from .rounds import Rounds, score_rounds
from .scenes import SceneScore, score_scenes
from .shortlist import ShortlistScore, ranker_for
from .slices import Basis, Cut, Slice, find_cut, score_slices
from .sources import Source, round_folders, source_of, text_setting
from .tags import TagScore, score_tags
from .verdicts import VerdictScore, score_verdicts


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
    groups: dict[str, Accuracy]
    questions: dict[str, QuestionScore]
    tags: TagScore
    verdicts: VerdictScore | None
    losses: Losses | None
    stage0: SceneScore | None
    abstention: list[Threshold]
    replies: ReplyScore
    cost: Cost | None
    shortlist: ShortlistScore | None = None
    """When it is asked for, or a gate needs it."""
    by: str | None = None
    by_basis: Basis | None = None
    """Whether gold's value or the model's answer sorted the clips."""
    slices: dict[str, Slice] = {}
    """For each value of ``by``."""
    gates: list[GateResult] = []
    decisions: dict[str, str] = {}
    """By step of the gates."""
    rounds: Rounds | None = None
    """For a folder of rounds. All the rest then describes round 1."""


def score(
    source: str | Path,
    gold: str | Path | Gold | None = None,
    *,
    columns: str | Path | Columns | None = None,
    engine: str | Path | None = None,
    ids: str | Path | Iterable[str] | None = None,
    by: str | None = None,
    control: str | Path | None = None,
    explain: bool = True,
    shortlist: bool = False,
) -> Score:
    """Score a run folder, a folder of rounds or a file of answers, as ``cliphive score`` does.

    Without ``explain``, no correction or threshold is replayed.
    It blocks, and calls no model. Raises ``SetupError``.
    """
    path = Path(source)
    with Judge([path], gold, columns, engine, ids) as judge:
        facts = judge.read(path)
        gates = _gates_of(facts)
        shortlist = shortlist or bool(facts.tree and any(gate.measure in TOPS for gate in gates))
        result = measure(facts, find_cut(by, facts), explain=explain, shortlist=shortlist)
        result = with_rounds(result, path, judge)

    def read_control(other: Path) -> Score:
        with Judge([path, other], facts.gold, columns, engine, ids=facts.clips) as judge:
            return _control(facts, other, judge, gates)

    return _with_gates(result, facts, gates, Path(control) if control else None, read_control)


def measure(facts: Facts, cut: Cut | None = None, *, explain: bool = False, shortlist: bool = False) -> Score:
    """``explain`` replays each correction and threshold. It and ``shortlist`` need the judge to be open."""
    manifest, tree = facts.manifest, facts.tree if explain else None
    clips, items, replies = coverage(facts), score_items(facts), score_replies(facts)
    verdicts, stage0 = score_verdicts(facts.clips.values()), score_scenes(facts)
    scenes = stage0 and any(clip.gold.scene for clip in facts.clips.values())
    tags = score_tags(facts)
    check_overlap(facts, has_figures=bool(items.total or tags.total or verdicts or scenes))
    ranked = ranker_for(facts).score(facts) if shortlist else None
    unranked = ["No finished clip has a gold chart, so no shortlist is scored."]
    return Score(
        source=str(facts.path),
        condition_id=manifest.condition_id if manifest else None,
        condition=manifest.condition if manifest else {},
        ledger_version=manifest.ledger.version if manifest else None,
        gold_version=facts.gold.version,
        warnings=[
            *gaps(facts, clips),
            *facts.warnings,
            *advice(facts, items, replies.truncated, replies.writers_truncated),
            *(unranked if ranked and not ranked.ranks else ()),
        ],
        clips=clips,
        items=items,
        groups=score_groups(facts),
        questions=score_questions(facts),
        tags=tags,
        verdicts=verdicts,
        losses=explain_losses(facts, tree) if verdicts else None,
        stage0=stage0,
        abstention=abstention_curve(facts, tree),
        replies=replies,
        cost=score_cost(facts),
        shortlist=ranked,
        by=cut and cut.by,
        by_basis=cut and cut.basis,
        slices=score_slices(facts, cut) if cut else {},
    )


def with_rounds(result: Score, path: Path, judge: Judge) -> Score:
    if not (folders := round_folders(path)):
        return result
    rounds = score_rounds([judge.read(folder) for folder in folders])
    return replace(result, rounds=rounds, warnings=result.warnings + rounds.warnings)


def _control(facts: Facts, path: Path, judge: Judge, gates: Sequence[Gate]) -> Score:
    """The control's score, if it answered the same questions about the same clips."""
    check_comparable([Source(facts.path, facts.manifest), source_of(path)])
    control = judge.read(path)
    if absent := [
        name for name in facts.clips if name not in control.clips or control.clips[name].end == "omitted"
    ]:
        raise SetupError(f"The control {path} lacks the clips {some(absent)}. Run it on the same clips.")
    is_gated = any(gate.measure in TOPS and gate.against_control for gate in gates)
    return measure(control, shortlist=is_gated and control.tree is not None)


def _gates_of(facts: Facts) -> tuple[Gate, ...]:
    stored = facts.manifest and facts.manifest.experiment.get("gates")
    gates = convert(stored or (), tuple[Gate, ...], MANIFEST)
    check_gates(gates)
    return gates


def _with_gates(
    result: Score, facts: Facts, gates: tuple[Gate, ...], control: Path | None, read: Callable[[Path], Score]
) -> Score:
    if (manifest := facts.manifest) is None:
        return result
    warnings = list(result.warnings)
    if result.shortlist is None and any(gate.measure in TOPS for gate in gates):
        warnings.append("A gate on the shortlist has to search the engine. Give it with --engine.")
    if gates and digest(gates) != manifest.gates_hash:
        warnings.append("The gates are not the ones that were hashed before the run, so they prove nothing.")
    if gates and facts.is_cut:
        warnings.append("The gates were set for all the run's clips, so on these alone they prove nothing.")
    baseline = None
    if control:
        baseline = read(control)
        if not any(gate.against_control for gate in gates):
            warnings.append(
                "No gate of this run needs a control. To compare two runs, use `cliphive compare`."
            )
    elif (own := text_setting(manifest, "control")) and any(gate.against_control for gate in gates):
        try:
            baseline = read(Path(own))
        except SetupError as error:  # a control that has moved must not cost the run its score
            warnings.append(str(error))
    results = [judge_gate(gate, result, baseline) for gate in gates]
    return replace(result, warnings=warnings, gates=results, decisions=decide(results))
