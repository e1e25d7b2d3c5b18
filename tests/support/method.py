"""An in-memory ``Calls`` and small builders, for tests of the method on the virtual clock."""

import json
from pathlib import Path

import anyio
from msgspec.structs import replace

from cliphive.actors.clip_actor import run_clip
from cliphive.actors.method.plan import View
from cliphive.actors.method.planning import build_plan
from cliphive.actors.method.prompts import read_templates
from cliphive.actors.method.rules import load_rules
from cliphive.actors.method.strategies import load_strategy, strategy_of
from cliphive.contracts.base import digest
from cliphive.contracts.engine import Verdict
from cliphive.contracts.media import ClipInfo
from cliphive.contracts.method import Method
from cliphive.contracts.model import Reply
from cliphive.contracts.profile import Profile
from cliphive.contracts.questions import Item, Ledger, Option, Question
from cliphive.contracts.records import CallRecord

CLIP = ClipInfo(
    id="006",
    path="006.mp4",
    sha256="ab",
    size=10**6,
    start=0,
    duration=10,
    frames=150,
    width=1920,
    height=1080,
)
TABLE = {
    "entities": [
        {"id": "vehicle_B", "descriptor": "white van"},
        {"id": "vehicle_C", "descriptor": "red bus"},
    ],
    "counterpart": "vehicle_B",
    "contact_t": 6.0,
    "heading_rel": "parallel",
}


def question(id, *codes, **fields):
    options = tuple(Option(code=code) for code in codes or ("rain", "snow"))
    return Question(id=id, options=options, **{"text": f"What about {id}?", **fields})


def ledger_of(*ids, **fields):
    return Ledger(
        questions=tuple(question(each) if isinstance(each, str) else each for each in ids), **fields
    )


def observed(value, **fields):
    return json.dumps({"status": "observed", "value": value, **fields})


def plan_for(ledger=None, engine=None, *, scenes=None, function=None, **settings):
    """Settings go to the method or the profile, whichever has them."""
    method = {name: settings.pop(name) for name in Method.__struct_fields__ if name in settings}
    method, profile = Method(**method), Profile(**settings)
    return build_plan(
        method,
        profile,
        ledger=ledger or ledger_of("q1", "q2", "q3"),
        engine=engine,
        strategy=strategy_of(function) if function else load_strategy(method.strategy, Path.read_text, {}),
        templates=read_templates(profile.prompts, method.language, Path.read_text),
        rules=load_rules(method.rules, Path.read_text),
        scenes=scenes,
        sample_questions=True,
    )


def preview(plan, clip, item, table=None):
    """An item's request and frames."""
    asked = plan.questions(clip.id)[item.question]
    media, context = plan.shown(clip, asked, View(table=table))
    return plan.question_request(clip, asked, item, context), media


def usual(request, sample):
    return json.dumps(TABLE) if request.purpose == "scene" else observed("rain")


class MemoryCalls:
    """``respond(request, sample)`` gives a reply, its text, or an error to raise."""

    def __init__(self, respond=usual, *, delay=lambda request: 1.0, room=32, journal=None):
        self.respond, self.delay, self.room = respond, delay, room
        self.journal = {} if journal is None else journal
        self.sent, self.records, self.held = [], [], set()
        self.in_flight = self.most_held = 0

    async def sample(self, request, media, samples=range(1)):
        keys = {i: digest(replace(request, ahead=False), media and media.key, i) for i in samples}
        if missing := [index for index, key in keys.items() if key not in self.journal]:
            self.sent.append((request, media, missing))
            self.held |= {media.key} if media else set()
            self.most_held = max(self.most_held, len(self.held))
            self.in_flight += len(missing)
            try:
                await anyio.sleep(self.delay(request))
            finally:
                self.in_flight -= len(missing)
        for index in missing:
            reply = self.respond(request, index)
            if isinstance(reply, Exception):
                raise reply
            self.journal[keys[index]] = CallRecord(
                clip=CLIP.id,
                key=keys[index],
                purpose=request.purpose,
                seed=request.seed + index,
                temperature=request.temperature,
                max_tokens=request.max_tokens,
                constrained=request.schema is not None,
                sent=(),
                reply=Reply(text=reply) if isinstance(reply, str) else reply,
            )
        return [self.journal[key] for key in keys.values()]

    def spare(self):
        return max(0, self.room - self.in_flight)

    def release(self, media):
        self.held.discard(media.key)

    async def record(self, record):
        self.records.append(record)
        await anyio.lowlevel.checkpoint()

    def requests(self, purpose=None):
        return [request for request, _, _ in self.sent if purpose in (None, request.purpose)]

    def asked(self):
        return [request.item.question for request in self.requests("predicate")]

    def recorded(self, kind):
        return [record for record in self.records if isinstance(record, kind)]


class ListEngine:
    """Asks a list of questions in order, and hints at ``likely`` (by default, the rest of the list)."""

    def __init__(self, *ids, likely=None):
        self.ids, self.likely, self.submitted = ids, likely, ()

    async def evaluate(self, answers):
        self.submitted = answers
        rest = self.ids[len(answers) :]
        if not rest:
            return Verdict(state="confirmed", chart="차43-3", candidates=("차43-3",))
        likely = tuple(Item(question=id) for id in (rest[1:] if self.likely is None else self.likely))
        return Verdict(
            state="open", candidates=("차41-1", "차43-3"), next=Item(question=rest[0]), likely=likely
        )


async def run(plan, respond=usual, clip=CLIP, **options):
    calls = MemoryCalls(respond, **options)
    return await run_clip(plan, clip, calls), calls
