"""What a page of the manual shows, and stand-ins for the programs that its commands start."""

import os
import re
import shlex
import sys


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_of(page):
    lines = [
        line.removeprefix("python3 tools/env.py ")
        for block in blocks(page, "sh")
        for line in block.splitlines()
    ]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cliphive ")]


def stand_ins(folder):
    """A ``PATH`` on which vLLM is the scripted server. Each notes its starts in the working folder."""
    server = shlex.join([sys.executable, "-m", "cliphive.runner.testing"])
    contain = 'echo "$*" >> contained; until [ "$1" = vllm ]; do shift; done; exec "$@"'
    bodies = {
        "vllm": f'echo "$2" >> boots; exec {server} --model "$2" --log asked.jsonl --port "${{@: -1}}"',
        "apptainer": contain,
    }
    folder.mkdir()
    for name, body in bodies.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    return f"{folder.absolute()}{os.pathsep}{os.environ['PATH']}"
