"""lmms-eval's OpenAI back end at its best.

Left to itself it decodes the video again for every question, and its prefix-aware queue sorts by question,
which evicts every clip between turns. Here the task decodes each clip once and hands vLLM a frame list, the
queue stays in clip order, and the index of its built-in tasks is not read.
"""

import json
import sys
from functools import lru_cache
from pathlib import Path

from job import JOB, jpegs

TASK = """\
task: clips
dataset_path: json
dataset_kwargs: {data_files: {test: rows.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: text
doc_to_target: answer
doc_to_messages: !function hooks.messages
generation_kwargs: {max_new_tokens: %d, temperature: 0}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""


@lru_cache(maxsize=2)
def frame_list(clip):
    return "data:video/jpeg;base64," + ",".join(jpegs(clip))


def messages(row, *_, **__):
    question = [{"type": "video", "url": frame_list(row["clip"])}, {"type": "text", "text": row["text"]}]
    system = [{"type": "text", "text": JOB["system"]}]
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def main():
    from lmms_eval.evaluator import simple_evaluate
    from lmms_eval.tasks import TaskManager

    rows = ({"clip": clip, "text": text, "answer": "stops"} for clip in JOB["clips"] for text in JOB["texts"])
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (task := Path("task")).mkdir()
    (task / "clips.yaml").write_text(TASK % JOB["max_tokens"])
    (task / "hooks.py").write_text("from with_lmms_eval import messages\n")
    settings = {
        "model": "tiny",
        "base_url": JOB["base_url"],
        "api_key": "none",
        "timeout": 600,
        "num_concurrent": JOB["concurrency"],
        "prefix_aware_queue": False,
        "pass_video_url": True,
        "max_frames_num": len(JOB["times"]),
    }
    results = simple_evaluate(
        model="openai",
        model_args=",".join(f"{name}={value}" for name, value in settings.items()),
        tasks=["clips"],
        task_manager=TaskManager(include_path=str(task), include_defaults=False, model_name="openai"),
        bootstrap_iters=0,
    )
    replies = json.dumps([sample["resps"] for sample in results["samples"]["clips"]], default=str)
    Path("replies.json").write_text(replies)
    sys.exit("Some requests failed." if "LMMS_EVAL_REQUEST_FAILED" in replies else None)


if __name__ == "__main__":
    main()
