"""The strategy for long videos. It uses only what a user's own strategy may."""

from .clip import Clip
from .memory import walks_chunks

_BYTES_PER_WORD = 7


@walks_chunks
async def chunked(clip: Clip) -> None:
    """A writer keeps what matters of each chunk, and readers answer from that."""
    settings, chunks = clip.settings, clip.chunks()
    frames = 0 if settings.keep == "notes" else settings.keep_frames
    share = clip.room_for_notes(frames=frames) // len(chunks) // _BYTES_PER_WORD
    words = 0 if settings.keep == "frames" else min(150, max(10, share))
    times: list[float] = []
    notes: list[str] = []
    for chunk in chunks:
        kept = await clip.write(chunk, frames=-(-frames // len(chunks)), words=words)
        times += kept.times
        notes += [f"{chunk.label} {kept.notes}"] if kept.notes else []
    times = clip.fit_frames(times)
    await clip.interview(notes=clip.fit_notes(notes, frames=len(times)), times=times)
