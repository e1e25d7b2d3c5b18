"""Which run folder a service records in: ``out`` itself, or one inside it for each later condition."""

from collections.abc import Callable
from pathlib import Path

from ...actors.method.plan import Plan
from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.model import ServerInfo
from ...contracts.records import Manifest
from ..experiment import Experiment
from .locks import live_record_files
from .manifest import changed_tags, condition_changes, has_work
from .ownership import existing_manifest
from .read import LATER, later_runs

CHOOSING = ".conditions.lock"
"""In ``out``. It is held from the choice until the manifest is written and a record file is locked."""


def choose_folder(
    out: Path,
    experiment: Experiment,
    plan_for: Callable[[Manifest], Plan],
    server: ServerInfo | None = None,
    own: Path | None = None,
) -> tuple[Path, bool]:
    """A folder, and whether it has this condition already. ``own`` is a record file in hand. Blocking."""

    def fits(manifest: Manifest) -> bool:
        try:
            plan = plan_for(manifest)
        except SetupError:  # with that folder's model
            return False
        changes = condition_changes(manifest, plan, server=server) or changed_tags(manifest, plan.tags)
        return not changes and manifest.gates_hash == digest(experiment.gates)

    def is_free(run: Path, manifest: Manifest | None) -> bool:
        # Workers that wait for their server leave it to the first of them to say what it is.
        is_ours = own and own.parents[1] == run and manifest and manifest.server == ServerInfo()
        return bool(is_ours or set(live_record_files(run)) <= {own}) and not has_work(run)

    later = later_runs(out)
    manifests = {run: existing_manifest(run) for run in (out, *later)}
    for run, manifest in reversed(manifests.items()):
        if manifest and fits(manifest):
            return run, True
    if manifests[out] is None:
        return out, False
    number = int(later[-1].name.removeprefix(LATER)) + 1 if later else 2
    free = [run for run, manifest in manifests.items() if is_free(run, manifest)]
    if own and own.parents[1] in free:
        return own.parents[1], False
    return next(iter(free), out / f"{LATER}{number}"), False
