"""A small rulebook, and a model whose one doubtful answer leaves it with no candidate."""

import re

BRAKED = "Did it brake?"
RULEBOOK = f"""
[[questions]]
question_id = "place"
text = "Where is the other car?"
values = ["beside", "behind", "ahead"]

[[questions]]
question_id = "braked"
text = "{BRAKED}"
precondition = "place=behind"
values = ["gently", "hard"]

[[questions]]
question_id = "signal"
text = "Did it signal?"
precondition = "place=ahead"
values = ["blinking", "dark"]

[[charts]]
chart = "chart-1"
ratio = [50, 50]
when = ["place=behind", "braked=gently"]

[[charts]]
chart = "chart-2"
ratio = [50, 50]
when = ["place=behind", "braked=hard"]

[[charts]]
chart = "chart-3"
ratio = [50, 50]
when = ["place=ahead", "signal=dark"]
"""
_SEEN = {
    "beside": 0.5,
    "behind": 0.45,
    "ahead": 0.05,
    "gently": 0.9,
    "hard": 0.1,
    "blinking": 0.8,
    "dark": 0.2,
}


def sees(request):
    options = re.findall(r"^([A-Z])\. (\w+)", request.question, re.MULTILINE)
    return {letter: _SEEN[code] for letter, code in options if code in _SEEN} or {"A": 1.0}
