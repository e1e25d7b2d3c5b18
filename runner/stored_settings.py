"""A run's settings as an experiment again, so that its folder can stand in for its file."""

from pathlib import Path

from ..contracts.errors import SetupError
from ..contracts.records import MANIFEST, decode_manifest
from ..serve.files import read_bytes

_OF_ONE_TRY = ("shard", "grid", "rounds", "no_canary", "keep_warm", "out")


def run_at(folder: Path) -> Path | None:
    """The run that a folder stands for: itself, or its first round. Raises ``SetupError`` for a grid."""
    for run in (folder, folder / "round-1"):
        if (run / MANIFEST).is_file():
            return run.absolute()
    if cells := sorted(folder.glob(f"*/{MANIFEST}")):
        raise SetupError(f"{folder} holds several runs. Give their experiment, or one, as {cells[0].parent}.")
    return None


def as_experiment(run: Path) -> dict[str, object]:
    """With nothing overridden, it resumes that run. Raises ``SetupError``."""
    manifest = decode_manifest(read_bytes(run / MANIFEST), run)
    stored = manifest.experiment | manifest.given
    settings = {name: value for name, value in stored.items() if name not in _OF_ONE_TRY}
    root, rounds = run, stored.get("rounds", 1)
    if rounds > 1 and run.name == "round-1":
        root, settings["rounds"] = run.parent, rounds
    if rounds == 1 or root != run:
        settings["out"] = str(root)
    # The manifest has what ran inside the job, which must not be started on a login node.
    slurm = stored.get("slurm", {})
    batch = run.parent if run.name.startswith("round-") else run
    batch = batch.parent if any(stored.get("grid", {}).values()) else batch
    if slurm.get("in_job", (batch / "slurm").is_dir()):  # a released run does not say
        settings |= {"host": "slurm", "slurm": slurm | {"in_job": False}}
        if slurm.get("image"):
            settings["serve_cmd"] = None
    return settings
