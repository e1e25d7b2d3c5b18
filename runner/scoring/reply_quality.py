"""How the model replied, right or wrong: format, evidence, repetition and self-contradiction.

Nothing here needs gold, so every answer counts. The collision rates count fixed phrases in English and
Korean, and point to clips worth reading.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...actors.method.parse_text import repetition, was_cut
from ...contracts.answers import Answer, Parse, Reading
from ...contracts.base import Value
from ...contracts.records import CallRecord
from ..folder.stored import StoredClip
from .facts import Facts
from .rates import Rate, rate, ratio

REPETITION_LIMIT = 0.3

_SENTENCE = re.compile(r"[^.!?\n]+")
_CRASH = re.compile(r"colli[ds]|crash|accident|impact|충돌|추돌|사고", re.IGNORECASE)
_DENIAL = re.compile(
    r"\b(no|without)( (any|visible|actual|apparent|clear|(evidence|signs?) of( an?)?))*"
    r" (collision|crash|accident)"
    r"|(\bnot|n't|\bnever)( (show|see|depict|contain)( an?y?)?)? (collid|collision|crash|accident)"
    r"|(collision|crash|accident) (does not|did not|doesn't|didn't|never) (occur|happen)"
    r"|(충돌|추돌|사고)[이가은는도]? ?(없|(발생하|일어나|하)지 ?않)",
    re.IGNORECASE,
)
_ASSERTION = re.compile(
    r"\b(collides|collided|colliding|crashes|crashed|(collision|crash|accident|impact) (occur|happen|at \d))"
    r"|(충돌|추돌)(한다|했|하였|합니다|함)|(충돌|추돌|사고)[이가] ?(발생|일어)",
    re.IGNORECASE,
)


class ReplyScore(Value, frozen=True):
    """Format rates count each sample, and the others each answer or clip."""

    turns: int
    format_error: Rate
    format_loose: Rate
    """Used, but only a tolerant reading recovered it."""
    truncated: Rate
    writers_truncated: Rate
    """The ``chunked`` strategy's writer calls that were cut off."""
    writers_kept_nothing: Rate
    """Clips whose writers left no frame and no note, so that the questions were answered from nothing."""
    constrained: Rate
    """Samples that were held to a schema, which hides format errors."""
    format_validity: Rate
    """Samples with no schema that read cleanly."""
    evidence: Rate
    """Values that cite a time span."""
    repetition: Rate
    """Answers with a sample in which 30% or more of the sentences repeat."""
    denies_collision: Rate
    clips_denying_collision: Rate
    contradicts_on_collision: Rate
    """Clips whose replies have both a phrase that asserts a collision and one that denies it."""
    contradicts_on_counterpart: Rate
    """Clips with ``not_applicable`` for the other party in one answer, and a value for it in another."""
    findings: dict[str, Rate]
    """Answers on which each validation rule fired."""
    demoted: Rate
    entity_swap: Rate
    """Answers that changed when the table named another vehicle as the counterpart."""


def _given(answer: Answer) -> list[Reading]:
    return [vote for vote in answer.votes if vote.parse != "withheld"]


def _outcomes(answer: Answer, *, from_run: bool) -> Sequence[Reading | Answer]:
    """A file keeps only the answer. In a run, an answer with no votes had no call."""
    return _given(answer) if from_run else (answer,)


def _samples(clip: StoredClip, answer: Answer) -> list[tuple[Parse, CallRecord | None]]:
    return [(vote.parse, clip.calls.get(vote.call)) for vote in _given(answer)]


def _texts(clip: StoredClip, answer: Answer) -> list[str]:
    return [f"{call.reply.reasoning}\n{call.reply.text}" for _, call in _samples(clip, answer) if call]


def collision_claims(text: str) -> set[bool]:
    """``True`` if a sentence says that a collision happens, and ``False`` if one says that none does."""
    claims: set[bool] = set()
    for sentence in _SENTENCE.findall(text) if _CRASH.search(text) else ():
        if _DENIAL.search(sentence):
            claims.add(False)
        elif _ASSERTION.search(sentence):
            claims.add(True)
    return claims


def cut_off(clip: StoredClip, *, from_run: bool) -> Iterator[tuple[str, bool]]:
    """Whether each sample, and each writer's reply, was cut off."""
    for answer in (answer for answer in clip.answers if answer.status != "provider_fail"):
        yield from (("truncated", s.status == "truncated") for s in _outcomes(answer, from_run=from_run))
    yield from (("writers_truncated", was_cut(c.reply)) for c in clip.calls.values() if c.purpose == "writer")


def _events(clip: StoredClip, *, from_run: bool) -> Iterator[tuple[str, bool]]:
    """Each observation about one clip, under the name of the rate that it belongs to."""
    answers = [answer for answer in clip.answers if answer.status != "provider_fail"]
    claims: list[set[bool]] = []
    for answer in answers:
        for sample in _outcomes(answer, from_run=from_run):
            yield "format_error", sample.status == "format_error"
        for parse, call in _samples(clip, answer) if from_run else ():
            yield "format_loose", parse == "loose"
            if call:
                yield "constrained", call.constrained
                if not call.constrained:
                    yield "format_validity", parse == "clean"
        if answer.value is not None:
            yield "evidence", answer.evidence is not None
        if texts := _texts(clip, answer):
            yield "repetition", any(repetition(text) >= REPETITION_LIMIT for text in set(texts))
            yield "demoted", answer.demoted_from is not None
            claims.append(collision_claims("\n".join([*texts, answer.reason])))
            yield "denies_collision", False in claims[-1]
    yield from cut_off(clip, from_run=from_run)
    if claims:
        said = set[bool]().union(*claims)
        yield "clips_denying_collision", False in said
        yield "contradicts_on_collision", len(said) == 2
    if statuses := {answer.status for answer in answers if answer.party == "other"}:
        yield "contradicts_on_counterpart", {"not_applicable", "observed"} <= statuses


def _logged(facts: Facts, name: str) -> list[tuple[str, dict[str, object]]]:
    events = facts.run.events if facts.run else ()
    return [(e.clip, e.data) for e in events if e.name == name and e.clip and e.clip in facts.clips]


def kept_nothing(facts: Facts) -> dict[str, bool]:
    """For each clip that had writers."""
    return {clip: not (kept.get("times") or kept.get("note_bytes")) for clip, kept in _logged(facts, "kept")}


def _swaps(facts: Facts) -> Rate:
    latest = {
        (clip, swap.get("question"), swap.get("party")): bool(swap.get("changed"))
        for clip, swap in _logged(facts, "swap_check")
    }
    return rate((clip, changed) for (clip, _, _), changed in latest.items())


def score_replies(facts: Facts) -> ReplyScore:
    parts: defaultdict[str, list[int]] = defaultdict(list)  # each clip's count and total, in turn
    for clip in facts.clips.values():
        seen = Counter(_events(clip.stored, from_run=facts.run is not None))
        for name in {name for name, _ in seen}:
            parts[name] += seen[name, True], seen[name, True] + seen[name, False]
    for nothing in kept_nothing(facts).values():
        parts["writers_kept_nothing"] += nothing, 1
    given = [each for each in facts.answers if not each.failed]
    rules = sorted({finding.rule for each in given for finding in each.answer.findings})
    counted = set(ReplyScore.__struct_fields__) - {"turns", "findings", "entity_swap"}
    return ReplyScore(
        turns=len(given),
        findings={
            rule: rate((e.clip, any(f.rule == rule for f in e.answer.findings)) for e in given)
            for rule in rules
        },
        entity_swap=_swaps(facts),
        # Only which events share a clip counts, and not which clip that is.
        **{
            name: ratio(zip(facts.clips, parts[name][::2], parts[name][1::2], strict=False))
            for name in counted
        },
    )
