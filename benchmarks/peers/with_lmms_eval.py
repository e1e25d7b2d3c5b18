"""lmms-eval's OpenAI back end at its best.

Left to itself it decodes the video again for every question, and its prefix-aware queue sorts by question,
which evicts every clip between turns. Here the task decodes each clip once and hands vLLM a frame list, the
queue stays in clip order, and the index of its built-in tasks is not read.
A study is a task for each variant, in one process.
"""

import json
import sys
from pathlib import Path

from job import JOB, jpegs

TASK = """\
task: %(name)s
dataset_path: json
dataset_kwargs: {data_files: {test: %(name)s.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: text
doc_to_target: answer
doc_to_messages: !function hooks.messages
generation_kwargs: {max_new_tokens: %(max_tokens)d, temperature: 0}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""


def messages(row, *_, **__):
    frame_list = "data:video/jpeg;base64," + ",".join(jpegs(row["clip"]))
    question = [{"type": "video", "url": frame_list}, {"type": "text", "text": row["text"]}]
    system = [{"type": "text", "text": row["system"]}]
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def main():
    from lmms_eval.evaluator import simple_evaluate
    from lmms_eval.tasks import TaskManager

    (task := Path("task")).mkdir()
    variants = {f"variant{number}": variant for number, variant in enumerate(JOB["variants"])}
    for name, variant in variants.items():
        rows = (
            {"clip": clip, "system": variant["system"], "text": text, "answer": "stops"}
            for clip in JOB["clips"]
            for text in variant["texts"]
        )
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (task / f"{name}.yaml").write_text(TASK % {"name": name, "max_tokens": JOB["max_tokens"]})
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
        tasks=list(variants),
        use_cache="replies" if JOB["cache"] else None,
        task_manager=TaskManager(include_path=str(task), include_defaults=False, model_name="openai"),
        bootstrap_iters=0,
    )
    replies = json.dumps(
        [sample["resps"] for name in variants for sample in results["samples"][name]], default=str
    )
    Path("replies.json").write_text(replies)
    sys.exit("Some requests failed." if "LMMS_EVAL_REQUEST_FAILED" in replies else None)


if __name__ == "__main__":
    main()
