"""From settings to a plan, with no I/O. All that cannot work is refused here, before any server starts."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Abstention
from ...contracts.base import digest
from ...contracts.engine import Engine
from ...contracts.errors import SetupError
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...contracts.questions import NO_TAGS, Ledger, Option, Question
from ...contracts.scene import SceneTable
from ...serve.model.tokens import text_tokens
from ...serve.video.sampling import parse_form
from .parameters import values_in_effect
from .parse_answer import choices
from .plan import TOP_LOGPROBS, Plan, Strategy, question_text
from .prompts import Prompts, Templates
from .rules import Rules, without_demotion
from .windows import Windows
from .wording import abstention_in, without_abstentions


def build_plan(
    method: Method,
    profile: Profile,
    *,
    ledger: Ledger,
    engine: Engine | None,
    strategy: Strategy,
    templates: Templates,
    rules: Rules,
    scenes: Mapping[str, SceneTable | None] | None = None,
    sample_questions: bool = False,
    tags: Ledger = NO_TAGS,
) -> Plan:
    """Check the settings against each other. Raises ``SetupError``.

    ``scenes`` are tables by clip id that stand in for Stage 0. ``sample_questions`` says that the ledger has
    the sample rulebook's questions, which are the only ones whose contradictions the default rules know.
    """
    parse_form(profile.video)
    tags = NO_TAGS if method.stage0_only else tags
    everything = Ledger(questions=(*ledger.questions, *tags.questions))
    _refuse_conflicts(method, profile, everything, strategy, given_scenes=scenes is not None)
    observation_rules = ledger.observation_rules
    if method.forced_choice:
        shortened = (without_abstentions(rule, ledger.questions) for rule in observation_rules)
        observation_rules = tuple(filter(None, shortened))
    common = {"observation_rules": observation_rules, "decoding": profile.decoding, "brief": profile.brief}
    prompts = Prompts(templates, forced_choice=method.forced_choice, **common)
    # Rendering each part now finds a template's faults before they can cost a run.
    prompts.render("scene", duration="10.0")
    prompts.render("context", table="{}", counterpart="vehicle_B", notes="notes", window=("0.0", "1.0"))
    prompts.render("writer", start="0", end="30", frames=1, words=100)
    longest_tail = 0
    for place, question in enumerate(everything.questions):
        for item in question.items:
            text = question_text(prompts, method, profile, question, item)
            if question.wording(item.party).strip() not in text:
                raise SetupError(
                    f"The prompts {profile.prompts} leave out or reword question {question.id}: "
                    "put {{ text }} in their question block."
                )
            if place < len(ledger.questions):  # it sizes a writer's notes, which a tag must not change
                longest_tail = max(longest_tail, text_tokens(text))
    subjects = {question.subject for question in everything.questions}
    if method.forced_choice:
        _refuse_abstentions(prompts, method, profile, subjects, observation_rules)
    applied = (
        rules if method.rules or sample_questions else replace(rules, against_table=(), against_earlier=())
    )
    return Plan(
        method=method,
        profile=profile,
        ledger=ledger,
        tags=tags,
        engine=engine,
        strategy=strategy,
        parameters=values_in_effect(strategy.label, strategy.parameters, method.parameters),
        prompts=prompts,
        system=prompts.render("system"),
        rules=without_demotion(applied) if method.forced_choice else applied,
        rules_hash=digest(rules),
        windows=Windows(method=method, profile=profile),
        scenes=scenes,
        abstentions={subject: _listed(prompts, method, profile, subject) for subject in subjects},
        longest_tail=longest_tail,
    )


def _blank(subject: Any) -> Question:
    return Question(
        id="q", text="?", options=(Option(code="yes"), Option(code="no")), subject=subject, note="."
    )


def _listed(prompts: Prompts, method: Method, profile: Profile, subject: str) -> tuple[Abstention, ...]:
    """The abstentions that the prompts put among the choices. ``tiny`` puts none."""
    question = _blank(subject)
    text = partial(question_text, prompts, method, profile, question, question.items[0])
    return tuple(name for name in ABSTENTIONS if name in text() or text(without=name) != text())


def _refuse_abstentions(
    prompts: Prompts, method: Method, profile: Profile, subjects: Iterable[str], rules: Sequence[str]
) -> None:
    """Where a user's template spells one out, the model would be offered what counts as an error."""
    system = prompts.render("system")
    for rule in rules:  # what is left of them names only a question's own options
        system = system.replace(rule, "")
    parts = [("system", system)]
    for table, notes in (("", ""), ("{}", ".")):
        parts.append(
            ("context", prompts.render("context", table=table, counterpart="B", notes=notes, window=None))
        )
    for question in map(_blank, subjects):
        parts += [
            ("question", question_text(prompts, method, profile, question, each)) for each in question.items
        ]
    for part, text in parts:
        if word := abstention_in(text):
            raise SetupError(
                f"--forced-choice offers no abstention, but the {part} block of the prompts "
                f"{profile.prompts} says {word!r}. Reword it, or put it under {{% if not forced_choice %}}."
            )


def _refuse_conflicts(
    method: Method, profile: Profile, ledger: Ledger, strategy: Strategy, *, given_scenes: bool
) -> None:
    staged_only = {
        "--stage0-only": method.stage0_only,
        "--stage0-from": given_scenes,
        "--swap-check": method.swap_check,
        "--rules": method.rules is not None,
    }
    for flag, used in staged_only.items():
        if used and not strategy.has_table:
            raise SetupError(
                f"{flag} needs the scene table or validation, and {strategy.name} has neither: "
                "use --strategy staged."
            )
    logprobs = profile.decoding == "logprobs"
    abstentions = () if method.forced_choice else ABSTENTIONS
    crowded = next(
        (each.id for each in ledger.questions if len(choices(each, abstentions)) > TOP_LOGPROBS), None
    )
    empty = next((each.id for each in ledger.questions if not each.options), None)
    windows, one_frame = method.windows == "auto", parse_form(profile.video).before_jolt
    part = next((each.id for each in ledger.questions if each.is_about_a_part), None)
    conflicts = {
        f"--windows auto does not apply to the frames that {strategy.name} keeps: use --strategy staged.": (
            windows and strategy.shows == "chunks"
        ),
        f"--windows auto needs a contact time, and {strategy.name} has no scene table: "
        "add --contact jolt, or use --strategy staged.": (
            windows and method.contact == "model" and not strategy.has_table
        ),
        f"--video {profile.video} shows one frame, which rules out --windows auto and chunks.": (
            one_frame and (windows or strategy.shows == "chunks")
        ),
        f"Question {part} is about a part of the clip, which --video {profile.video} may not show: "
        "give another --video, such as frames-4.": one_frame and part,
        f"--n {method.n} at temperature 0 would buy one reply {method.n} times: raise --temperature.": (
            method.n > 1 and profile.temperature == 0
        ),
        "--vote unanimous abstains when samples differ, which --forced-choice rules out: give only one.": (
            method.forced_choice and method.n > 1 and method.vote == "unanimous"
        ),
        "--rotate averages the probabilities of one token: leave out --n, --monitor-rate and any "
        "--decoding but logprobs.": method.rotate and (not logprobs or method.n > 1 or method.monitor_rate),
        "--decoding logprobs takes the place of votes: leave out --n.": logprobs and method.n > 1,
        f"Question {crowded} has more than {TOP_LOGPROBS - len(abstentions)} options, which is more than "
        "servers give probabilities for: use --decoding schema, without --rotate.": logprobs and crowded,
        f"Question {empty} has no values to choose from: give it some.": empty,
        "--monitor-rate leaves some calls unconstrained, so it needs --decoding schema.": (
            method.monitor_rate > 0 and profile.decoding != "schema"
        ),
        "--send-file lets the server choose frames, so it needs --video full.": (
            method.send_file and profile.video != "full"
        ),
        "--send-file sends the file as it is, which rules out --burn-in, --frame-side and chunks.": (
            method.send_file and (method.burn_in or method.frame_side or strategy.shows == "chunks")
        ),
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise SetupError(message)
