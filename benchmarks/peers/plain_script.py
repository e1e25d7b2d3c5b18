"""The usual script: four workers, each asking one clip's questions in turn, with the whole MP4 in each."""

import base64
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from job import JOB
from openai import OpenAI

client = OpenAI(base_url=JOB["base_url"], api_key="none")
(PROMPT,) = JOB["variants"]


def ask_all(clip):
    url = "data:video/mp4;base64," + base64.b64encode(Path(clip).read_bytes()).decode()
    for text in PROMPT["texts"]:
        parts = [{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": text}]
        client.chat.completions.create(
            model="tiny",
            messages=[{"role": "system", "content": PROMPT["system"]}, {"role": "user", "content": parts}],
            max_tokens=JOB["max_tokens"],
            temperature=0,
            extra_body={"media_io_kwargs": {"video": {"fps": 4}}},
        )


with ThreadPoolExecutor(4) as workers:
    list(workers.map(ask_all, JOB["clips"]))
