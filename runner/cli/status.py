"""``cliphive status``."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...contracts.base import group_by
from ...contracts.records import utc_now
from ...contracts.words import counted, dollars_spent, duration, plain
from ...serve.names import some
from ..folder.read import is_run, read_manifest, runs_in
from ..folder.status import Status, read_status
from ..slurm import job_states
from .common_flags import Flag


def status(run: Path, /, *, json: Flag = False) -> None:
    """Show a run's progress, last activity, failures by cause, dollars and time left.

    Parameters
    ----------
    run
        A run folder, a service's out, or the folder of a grid or of rounds.
    json
        Print one JSON object instead.
    """
    jobs = job_states(run) if (run / "slurm").is_dir() else []
    single = is_run(run)
    folders = runs_in(run)
    if not folders and not jobs:
        read_manifest(run)  # says why this is no run folder
    found = [read_status(folder) for folder in folders]
    if json:
        report = msgspec.to_builtins(found[0]) if single else {"run": str(run), "runs": found}
        if single and found[1:]:
            report["later"] = found[1:]
        print(msgspec.json.format(msgspec.json.encode(report | {"jobs": jobs})).decode())
        return
    for line in (*(line for each in found for line in _lines(each)), *(f"Slurm: {job}" for job in jobs)):
        print(plain(line))


def _lines(status: Status) -> Iterator[str]:
    yield f"{status.run}: {status.state} ({status.condition})"
    left = f", about {duration(status.seconds_left)} left" if status.seconds_left else ""
    clips = f"{status.clips_finished} of {counted(status.clips, 'clip')}"
    yield f"  {clips} finished, {counted(status.calls, 'call')}{left}"
    if status.last_activity is not None:
        ago = duration(max((utc_now() - status.last_activity).total_seconds(), 0.0))
        yield f"  Last activity: {ago} ago, at {status.last_activity:%Y-%m-%d %H:%M:%S} UTC"
    if spent := dollars_spent(status.usd_billed, status.usd_estimated):
        yield f"  Spent: {spent}"
    if status.failures:
        yield "  Failures: " + ", ".join(f"{count} x {cause}" for cause, count in status.failures.items())
    if len(status.servers) > 1:
        troubles = [state for state in status.servers.values() if state != "ready"]
        yield f"  Servers: {len(status.servers) - len(troubles)} of {len(status.servers)} ready"
        yield from (f"    {trouble.splitlines()[0]}" for trouble in troubles)
    if status.stopped_by:
        yield f"  Stopped: {status.stopped_by}"
    causes = status.withheld | status.unfinished
    for cause, clips in list(group_by(causes, lambda clip: causes[clip]).items())[:20]:
        yield f"  {some(clips, 12)}: {cause}"
