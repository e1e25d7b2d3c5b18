"""Decodes a run's first clips into the frame cache while its server boots, which on a pod takes minutes."""

from contextlib import suppress
from functools import partial

import anyio

from ...actors.tasks import open_nursery
from ...contracts.errors import CliphiveError
from ...serve.blocking import in_thread
from ..intake import new_decoder
from .runs import Run


async def prefetch(run: Run, until_ready: anyio.CancelScope) -> None:
    """Works until the scope is cancelled. The run meets any trouble again, and reports it then."""
    plan, experiment = run.plan, run.experiment
    # Until the model and the jolt are known, the frames are not. A clip that kills its decoder must kill
    # only a shard.
    if plan.model is None or plan.uses_jolt or experiment.send_file or experiment.shards > 1:
        return
    clips = iter(run.todo)
    room = experiment.cache_mb * 2**20 // 2  # or the last clips would push the first ones out

    async def work() -> None:
        nonlocal room
        while room > 0 and (clip := next(clips, None)):
            with suppress(CliphiveError):
                for spec in plan.views(clip):
                    media = await decoder.run(clip.path, partial(decoder.decode, spec))
                    room -= sum(map(len, media.jpegs))

    with until_ready:
        decoder = await in_thread(partial(new_decoder, experiment, prefetching=True))
        async with open_nursery() as nursery:
            for _ in range(int(decoder.threads.total_tokens) - 1):  # one core is left for the boot
                nursery.start_soon(work)
