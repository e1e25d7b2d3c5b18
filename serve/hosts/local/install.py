"""Downloads what the embedded host lacks. It runs as a child process, so that it can be ended at once.

Its output is a line of JSON for each event. A lock keeps two set-ups apart, and a folder counts only
once its last file, the ready mark, is written, so it may be killed at any point.
"""

import asyncio
import io
import itertools
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import filelock

from ....contracts.errors import SetupError
from ...cache_folder import cache_folder
from ...files import replacing, sync_to_disk
from . import files

_GB = 10**9


class Events:
    """Numbered, since the reader sees only the end of the output."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._last = 0.0

    def say(self, what: str, done: int = 0, total: int = 0, *, failed: bool = False) -> None:
        if done < total and time.monotonic() - self._last < 0.2:
            return
        self._last = time.monotonic()
        line = json.dumps(
            {"n": next(self._numbers), "what": what, "done": done, "total": total, "failed": failed}
        )
        os.write(1, f"\n{line}\n".encode())


def main(model: str) -> int:
    events = Events()
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with _set_up_lock(events):
            # The model goes first, because a mistyped name is the likeliest failure.
            if files.find_model(model) is None:
                _fetch_model(model, events)
            if files.find_server(model) is None:
                _provide_server(events)
    except Exception as error:
        events.say(_sentence(error, model), failed=True)
        return 1
    return 0


def _set_up_lock(events: Events) -> AbstractContextManager[object]:
    """The notice is repeated, so that the parent does not take the wait for a stall."""
    lock = filelock.FileLock(cache_folder() / "setup.lock")
    seconds = 0
    while True:
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=seconds)
        events.say("Waiting for another cliphive process that is setting up the local model.")
        seconds = 30


def _sentence(error: Exception, model: str) -> str:
    if isinstance(error, SetupError):
        return str(error)
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"RepositoryNotFoundError", "GatedRepoError"}:
        return (
            f"The model hub does not offer {model}; check --model, and for a gated or private model "
            "accept its licence and set HF_TOKEN."
        )
    if "No space left" in cause or (isinstance(error, OSError) and error.filename):
        return (
            f"The local model cannot be stored in {cache_folder()} ({cause}); free some space, "
            "or point XDG_CACHE_HOME at a folder that you can write to."
        )
    return (
        f"Setting up the local model failed ({cause}); it needs the network once, so check the connection "
        "and run again, or use a server of your own with --base-url."
    )


def _require_space(needed: int) -> None:
    free = shutil.disk_usage(cache_folder()).free
    if free < needed:
        raise SetupError(
            f"Setting up the local model needs {needed / _GB:.1f} GB in {cache_folder()}, which has "
            f"{free / _GB:.1f} GB free; free some space, or point XDG_CACHE_HOME at a larger disk."
        )


def _mark_ready(folder: Path, contents: Sequence[str]) -> None:
    """The mark lists the files that matter, and reaches the disk after them."""
    for name in contents:
        sync_to_disk(folder / name)
    with replacing(folder / files.READY) as mark:
        mark.write("\n".join(contents).encode())


def _fetch_model(model: str, events: Events) -> None:
    folder = files.model_folder(model)
    if model in files.CONVERTED:
        from . import convert

        download, kept = files.CONVERTED[model]
        events.say(
            f"First use: downloading {model} ({download} GB, which becomes {kept} GB) to "
            f"{cache_folder()}. It is safe to interrupt, and later runs need no network."
        )
        _download(model, convert.SOURCES, folder / "source", events, spare=round((kept + 0.2) * _GB))
        events.say("Converting the model for llama-server.")
        convert.convert(folder / "source", folder)
        _mark_ready(folder, [convert.TEXT, convert.VISION])
        shutil.rmtree(folder / "source")
    else:
        repository = model.partition(":")[0]
        parts, projector = files.choose_files(
            model, import_module("huggingface_hub").list_repo_files(repository)
        )
        events.say(f"First use: downloading {parts[0]} and {projector} to {folder}. It is safe to interrupt.")
        _download(repository, [*parts, projector], folder, events)
        _mark_ready(folder, [parts[0], projector])


def _download(
    repository: str, names: Sequence[str], folder: Path, events: Events, spare: int = _GB // 2
) -> None:
    hub: Any = import_module("huggingface_hub")
    for leftover in folder.rglob("*.incomplete"):
        leftover.unlink()
    plans = [hub.hf_hub_download(repository, name, local_dir=folder, dry_run=True) for name in names]
    sizes = {plan.filename: plan.file_size or 0 for plan in plans if plan.will_download}
    total, done = sum(sizes.values()), 0
    _require_space(total + spare)
    for name, size in sizes.items():
        bar = _bar(lambda count, before=done: events.say("model", min(before + count, total - 1), total))
        hub.hf_hub_download(repository, name, local_dir=folder, tqdm_class=bar)
        done += size
    if total:
        events.say("model", total, total)


def _bar(show: Callable[[int], None]) -> Any:
    """A progress bar class, as the hub's client wants one, that hands over its count and draws nothing."""
    base: Any = import_module("tqdm").tqdm

    class Bar(base):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            kept = {name: options[name] for name in ("total", "initial") if name in options}
            base.__init__(self, *arguments, **kept, file=io.StringIO(), disable=False)

        def display(self, *_: Any, **__: Any) -> None:
            show(int(self.n))

    return Bar


def server_specs(system: str) -> list[str]:
    """Packages to try in order: the build that we tested, then a later one.

    Linux has CUDA and Vulkan builds of several GB beside the CPU one. On macOS every build is small,
    and the solver's choice uses the Apple GPU where there is one.
    """
    build = "" if system == "darwin" else " cpu*"
    return [f"llama.cpp {relation}{files.LLAMA_BUILD}{build}" for relation in ("==", ">=")]


def _provide_server(events: Events) -> None:
    try:
        _install_server(events)
    except Exception:
        if (own := shutil.which("llama-server")) is None:
            raise
        folder = files.server_folder()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / files.UNAVAILABLE).touch()
        events.say(f"The tested llama-server cannot be installed, so {own} runs. Delete {folder} to retry.")


def _install_server(events: Events) -> None:
    events.say("First use: downloading llama-server from conda-forge (about 0.2 GB, and 1 GB on disk).")
    _require_space(_GB * 6 // 5)
    folder, packages = files.server_folder(), cache_folder() / "packages"
    shutil.rmtree(folder, ignore_errors=True)
    asyncio.run(_install_packages(folder, packages, events))
    _mark_ready(folder, ["bin/llama-server"])
    shutil.rmtree(packages, ignore_errors=True)


async def _install_packages(folder: Path, packages: Path, events: Events) -> None:
    rattler: Any = import_module("rattler")
    gateway = rattler.Gateway(cache_dir=packages / "index")
    for spec in server_specs(sys.platform):
        with suppress(import_module("rattler.exceptions").SolverError):
            system = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], [spec], gateway, virtual_packages=system)
            break
    else:
        raise SetupError(
            "conda-forge has no llama.cpp for this system; install llama-server yourself so that it is on "
            "PATH (on macOS: brew install llama.cpp), or use --base-url."
        )
    total = sum(record.size or 0 for record in records)
    counts: dict[int, int] = {}
    downloads = itertools.count()

    class Reporter(rattler.InstallerReporter):
        def on_download_start(self, cache_entry: int) -> int:
            return next(downloads)

        def on_download_progress(self, index: int, progress: int, _total: int | None) -> None:
            counts[index] = progress
            events.say("llama-server", min(sum(counts.values()), total - 1), total)

    await rattler.install(
        records, folder, packages, execute_link_scripts=False, show_progress=False, reporter=Reporter()
    )
    events.say("llama-server", total, total)


if __name__ == "__main__":
    status = main(sys.argv[1])
    os._exit(status)  # the installers' native threads can crash an orderly exit
