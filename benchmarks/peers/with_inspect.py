"""Inspect AI at its best: a sample for each clip, decoded once, its questions at once, logging reduced.

A study is a task for each variant, in one process.
Its OpenAI-style providers refuse video, so the frames go as images.
"""

import sys

import anyio
from job import JOB, jpegs

# isort: split
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, ContentImage, ContentText, get_model
from inspect_ai.solver import solver


@solver
def ask_all(system, texts):
    async def solve(state, generate):
        frames = await anyio.to_thread.run_sync(jpegs, state.input_text)
        images = [ContentImage(image=f"data:image/jpeg;base64,{frame}") for frame in frames]

        async def ask(text):
            question = ChatMessageUser(content=[*images, ContentText(text=text)])
            reply = await get_model().generate([ChatMessageSystem(content=system), question])
            state.store.set(text, reply.completion)

        async with anyio.create_task_group() as questions:
            for text in texts:
                questions.start_soon(ask, text)
        return state

    return solve


logs = eval(
    [
        Task(
            name=f"variant{number}",
            dataset=[Sample(input=clip) for clip in JOB["clips"]],
            solver=ask_all(**variant),
        )
        for number, variant in enumerate(JOB["variants"])
    ],
    model="openai-api/bench/tiny",
    model_base_url=JOB["base_url"],
    model_args={"api_key": "none"},
    max_samples=JOB["clips_at_once"],
    max_connections=JOB["concurrency"],
    max_tokens=JOB["max_tokens"],
    temperature=0,
    cache=JOB.get("cache", False),
    display="none",
    ctl_server=False,
    log_dir="logs",
    log_images=False,
    log_realtime=False,
    log_model_api=False,
)
sys.exit(next((str(log.error) for log in logs if log.status != "success"), None))
