"""The ``cliphive`` command: its verbs, and how an error becomes a sentence and an exit status."""

import gc
import io
import os
import signal
import sys
from importlib import metadata
from typing import NoReturn

import cyclopts

from ...contracts.errors import CliphiveError, SetupError
from ...serve.environment import dotenv_loaded

# Each verb's module is imported only when it is used, so that --help answers at once.
_VERBS = {
    "Run": {
        "run": "Ask the questions about each clip.",
        "canary": "Check a set-up on one clip, and project the full run.",
        "status": "Show how a run stands.",
        "cancel": "Cancel a run's Slurm jobs, or end warm servers.",
        "reap": "End abandoned pods and jobs.",
    },
    "Prepare": {
        "init": "Write an experiment for your own clips.",
        "doctor": "Check an experiment with no GPU.",
        "prompt": "Show exactly what one call would send.",
        "label": "Make or correct gold in a browser, led by the engine.",
        "schema": "Print the JSON Schema of experiments, rulebooks or records.",
    },
    "Study": {
        "score": "Score a run, or an answers file, against gold.",
        "compare": "Compare runs on the items that they share.",
        "calibrate": "Learn a model's habits from gold, for the shortlist.",
        "view": "Read replies beside the video, in a browser.",
        "export": "Print a run's answers as rows.",
        "gold": "Show the verdicts that gold answers give.",
        "replay": "Put a run's answers through another engine.",
    },
}


def build_app() -> cyclopts.App:
    app = cyclopts.App(
        name="cliphive",
        help="Ask a vision-language model many closed questions about each of many short videos.\n\n"
        "Try: cliphive run probe12",
        version=lambda: f"cliphive {metadata.version('cliphive')}",
        result_action="return_value",
    )
    groups = {title: cyclopts.Group(title, sort_key=place) for place, title in enumerate(_VERBS)}
    for title, verbs in _VERBS.items():
        for place, (verb, summary) in enumerate(verbs.items()):
            app.command(
                f"{__package__}.{verb}:{verb}", name=verb, help=summary, group=groups[title], sort_key=place
            )
    engine = cyclopts.App(
        name="engine", help="Offer a rulebook over HTTP.", group=groups["Prepare"], sort_key=9
    )
    engine.command(
        f"{__package__}.engine:serve", name="serve", help="Serve a rulebook as the reference engine."
    )
    app.command(engine)
    return app


def main() -> NoReturn:
    gc.set_threshold(10_000)  # at Python's 700, the objects of calls in flight are scanned over and over
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`; a record file must not get its number
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "w"))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # chart names are Korean, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = exit_status()
    gc.freeze()  # or Python takes a fifth of a second to collect what the system is about to free
    sys.exit(status)


def exit_status() -> int:
    """Run the command in ``sys.argv``."""
    try:
        with dotenv_loaded():
            status = build_app()(sys.argv[1:], exit_on_error=False)
        sys.stdout.flush()
    except cyclopts.CycloptsError:  # already shown
        return SetupError.exit_status
    except CliphiveError as error:
        print(f"cliphive: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status if isinstance(status, int) else 0
