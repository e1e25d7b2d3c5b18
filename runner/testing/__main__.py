"""``python -m cliphive.runner.testing``: the scripted server as a process."""

import argparse
import json
import os
import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Any

from .kinds import KINDS
from .script import Fault
from .server import ScriptedServer


def _read_script(path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8-sig")
    script: dict[str, Any] = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
    script["faults"] = [Fault(**fault) for fault in script.get("faults", ())]
    for hook in script.keys() & {"reply", "probabilities"}:
        script[hook] = pkgutil.resolve_name(script[hook])
    return script


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m cliphive.runner.testing",
        description="A scripted OpenAI-compatible server on loopback. Its key is VLLM_API_KEY, if set.",
    )
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    parser.add_argument("--kind", choices=KINDS, help="the server to imitate")
    parser.add_argument("--model", help="the model id to list")
    parser.add_argument("--log", help="append each request to this file as a line of JSON")
    parser.add_argument(
        "--script", type=Path, help="JSON or TOML with Script's fields; `reply` is module:function"
    )
    flags = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    defaults: dict[str, Any] = {"api_key": os.environ.get("VLLM_API_KEY"), "keep_requests": False}
    try:
        script = _read_script(flags.pop("script")) if "script" in flags else {}
        with ScriptedServer(**(defaults | script | flags)) as server:
            print(server.url, flush=True)
            server.stopped.wait()
    except (OSError, ValueError, TypeError, ImportError, AttributeError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    return server.exit_status or 0


if __name__ == "__main__":
    sys.exit(main())
