"""Think once, answer in one token. One long reply costs a GPU as much as some 120 one-token questions.

cliphive run probe12 --strategy examples/think_once.py:think_once --decoding logprobs
"""

from cliphive.runner import Clip

PROMPT = (
    "Closed questions about this video will follow. First think it through, step by step: the place and "
    "the conditions, who and what appears, how each moves, and what happens when."
)


async def think_once(clip: Clip, tokens: int = 600) -> None:
    """The thought follows the video in the prefix that all questions share, so it is computed once."""
    thought = await clip.say(PROMPT, clip.video(), max_tokens=tokens)
    await clip.interview(notes=f"{thought.thinking}\n{thought.body}".strip())
