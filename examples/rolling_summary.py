"""A memory for long videos: one summary, rewritten after each chunk, from which all questions are answered.

cliphive run --clips DIR --questions FILE --strategy examples/rolling_summary.py:rolling_summary
"""

from cliphive.runner import Clip, walks_chunks

PROMPT = """These frames are the part {part} of a longer video. Your summary of all before it:
{summary}
Rewrite the summary so that it covers this part too, in at most {words} words. Say who and what appears, \
what happens, and when. Reply with the summary alone."""


@walks_chunks
async def rolling_summary(clip: Clip, cap: int = 2000) -> None:
    """``cap`` is the most bytes that the summary may have."""
    summary, words = "", clip.room_for_notes(cap) // 7
    for chunk in clip.chunks():
        reply = await clip.say(
            PROMPT.format(part=chunk.label, summary=summary or "None.", words=words), chunk.video
        )
        summary = clip.fit_notes(reply.body or summary, cap)
        await clip.log_kept(chunk, notes=summary)
    await clip.interview(notes=summary)
