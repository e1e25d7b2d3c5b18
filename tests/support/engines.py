"""Engines for tests: the sample one served, and one whose routes and names are all different.

::

    with served() as url: ...                    # the reference server; needs no mapping
    with ForeignEngine().serving() as url: ...   # needs FOREIGN_MAPPING, the text of an experiment file
"""

import json
import tomllib
from contextlib import contextmanager
from functools import cache

import httpx
import msgspec

from cliphive.contracts.engine import EngineMapping, Submission
from cliphive.contracts.questions import Item
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine
from cliphive.runner.testing import default_reply
from cliphive.serve.engine import EmbeddedEngine, Rulebook
from cliphive.serve.engine.server import engine_server
from cliphive.serve.listening import json_response, listen

from .threads import in_thread

FOREIGN_MAPPING = """
[engine_mapping]
questions = "GET /v2/catalogue?lang=en"
meta = "GET /v2/about"
evaluate = "POST /v2/case/step"
eager = ["q_travel_direction_relation", "q_counterpart_type", "q_maneuver"]

[engine_mapping.ledger]
questions = "payload.predicates"
version = "build.seal"
rules = "guidance"
rule_text = "body"
text = "wording.plain"
text_self = "wording.ego"
text_other = "wording.peer"
subject = "about"
note = "help"
time_scope = "when"
viewpoint = "seen_by"
group = "section"
options = "choices"

[engine_mapping.request]
answers = "case.facts"
question = "predicate"
party = "who"
value = "reading.code"
status = "reading.kind"
extra = { case = { book = "2023" } }

[engine_mapping.reply]
state = "result.phase"
chart = "result.top"
title = "result.top.name"
ratio = "result.top.share"
candidates = "result.alive"
chart_id = "no"
next = "ask"
question = "predicate"
party = "ask_about"

[engine_mapping.words]
self = "EGO"
other = "PEER"
party = "vehicle"
relation = "pair"
confirmed = "DECIDED"
leading = "FAVOURITE"
open = ["UNDECIDED", "FRESH"]
none = "EMPTY"
out_of_scope = "REJECTED"
observed = "SEEN"
unknown = "CANNOT_TELL"
"""

_WHO = {"self": "EGO", "other": "PEER", None: None}
_PHASES = {
    "confirmed": "DECIDED",
    "leading": "FAVOURITE",
    "open": "UNDECIDED",
    "none": "EMPTY",
    "out_of_scope": "REJECTED",
}


@cache
def sample_engine(language="en"):
    return load_engine(SAMPLE_RULEBOOK, language)


def make_engine(data, language="en"):
    return EmbeddedEngine(msgspec.convert(data, Rulebook), language)


def party(name, values, **fields):
    return {"question_id": name, "subject": "party", "text": "{vehicle}?", "values": values, **fields}


def random_book(rng):
    def clause(names, roles):
        tests = [
            f"{name}({rng.choice(roles)}){rng.choice(['=', '=', '!='])}{rng.choice(['a', 'b', 'a|c'])}"
            for name in rng.choices(names, k=rng.choice([1, 1, 2]))
        ]
        return tests[0] if len(tests) == 1 else f"any_of[{', '.join(tests)}]"

    names = ["p", "q", "r"]
    questions = [party(name, ["a", "b", "c"]) for name in names]
    for index in 1, 2:
        questions[index]["precondition"] = [
            clause(names[:index], ["same", "any"]) for _ in range(rng.randrange(2))
        ]
    charts = [
        {"chart": f"c{i}", "ratio": [30, 70], "when": [clause(names, ["A", "B", "any"]) for _ in range(2)]}
        for i in range(3)
    ]
    return {"questions": questions, "charts": charts}


def foreign_mapping(**changes):
    """``FOREIGN_MAPPING`` as a struct. A change that is a dict is merged into its table."""
    table = tomllib.loads(FOREIGN_MAPPING)["engine_mapping"]
    for name, value in changes.items():
        table[name] = table[name] | value if isinstance(value, dict) else value
    return msgspec.convert(table, EngineMapping)


@cache
def sample_gold():
    """Each sample's gold file by clip id, with ``values`` added: its answers by item."""
    files = [json.loads(path.read_bytes()) for path in sorted(SAMPLE_RULEBOOK.parent.glob("gold/s*.json"))]
    return {
        gold["video_id"]: gold
        | {"values": {Item(question=a["question_id"], party=a["party"]): a["value"] for a in gold["answers"]}}
        for gold in files
    }


def submissions(values):
    return [Submission(question=item.question, party=item.party, value=v) for item, v in values.items()]


def endings(ledger, evaluate, given=None):
    """Every way in which an interview can end: the verdict, and the values that lead to it."""
    verdict = evaluate(submissions(given := given or {}))
    if verdict.next is None:
        yield verdict, given
        return
    (question,) = (each for each in ledger.questions if each.id == verdict.next.question)
    for option in question.options:
        yield from endings(ledger, evaluate, given | {verdict.next: option.code})


async def interview(engine, values):
    """Answer what the engine asks, with ``unknown`` where there is no value. Gives verdict and answers."""
    given = {}
    while (verdict := await engine.evaluate(submissions(given))).next:
        assert verdict.next not in given
        given[verdict.next] = values.get(verdict.next, "unknown")
    return verdict, given


@contextmanager
def _serving(server, url):
    with server, in_thread(server):
        yield url


def served(engine=None):
    return _serving(*engine_server(engine or sample_engine()))


class ForeignEngine:
    """The sample rules behind another API, which states its version on one route only."""

    def __init__(self, engine=None):
        self.engine = engine or sample_engine()
        self.version = "seal-1"

    def serving(self):
        def respond(request):
            return json_response(*self.respond(f"{request.method} {request.path}", request.get_data()))

        return _serving(*listen("127.0.0.1", 0, respond))

    def network(self):
        """The same with no socket."""

        def handle(request):
            status, reply = self.respond(f"{request.method} {request.url.path}", request.content)
            return httpx.Response(status, json=reply)

        return httpx.MockTransport(handle)

    def respond(self, route, body):
        ledger = self.engine.snapshot
        if route == "GET /v2/catalogue":
            return 200, {"payload": {"predicates": {q.id: self._predicate(q) for q in ledger.questions}}}
        if route == "GET /v2/about":
            rules = [{"body": rule} for rule in ledger.observation_rules]
            return 200, {"build": {"seal": self.version}, "guidance": rules}
        if route != "POST /v2/case/step":
            return 404, {"detail": "Not Found"}
        try:
            case = json.loads(body)["case"]
            assert case["book"] == "2023"
            verdict = self.engine.decide([self._submission(fact) for fact in case["facts"]])
        except (KeyError, AssertionError) as error:
            return 422, {"detail": f"bad field {error}"}
        share = verdict.ratio and {"EGO": verdict.ratio[0], "PEER": verdict.ratio[1]}
        return 200, {
            "result": {
                "phase": _PHASES[verdict.state] if case["facts"] else "FRESH",
                "top": verdict.chart and {"no": verdict.chart, "name": verdict.title, "share": share},
                "alive": [{"no": chart} for chart in verdict.candidates],
            },
            "ask": verdict.next and {"predicate": verdict.next.question},
            "ask_about": verdict.next and _WHO[verdict.next.party],
        }

    def _predicate(self, question):
        return {
            "about": {"party": "vehicle", "relation": "pair", "scene": "scene"}[question.subject],
            "wording": {"plain": question.text, "ego": question.text_self, "peer": question.text_other},
            "choices": {option.code: option.label for option in question.options} | {"CANNOT_TELL": "?"},
            "help": question.note,
            "when": question.time_scope,
            "seen_by": _WHO.get(question.viewpoint, question.viewpoint),
            "section": question.group,
        }

    def _submission(self, fact):
        party = {who: party for party, who in _WHO.items()}[fact.get("who")]
        kind, code = fact["reading"]["kind"], fact["reading"]["code"]
        assert kind in ("SEEN", "CANNOT_TELL", "occluded", "off_screen", "not_applicable")
        value = {"SEEN": code, "CANNOT_TELL": "unknown"}.get(kind, kind)
        return Submission(question=fact["predicate"], party=party, value=value)


def gold_reply(clip):
    """A scripted server's ``reply`` that answers every question as one sample's gold does."""
    questions = {question.id: question for question in sample_engine().snapshot.questions}

    def reply(request):
        for item, value in sample_gold()[clip]["values"].items():
            if questions[item.question].wording(item.party) in request.question:
                return json.dumps({"status": "observed", "value": value})
        return default_reply(request)

    return reply
