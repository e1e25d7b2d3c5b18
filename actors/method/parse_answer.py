"""What a reply answers. A reply that does not plainly give one option gives none."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from string import ascii_uppercase

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Abstention, Parse, Reading, Span
from ...contracts.base import Value
from ...contracts.model import Reply, letter_in
from ...contracts.questions import Option, Question
from ...serve.names import index_cache
from .parse_text import Body, Fields, as_fields, as_number, body_of, objects, string_or_empty

_VALUE_KEYS = ("value", "answer")
_SEPARATORS = re.compile(r"[\s_-]+")
_WORD = re.compile(r"[^\W_]+")
_WRAPPING = " \t\r\n\"'`*()[]."
_FIELD = re.compile(
    r"""(?:^|[{,]|(?<=["}] ))[ \t]{0,16}["']?(status|value|answer|reason)["']?[ \t]{0,4}:\s{0,16}"""
    r"""(?:"([^"\n]{0,400})"|'([^'\n]{0,400})'|([\w.-]{1,80})(?=[ \t\r]{0,4}[,}\n]))""",
    re.IGNORECASE | re.MULTILINE,
)
_ANNOUNCED = re.compile(
    r"(?:\b(?:answer|(?:best|correct) (?:option|choice))(?: is\s?:?|\s?:)|답\s?:|^(?=option ))"
    r"[\s*]{0,8}(?:option )?",
    re.IGNORECASE,
)
_BOXED = re.compile(r"\$?\\boxed\{(?:\\text\{)?([^{}]{1,80})\}{1,2}\$?")
_CANNOT_TELL = re.compile(
    r"\b(?:can ?not|(?:can|could|do)(?:n?['’]t| not)|(?:unable|not able|impossible|not possible|no way) to)"
    r"(?: \w+){0,2}? (?:tell|say|know|determin|judge|confirm|verif|decide|identif|answer|be sure|be certain)"
    r"|\bno idea|\b(?:not enough|insufficient) (?:\w+ )?(?:information|evidence|detail)"
    r"|(?:알|판단할|확인할|단정할|판별할) ?수[가는]? ?없|(?:판단|확인)이? ?불가|모르겠|모릅니다",
    re.IGNORECASE,
)
# Unlike those, a doubt may be overcome by reasoning, so it counts only after the choice.
_DOUBT = re.compile(
    r"\b(?:(?:hard|difficult|too \w+) to (?:tell|say|see|know|determine|judge)|un(?:sure|clear|certain)"
    r"|not (?:\w+ )?(?:sure|clear|certain)|inconclusive)\b"
    r"|(?:판단|확인)(?:하기|이)가? ?어렵|불분명|불확실|확실하지 ?않",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"[ \"'`*(\[]{0,4}([^.,:;!?)\]\n]{1,80})(?:[.,:;!)\]\n]|\Z)")
_ARTICLE = re.compile(r"(?<!\w)(?:A|I|a)(?= (?!or\b|and\b|is\b)[a-z])")
_CHOICE_LETTERS = frozenset(ascii_uppercase) - {"I"}
"""Those that mean a choice even where none has them. "I" begins a sentence."""

_UNPARSEABLE = Reading(status="format_error", parse="unparseable")
_OUT_OF_VOCABULARY = Reading(status="format_error", parse="out_of_vocabulary")
_TRUNCATED = Reading(status="truncated", parse="truncated")


class _Options:
    """A question's options, indexed so that reading a reply does not go through them all."""

    def __init__(self, options: tuple[Option, ...]) -> None:
        self.labels = {option.code: option.label for option in reversed(options)}
        self.codes = tuple(option.code for option in options)
        self.by_code: dict[str, list[str]] = {}
        self.by_label: dict[str, list[str]] = {}
        for option in options:
            self.by_code.setdefault(_fold(option.code), []).append(option.code)
            for form in set(_labelled(option)):
                self.by_label.setdefault(form, []).append(option.code)


_indexed = index_cache(_Options)


class Offer(Value, frozen=True):
    """What a question's prompt offered besides its options, and what it takes to choose."""

    abstentions: tuple[Abstention, ...] = ABSTENTIONS
    """Those in its list of choices, which alone have letters."""
    forced: bool = False
    """No abstention counts, however it is given."""
    min_mass: float = 0.0


_USUAL = Offer()


def read_answer(
    reply: Reply, question: Question, *, lettered: bool, offer: Offer = _USUAL
) -> tuple[Reading, dict[str, float] | None]:
    """Read a reply to a prompt that asked for JSON or, if ``lettered``, for one letter and its odds."""
    if not lettered or reply.withheld:
        reading = read_reply(reply, question)
        if offer.forced and reading.status in ABSTENTIONS:
            reading = replace(_OUT_OF_VOCABULARY, reason=reading.reason)
        return reading, None
    lettering = letters(question, () if offer.forced else ABSTENTIONS)
    names = {lettering[name]: name for name in choices(question, offer.abstentions)}
    if not reply.logprobs:
        # The server ignores the request for probabilities; the letter itself is still an answer.
        letter = body_of(reply).text.strip(_WRAPPING)
        unread = _OUT_OF_VOCABULARY if letter in _CHOICE_LETTERS else _UNPARSEABLE
        return (_choice(names[letter], question, "loose") if letter in names else unread), None
    tokens: defaultdict[str, float] = defaultdict(float)
    for token, logprob in reply.logprobs:
        tokens[letter_in(token)] += 0 if math.isnan(logprob) else math.exp(min(logprob, 0.0))
    mass = {name: tokens[letter] for letter, name in names.items()}
    if any(tokens[letter] > max(mass.values()) for letter in _CHOICE_LETTERS - names.keys()):
        return _OUT_OF_VOCABULARY, None
    total = sum(mass.values())
    if total == 0 or total < offer.min_mass:
        return _UNPARSEABLE, None
    shares = {name: share / total for name, share in mass.items()}
    return likeliest(mass, question, forced=offer.forced), shares


def likeliest(shares: dict[str, float], question: Question, *, forced: bool) -> Reading:
    """A tie is ``unknown`` or, if a choice is ``forced``, goes to the first."""
    top = max(shares.values())
    best = [name for name, share in shares.items() if math.isclose(share, top)]
    return _choice(best[0], question, "clean") if forced or len(best) == 1 else _abstain("unknown", "clean")


def choices(question: Question, abstentions: Sequence[Abstention]) -> list[str]:
    """The codes, then the abstentions."""
    return list(dict.fromkeys([*(option.code for option in question.options), *abstentions]))


def letters(question: Question, abstentions: Sequence[Abstention]) -> dict[str, str]:
    """A letter for each choice. A code that is itself a capital letter keeps it."""
    names = choices(question, abstentions)
    free = (letter for letter in ascii_uppercase if letter not in names)
    return {name: name if len(name) == 1 and name in ascii_uppercase else next(free) for name in names}


def read_reply(reply: Reply, question: Question) -> Reading:
    """Tell clean, loose, out-of-vocabulary, truncated and unparseable replies apart. Never raises."""
    if reply.withheld:
        return Reading(status="provider_fail", parse="withheld", reason=reply.withheld)
    body = body_of(reply)
    as_asked = bool(reply.text.strip())
    found = [
        _from_fields(fields, question, "clean" if whole and as_asked and fields is outer else "loose")
        for outer, whole in objects(body.text)
        if (fields := _answer_fields(outer))
    ] or _salvaged(body, question)
    prose = _BOXED.sub(r"answer: \1", body.text) if len(set(_BOXED.findall(body.text))) == 1 else body.text
    stands = body.boxes and not (body.cut or says_unsure(body.text))
    boxed = (_named(box, question) for box in (body.boxes if stands else ()))
    found[:0] = [_choice(name, question, "loose") for name in boxed if name]
    if body.unsure and prose == body.text and not _named(prose, question):
        prose = ""
    if not found and not body.cut and "{" not in prose:
        found = _from_prose(prose, question)
    if not found:
        return _TRUNCATED if body.cut else _UNPARSEABLE
    if len({(reading.status, reading.value) for reading in found}) > 1:
        return _TRUNCATED if body.cut else _UNPARSEABLE
    return found[-1]


def _answer_fields(outer: Fields) -> Fields:
    """The object that holds the answer, which a model may wrap in another. An echoed format is none."""
    for fields in (outer, *map(as_fields, outer.values())):
        given = [fields[key] for key in ("status", *_VALUE_KEYS) if key in fields]
        if given and not any(isinstance(value, dict) or _is_placeholder(value) for value in given):
            return fields
    return {}


def _is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def _salvaged(body: Body, question: Question) -> list[Reading]:
    """Status and value from an object that is broken or cut elsewhere."""
    fields: Fields = {}
    for match in _FIELD.finditer(body.text if body.cut else body.text + "\n"):
        key, bare = match[1].lower(), match[4]
        value = None if bare in ("null", "None") else match[2] or match[3] or bare or ""
        if not _is_placeholder(value) and fields.setdefault(key, value) != value and key != "reason":
            return [_UNPARSEABLE]
    complete = "status" in fields and "value" in fields
    if (body.unsure and "{" not in body.text) or (
        not complete and (body.cut or "{" not in body.text or not _answer_fields(fields))
    ):
        return []
    return [_from_fields(fields, question, "loose")]


def _from_fields(fields: Fields, question: Question, parse: Parse) -> Reading:
    status = fields.get("status")
    value = next((fields[key] for key in _VALUE_KEYS if key in fields), None)
    name = _match(value, question)
    stated = _fold(string_or_empty(status))
    if stated in ABSTENTIONS and stated not in _indexed(question.options).labels:
        # The model said that it could not tell, so a value beside that is no observation.
        reading = _abstain(stated, parse if status == stated and value is None else "loose")
    elif status is not None and stated != "observed":
        named = _match(status, question)
        agrees = named is not None and (value is None or name == named)
        reading = _choice(named, question, "loose") if named and agrees else _OUT_OF_VOCABULARY
    elif name is None:
        reading = _UNPARSEABLE if value is None else _OUT_OF_VOCABULARY
    else:
        reading = _choice(name, question, "loose")
        if status == reading.status and fields.get("value") == name:
            reading = replace(reading, parse=parse)
    return replace(
        reading, evidence=_span(fields.get("evidence")), reason=string_or_empty(fields.get("reason"))
    )


def _from_prose(text: str, question: Question) -> list[Reading]:
    """A choice counts when it is a clause of its own, first or after "the answer is", and still stands."""
    if name := _named(text, question):
        return [_choice(name, question, "loose")]
    starts = [match.end() for match in islice(_ANNOUNCED.finditer(text), 16)] or [0]
    clauses = [_CLAUSE.match(text, start) for start in starts]
    names = [_match(clause[1].strip(_WRAPPING), question) if clause else None for clause in clauses]
    name, clause = names[-1], clauses[-1]
    if name is None or clause is None or set(names) - {name, None}:
        return []
    reading = replace(_choice(name, question, "loose"), reason=string_or_empty(text))
    # The option's own label may hold another code, or be "cannot tell".
    options = _indexed(question.options)
    label = options.labels.get(name, "").rstrip(".")
    before, after = (
        re.sub(rf"(?<!\w){re.escape(label)}(?!\w)", "|", part, count=1, flags=re.I) if label else part
        for part in (text[: starts[-1]], text[starts[-1] :])
    )
    rivals = mentioned(after, options.codes)
    rivals.add(_match(text[clause.end() :].strip(_WRAPPING), question) or name)
    unsure = _CANNOT_TELL.search(before) or says_unsure(after)
    return [] if rivals != {name} or (unsure and reading.value is not None) else [reading]


def says_unsure(text: str) -> bool:
    return bool(_CANNOT_TELL.search(text) or _DOUBT.search(text))


def mentioned(text: str, names: tuple[str, ...]) -> set[str]:
    """The names that stand in the text as whole words, and not merely inside a longer one."""
    text = _ARTICLE.sub("", text)
    found: set[str] = set()
    present, by_word = _words(text), _by_rarest_word(names)
    places = (place for word in ("", *present) for place, own in by_word.get(word, ()) if own <= present)
    for name in sorted((names[place] for place in sorted(places)), key=len, reverse=True):
        words = "[ _-]".join(map(re.escape, _SEPARATORS.split(name)))
        text, count = re.subn(rf"(?<![\w']){words}(?![\w'])", "|", text, flags=re.I if len(name) > 1 else 0)
        if count:
            found.add(name)
    return found


def _words(text: str) -> set[str]:
    return set(map(str.casefold, _WORD.findall(text)))


@index_cache
def _by_rarest_word(names: tuple[str, ...]) -> dict[str, list[tuple[int, set[str]]]]:
    """Each name's place and words."""
    words = list(map(_words, names))
    counts = Counter(word for own in words for word in own)
    index: dict[str, list[tuple[int, set[str]]]] = {}
    for place, own in enumerate(words):
        index.setdefault(min(own, key=counts.__getitem__, default=""), []).append((place, own))
    return index


def _fold(text: str) -> str:
    return _SEPARATORS.sub("_", text.strip().casefold())


def _match(value: object, question: Question) -> str | None:
    """The one choice that ``value`` spells, letter case and spacing aside.

    A question's own codes come first, then its labels, and only then the abstentions.
    """
    text = json.dumps(value) if isinstance(value, int | float) else value
    if not isinstance(text, str) or not text.strip():
        return None
    options = _indexed(question.options)
    if text in options.labels:
        return text
    folded = _fold(text)
    matches = (
        options.by_code.get(folded)
        or options.by_label.get(folded.rstrip("."))
        or [name for name in ABSTENTIONS if name == folded]
    )
    return matches[0] if len(matches) == 1 else None


def _named(text: str, question: Question) -> str | None:
    return _match(text, question) or _match(text.strip(_WRAPPING), question)


def _labelled(option: Option) -> list[str]:
    """The label, alone or after its code."""
    forms = ("{1}", "{0}: {1}", "{0}. {1}", "{0}) {1}", "({0}) {1}", "{0} {1}") if option.label else ()
    return [_fold(form.format(option.code, option.label)).rstrip(".") for form in forms]


def _choice(name: str, question: Question, parse: Parse) -> Reading:
    if name in ABSTENTIONS and name not in _indexed(question.options).labels:
        return _abstain(name, parse)
    return Reading(status="observed", parse=parse, value=name)


def _abstain(kind: Abstention, parse: Parse) -> Reading:
    return Reading(status=kind, parse=parse)


def _span(evidence: object) -> Span | None:
    start, end = (as_number(as_fields(evidence).get(key)) for key in ("start", "end"))
    return None if start is None or end is None or start > end else Span(start=start, end=end)
