"""The condition that a plan stands for, its name, and the settings that have no effect under it."""

from collections.abc import Collection
from typing import Any

import msgspec

from ...contracts.base import digest
from ...contracts.condition import Condition
from ...contracts.media import JPEG_QUALITY, ClipInfo
from ...contracts.method import Method
from ...serve.names import as_text, slug, some
from .fitting import is_as_given, needs_fitting
from .plan import Plan
from .wording import abstention_in

_DECIDE_NOTHING = ("ask_ahead", "max_turns")
_OF_THE_PROFILE = ("video", "decoding", "temperature", "max_tokens", "brief")
_LONGEST_VALUE, _LONGEST_PARAMETERS = 16, 48
"""Characters in a label, which also names a folder."""


def condition_of(plan: Plan, clips: Collection[ClipInfo] = ()) -> dict[str, Any]:
    """Each axis that decides answers. Files enter by their content, so they may move.

    With no ``clips``, any may come.
    """
    method, profile, strategy = plan.method, plan.profile, plan.strategy
    axes: dict[str, object] = {
        "model": plan.served_model,
        **plan.server_axes,
        "profile": digest(profile.deciding())[:12],
        **msgspec.structs.asdict(method),
        **{name: getattr(profile, name) for name in _OF_THE_PROFILE},
        "strategy": "@".join(filter(None, (strategy.name, strategy.source_hash[:12]))),
        "fps": method.rate,
        "order_check": plan.order_check,
        "frame_side": method.frame_side or profile.frame_side,
        "frame_formula": profile.formula,
        "jpeg_quality": JPEG_QUALITY,
        "prompts": f"{plan.prompts.name}@{plan.prompts.hash[:12]}",
        "rules": f"{plan.rules.version}@{plan.rules_hash[:12]}",
        "ledger": plan.ledger.key,
        "scenes": None if plan.scenes is None else digest(dict(plan.scenes)),
    }
    del axes["parameters"]
    axes |= {f"parameters.{name}": value for name, value in plan.parameters.items()}
    if strategy.variant:
        axes |= {"strategy_variant": strategy.variant, "strategy_imports": strategy.imports_hash[:12]}
    if profile.formula == "qwen3-vl":
        axes |= {"image_pixels": profile.image_pixels, "video_pixels": profile.video_pixels}
    # What the model has room for decides the frames of a long clip, and the length of a writer's notes.
    if not clips or any(needs_fitting(method, profile, clip) for clip in clips):
        axes["frame_count"] = "as given" if is_as_given(method, profile) else "fitted to the clip"
    if strategy.shows == "chunks" or (clips and axes.get("frame_count") == "fitted to the clip"):
        axes["context"] = profile.context
    if method.windows == "none":  # the jolt is then only recorded
        del axes["contact"]
    off = [switch for switch in ("rotate", "forced_choice") if not axes[switch]]
    idle = {*_DECIDE_NOTHING, *off, *without_effect(plan)}
    return msgspec.json.decode(msgspec.json.encode({a: v for a, v in axes.items() if a not in idle}))


def without_effect(plan: Plan) -> dict[str, str]:
    """The settings that this plan never looks at, each with the reason."""
    method, profile, strategy, questions = plan.method, plan.profile, plan.strategy, plan.ledger.questions
    obeys_keep = strategy.name == "chunked" or strategy.shows != "chunks"  # a user's may fit both anyway
    reasons: list[tuple[bool, str, str]] = [
        (profile.video != "full", f"under --video {profile.video}", "fps"),
        (method.n == 1, "without --n", "vote"),
        (profile.decoding != "logprobs", "without --decoding logprobs", "min_mass"),
        (method.rotate, "under --rotate, which takes its place", "order_check"),
        (
            method.windows == "none",
            "without --windows auto",
            "window_seconds dense_questions sharp_questions",
        ),
        (obeys_keep and method.keep == "notes", "under --keep notes", "keep_frames"),
        (obeys_keep and method.keep == "frames", "under --keep frames", "keep_bytes"),
        (
            strategy.shows == "whole",
            f"under --strategy {strategy.name}",
            "chunk_seconds keep keep_frames keep_bytes",
        ),
        (not strategy.has_table, f"under --strategy {strategy.name}", "rules"),
        (not any(each.note for each in questions), "since no question has a note", "definitions"),
        (
            all(each.modality != "non_vision" for each in questions),
            "since no question is marked non_vision",
            "non_vision",
        ),
        (
            method.stage0_only,
            "under --stage0-only",
            "vote history definitions non_vision min_mass rotate order_check swap_check",
        ),
    ]
    return {name: reason for applies, reason, names in reasons if applies for name in names.split()}


def idle_flags(plan: Plan) -> list[str]:
    """A sentence for each setting that the user gave to no effect, and for text that goes unsent."""
    sentences = [
        f"--{name.replace('_', '-')} has no effect {reason}."
        for name, reason in without_effect(plan).items()
        if getattr(plan.method, name) != getattr(Method(), name)
    ]
    if plan.method.forced_choice and (shortened := _naming_abstentions(plan)):
        sentences.append(
            f"--forced-choice leaves out each sentence that names an abstention in {some(shortened)}."
        )
    return sentences


def _naming_abstentions(plan: Plan) -> list[str]:
    questions, rules = plan.ledger.questions, enumerate(plan.ledger.observation_rules, 1)
    places = [f"observation rule {number}" for number, rule in rules if abstention_in(rule, questions)]
    noted = (*questions, *plan.tags.questions) if plan.method.definitions == "C1" else ()
    return places + [f"the note of {each.id}" for each in noted if abstention_in(each.note, [each])]


def condition_id(plan: Plan, condition: Condition) -> str:
    model = slug((plan.served_model or "model").rstrip("/").rpartition("/")[2])[:60]
    return f"{model}_{label(plan)}_{digest(dict(condition))[:6]}"


def label(plan: Plan) -> str:
    """The readable part of a condition's id, such as ``staged_frames-8_A0_C0_R1_g3_en_schema``."""
    method = msgspec.structs.replace(
        plan.method, **{name: getattr(Method(), name) for name in without_effect(plan)}
    )
    strategy, video = plan.strategy, plan.profile.video
    settings = [
        f"{name}-{as_text(value)[:_LONGEST_VALUE] or 'none'}" for name, value in plan.parameters.items()
    ]
    parts = {
        strategy.label: True,
        "_".join(settings)[:_LONGEST_PARAMETERS]: bool(settings),
        f"keep-{method.keep}": strategy.name == "chunked",
        f"{'file' if method.send_file else video}-{method.rate:g}fps" if video == "full" else video: True,
        f"{method.history}_{method.definitions}_R{method.n}": True,
        method.vote: method.n > 1,
        f"{plan.prompts.label}_{method.language}_{plan.profile.decoding}": True,
        "rotate": method.rotate,
        "forced": method.forced_choice,
        f"{method.frame_side}px": method.frame_side is not None,
        f"camera-{method.camera}": method.camera is not None,
        "jolt-windows" if method.contact == "jolt" else "windows": method.windows == "auto",
        "burn-in": method.burn_in,
        f"monitor-{method.monitor_rate:g}": method.monitor_rate > 0,
        "stage0": method.stage0_only,
        "given-scenes": plan.scenes is not None,
    }
    text = "_".join(part for part, shown in parts.items() if shown)
    return "".join(map(slug, text))  # a dash for each odd character; stored ids depend on this
