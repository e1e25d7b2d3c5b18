"""A checked method: the frames that it shows, and the requests that it makes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Abstention, Answer
from ...contracts.base import Value, digest
from ...contracts.calls import ClipNeed
from ...contracts.engine import Engine
from ...contracts.errors import ClipError
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.method import MAX_SAMPLES, Method, Scalar
from ...contracts.model import Purpose, Request
from ...contracts.profile import Profile
from ...contracts.questions import NO_TAGS, Item, Ledger, Question
from ...contracts.scene import SceneTable
from ...contracts.shortlist import Shortlist
from ...serve.model.tokens import media_tokens, text_tokens
from ...serve.video.sampling import parse_form
from .parameters import Parameter
from .parse_answer import Offer, choices, letters
from .prompts import Prompts
from .rules import Rules
from .schemas import Schema, answer_schema, scene_schema
from .windows import Family, Windows
from .wording import without_abstentions

TOP_LOGPROBS = 20
"""The most that vLLM, OpenAI and OpenRouter give."""

LONGEST_PAST_REASON = 200

_JPEG_BYTES_PER_PIXEL = 0.25
_TABLE_TOKENS = {True: 80, False: 400}


class View(Value, frozen=True):
    """What the model sees before a question."""

    table: SceneTable | None = None
    notes: str = ""
    times: tuple[float, ...] | None = None
    """The frames to show: ``None`` for the clip, or the question's window of it; empty for none."""


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A way to question a clip, with what must be known of it before it runs."""

    name: str
    label: str
    """Its part of a condition's id."""
    run: Callable[..., Awaitable[object]]
    """Takes a ``Clip``, and its parameters as keywords."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict[str, Parameter])
    shows: Literal["whole", "chunks", "own"]
    """The clip at once, a chunk at a time, or whatever a user's function chooses."""
    has_table: bool
    """It may ask for a scene table, and validate answers."""
    source_hash: str = ""
    imports_hash: str = ""
    """Of the user's own modules that its file imports."""
    variant: str = ""
    """Tells apart the strategies that share a source."""


@dataclass(frozen=True)
class Shortlisting:
    """The search for each clip's shortlist, bound to an engine and a calibration."""

    rank: Callable[[Callable[[Item], Awaitable[Answer | None]]], Awaitable[Shortlist]]
    """Takes the way to get an item's answer."""
    key: str
    """Differs when the same answers would be ranked otherwise."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A method bound to a model. It holds no state, so one plan serves every clip."""

    method: Method
    profile: Profile
    ledger: Ledger
    tags: Ledger = NO_TAGS
    """Asked beside the ledger's questions. They must change no other call."""
    engine: Engine | None
    shortlisting: Shortlisting | None = None
    """Like tags, it is no part of the condition."""
    strategy: Strategy
    parameters: Mapping[str, Scalar | None]
    """The value of each that the strategy takes, defaults included."""
    prompts: Prompts
    system: str
    rules: Rules
    rules_hash: str
    """Of the rules file. With the ledger, it decides which rules apply."""
    windows: Windows
    scenes: Mapping[str, SceneTable | None] | None
    abstentions: Mapping[str, tuple[Abstention, ...]]
    """Those that the prompts list among a question's choices, by its subject."""
    longest_tail: int
    """Tokens of the longest question as asked, without earlier answers."""
    model: str | None = None
    """The one that is asked for; ``None`` until the server has said which it has."""
    served_model: str | None = None
    """The one that answers."""
    server_axes: Mapping[str, str] = field(default_factory=dict[str, str])
    """Its weights and launch flags, as far as they are known."""

    @property
    def model_key(self) -> str:
        """The model's part of every call key."""
        return digest(self.model, self.profile.deciding())

    @property
    def shortlist_key(self) -> str:
        return self.shortlisting.key if self.shortlisting else ""

    @property
    def order_check(self) -> float:
        if self.method.rotate:  # one order alone has the position bias that averaging removes
            return 0.0
        usual = 0.0 if self.method.forced_choice else self.profile.order_check  # it could demote nothing
        return usual if self.method.order_check is None else self.method.order_check

    @property
    def uses_jolt(self) -> bool:
        """Whether each clip needs its ``jolt``. Without it, only the frames' count and size hold."""
        return self.method.contact == "jolt" or parse_form(self.profile.video).before_jolt

    def questions(self, clip: str) -> dict[str, Question]:
        """All that the clip may be asked, tags included."""
        return self.ledger.for_clip(clip) | self.tags.for_clip(clip)

    def offer(self, question: Question) -> Offer:
        method, abstentions = self.method, self.abstentions[question.subject]
        return Offer(abstentions=abstentions, forced=method.forced_choice, min_mass=method.min_mass)

    def family(self, clip: str, question: Question) -> Family:
        """A tag gets no window, which would be one more prefix to pay for."""
        return "whole" if question.id in self.tags.for_clip(clip) else self.windows.family(question)

    def shows_whole(self, clip: ClipInfo) -> bool:
        """Whether anything is asked about all of the clip, and not only about parts of it."""
        questions = self.ledger.for_clip(clip.id).values()
        return self.method.stage0_only or not questions or not all(each.is_about_a_part for each in questions)

    def views(self, clip: ClipInfo) -> list[MediaSpec]:
        """The frames that will be sent whatever the replies. Raises ``DoesNotFit`` or ``UnreadableClip``."""
        windows, questions = self.windows, self.questions(clip.id).values()
        parts = [windows.part(clip, question) for question in questions if question.is_about_a_part]
        if self.strategy.shows == "own" or (len(parts) == len(questions) and not self.shows_whole(clip)):
            return parts
        if self.strategy.shows == "chunks" and self.shows_whole(clip):
            return [*(windows.span(clip, *chunk) for chunk in windows.chunks(clip)), *parts]
        return [windows.whole(clip), *parts]

    def need(self, clip: ClipInfo) -> ClipNeed:
        method, windows = self.method, self.windows
        chunked = self.strategy.shows == "chunks"
        specs: list[MediaSpec] = []
        with suppress(ClipError):  # its actor says so
            specs += self.views(clip) or [windows.whole(clip)]
            if chunked:
                specs.append(windows.frames(clip, [0.0] * method.keep_frames, "kept"))
            elif method.windows == "auto" and self.shows_whole(clip):
                specs += (windows.around(clip, family, clip.duration / 2) for family in ("dense", "sharp"))
        if chunked:
            context = 0 if method.keep == "frames" else method.keep_bytes // 4
        else:
            context = _TABLE_TOKENS[self.profile.brief] if self.strategy.has_table else 0
        held = max(map(_bytes, specs), default=0) if chunked else sum(map(_bytes, specs))
        largest = max((media_tokens(self.profile, spec) for spec in specs), default=0)
        prefix = text_tokens(self.system) + largest + context
        return ClipNeed(
            prefix_tokens=min(prefix, self.profile.context or prefix),
            call_tokens=self.longest_tail + self.profile.max_tokens,
            media_bytes=held,
        )

    def scene_request(self, clip: ClipInfo) -> tuple[Request, MediaSpec]:
        media = self.windows.whole(clip)
        text = self.prompts.render("scene", duration=f"{clip.duration:.1f}")
        return self.request(clip, "scene", text, scene_schema(media.times, brief=self.profile.brief)), media

    def shown(self, clip: ClipInfo, question: Question, view: View) -> tuple[MediaSpec | None, str]:
        """The frames and the text that come before a question."""
        if question.is_about_a_part:  # a table or notes would tell of the rest
            media, view = self.windows.part(clip, question), View()
        elif view.times is not None:
            media = self.windows.frames(clip, view.times, "kept") if view.times else None
        else:
            contact = view.table.contact_t if view.table else None
            media = self.windows.around(clip, self.family(clip.id, question), contact)
        return media, self.context(view, media)

    def context(self, view: View, media: MediaSpec | None) -> str:
        table = msgspec.json.encode(view.table).decode() if view.table not in (None, SceneTable()) else ""
        partial = media is not None and media.window != "whole"
        return self.prompts.render(
            "context",
            table=table,
            counterpart=view.table.counterpart if view.table else None,
            notes=view.notes,
            window=(f"{media.times[0]:.1f}", f"{media.times[-1]:.1f}") if media and partial else None,
        )

    def question_request(
        self,
        clip: ClipInfo,
        question: Question,
        item: Item,
        context: str,
        earlier: Sequence[tuple[Question, Answer]] = (),
        purpose: Purpose = "predicate",
    ) -> Request:
        text = question_text(self.prompts, self.method, self.profile, question, item, earlier)
        if self.profile.decoding == "logprobs":
            request = replace(self.request(clip, purpose, text), max_tokens=1, top_logprobs=TOP_LOGPROBS)
        else:
            schema = answer_schema(question, brief=self.profile.brief, forced=self.method.forced_choice)
            request = self.request(clip, purpose, text, schema)
        return replace(request, context=context, item=item, temperature=self.profile.temperature)

    def request(self, clip: ClipInfo, purpose: Purpose, text: str, schema: Schema | None = None) -> Request:
        """A request for one sample that does not vote."""
        free = self.profile.decoding == "free" or self.drawn(self.method.monitor_rate, clip, "monitor", text)
        return Request(
            purpose=purpose,
            system=self.system,
            text=text,
            schema=None if free else schema,
            max_tokens=self.profile.max_tokens,
            # The temperature that votes need would only harm a table, and keep other runs from reusing it.
            temperature=self.profile.temperature if self.method.n == 1 else 0.0,
            seed=self.method.seed * MAX_SAMPLES,  # sample i adds i, so no two seeds share a sample
        )

    def drawn(self, rate: float, clip: ClipInfo, *what: object) -> bool:
        """A draw with this chance, which comes out the same on every resume."""
        return rate > 0 and int(digest(clip.sha256, self.method.seed, *what)[:12], 16) < rate * 16**12


def question_text(
    prompts: Prompts,
    method: Method,
    profile: Profile,
    question: Question,
    item: Item,
    earlier: Sequence[tuple[Question, Answer]] = (),
    *,
    without: Abstention | None = None,
) -> str:
    """``without`` leaves one choice out, to see whether the prompts list it."""
    abstentions = () if method.forced_choice else ABSTENTIONS
    note = question.note if method.definitions == "C1" else ""
    labels = {option.code: option.label for option in question.options}
    letter = letters(question, abstentions) if profile.decoding == "logprobs" else {}
    return prompts.render(
        "question",
        text=question.wording(item.party),
        party=item.party,
        names_party=question.wording("self") != question.wording("other"),
        subject=question.subject,
        choices=[
            {
                "code": name,
                "label": "" if labels.get(name, name) == name else labels[name],
                "letter": letter.get(name, ""),
                "abstains": name not in labels,
            }
            for name in choices(question, abstentions)
            if name != without
        ],
        note=without_abstentions(note, [question]) if method.forced_choice else note,
        history=[_past(*turn, method.history == "A2") for turn in earlier if method.history != "A0"],
    )


def _past(question: Question, answer: Answer, with_reason: bool) -> dict[str, str | None]:
    text = question.wording(answer.party)
    return {
        "text": f"{text} ({answer.party})" if answer.party and text == question.text else text,
        "value": answer.value,
        "reason": " ".join(answer.reason.split())[:LONGEST_PAST_REASON]
        if with_reason and answer.value
        else "",
    }


def _bytes(spec: MediaSpec) -> int:
    """Held as base64."""
    pixels = len(spec.times) * spec.width * spec.height
    return round((pixels * _JPEG_BYTES_PER_PIXEL if spec.file_fps is None else spec.clip.size) * 4 / 3)
