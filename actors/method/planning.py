"""From settings to a plan, with no I/O. All that cannot work is refused here, before any server starts."""

from collections.abc import Mapping

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import digest
from ...contracts.engine import Engine
from ...contracts.errors import SetupError
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...contracts.questions import NO_TAGS, Ledger
from ...contracts.scene import SceneTable
from ...serve.model.tokens import text_tokens
from ...serve.video.sampling import parse_form
from .parameters import values_in_effect
from .parse_answer import choices
from .plan import TOP_LOGPROBS, Plan, Strategy, question_text
from .prompts import Prompts, Templates
from .rules import Rules
from .windows import Windows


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
    prompts = Prompts(
        templates, observation_rules=ledger.observation_rules, decoding=profile.decoding, brief=profile.brief
    )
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
    general = replace(rules, against_table=(), against_earlier=())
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
        rules=rules if method.rules or sample_questions else general,
        rules_hash=digest(rules),
        windows=Windows(method=method, profile=profile),
        scenes=scenes,
        longest_tail=longest_tail,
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
    crowded = next((each.id for each in ledger.questions if len(choices(each)) > TOP_LOGPROBS), None)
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
        "--rotate averages the probabilities of one token: leave out --n, --monitor-rate and any "
        "--decoding but logprobs.": method.rotate and (not logprobs or method.n > 1 or method.monitor_rate),
        "--decoding logprobs takes the place of votes: leave out --n.": logprobs and method.n > 1,
        f"Question {crowded} has more than {TOP_LOGPROBS - len(ABSTENTIONS)} options, which is more than "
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
