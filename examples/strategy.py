"""Your own strategy: cliphive run probe12 --strategy examples/strategy.py:second_look"""

from cliphive.runner import Answer, Clip, Item


async def second_look(clip: Clip) -> None:
    """Where the model could not tell, ask once more on the seconds around the contact."""
    table = await clip.scene()
    contact = clip.duration / 2 if table is None or table.contact_t is None else table.contact_t

    async def ask(item: Item) -> Answer:
        answer = await clip.ask(item, table=table)
        if answer.status != "unknown":
            return answer
        return await clip.ask(item, table=table, times=clip.video(contact - 1, contact + 1).times)

    await clip.interview(table=table, ask=ask, validate=True)
