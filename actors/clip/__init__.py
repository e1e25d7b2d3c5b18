"""The method: what one clip is asked, and what is made of the replies.

``load_plan`` checks a run's settings once, and ``run_clip`` takes one clip through its strategy.
Both reach the model and the journal only through ``contracts.calls.Calls``.
"""

from .actor import run_clip
from .chunked import writer_faults
from .clip import SCENE_REFUSED, Clip, Strategy
from .loading import load_plan
from .plan import Plan
from .reading import mentioned, read_answer, read_reply, says_unsure
from .replies import repetition, was_cut
from .validation import never_moves

__all__ = [
    "SCENE_REFUSED",
    "Clip",
    "Plan",
    "Strategy",
    "load_plan",
    "mentioned",
    "never_moves",
    "read_answer",
    "read_reply",
    "repetition",
    "run_clip",
    "says_unsure",
    "was_cut",
    "writer_faults",
]
