"""Wording that only some runs need. In a template it would change the condition of every run."""

import re
from collections.abc import Sequence

from ...contracts.questions import Question

_FORCED = {
    "Abstaining is as good an answer as any value: abstain rather than guess.": (
        "Always choose one of the options: the likeliest, if you are unsure."
    ),
    'To abstain, put the abstention in "status" and null in "value".\n': "",
    " If you cannot see it, status is unknown.": "",
    "유보는 어떤 값과도 똑같이 정당한 답입니다. 추측하지 말고 유보하십시오.": (
        "항상 선택지 중 하나를 고르십시오. 확실하지 않으면 가장 가능성이 높은 것을 고르십시오."
    ),
    '유보할 때는 "status"에 유보 코드를, "value"에 null을 쓰십시오.\n': "",
    " 안 보이면 status는 unknown.": "",
}
"""Each built-in sentence that offers an abstention, and what stands for it under ``--forced-choice``."""
_ABSTENTION = re.compile(
    r"(?<![a-z_])(?:unknown|occluded|off_screen|not[_ ]applicable|abst(?:ain|ention)[a-z]*)(?![a-z_])"
    "|유보|기권",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+")
_BESIDE = {
    "en": "The frames before {start} s were kept from earlier parts. Only those that you name stay kept.",
    "ko": "{start}초 이전의 프레임은 앞부분에서 남긴 것입니다. 이번에 고르는 프레임만 계속 남습니다.",
}


def forced(template: str) -> str:
    """A template's source, without the built-in sentences that offer an abstention."""
    for sentence, stand_in in _FORCED.items():
        template = template.replace(sentence, stand_in)
    return template


def abstention_in(text: str, questions: Sequence[Question] = ()) -> str | None:
    """The first word that names one. An option of these questions is none, whatever its code."""
    words: list[str] = _ABSTENTION.findall(text)
    codes = {option.code.lower() for each in (questions if words else ()) for option in each.options}
    return next((word for word in words if word.lower().replace(" ", "_") not in codes), None)


def without_abstentions(text: str, questions: Sequence[Question]) -> str:
    """An observation rule or a question's note, less each sentence that names an abstention."""
    if not abstention_in(text, questions):
        return text
    return " ".join(each for each in _SENTENCE_END.split(text) if not abstention_in(each, questions))


def beside_note(language: str, start: str) -> str:
    """Tells a writer of the kept frames that stand before its chunk's."""
    return _BESIDE.get(language, _BESIDE["en"]).format(start=start)
