"""Sentences that only some runs need. In a template they would change the condition of every run."""

_BESIDE = {
    "en": "The frames before {start} s were kept from earlier parts. Only those that you name stay kept.",
    "ko": "{start}초 이전의 프레임은 앞부분에서 남긴 것입니다. 이번에 고르는 프레임만 계속 남습니다.",
}


def beside_note(language: str, start: str) -> str:
    """Tells a writer of the kept frames that stand before its chunk's."""
    return _BESIDE.get(language, _BESIDE["en"]).format(start=start)
