"""A run's settings as an experiment again, so that its folder can stand in for its file."""

from pathlib import Path

from ...serve.settings import is_mapping
from .read import read_manifest

_OF_ONE_TRY = ("shard", "grid", "rounds", "no_canary", "keep_warm", "out")


def as_experiment(run: Path) -> dict[str, object]:
    """With nothing overridden, it resumes that run. Raises ``SetupError``."""
    manifest = read_manifest(run)
    stored = manifest.experiment | manifest.given
    settings = {name: value for name, value in stored.items() if name not in _OF_ONE_TRY}
    root, rounds = run, stored.get("rounds", 1)
    if rounds > 1 and run.name == "round-1":
        root, settings["rounds"] = run.parent, rounds
    if rounds == 1 or root != run:
        settings["out"] = str(root)
    # The manifest has what ran inside the job, which must not be started on a login node.
    if any((folder / "slurm").is_dir() for folder in (root, *root.parents[: bool(stored.get("grid"))])):
        settings["host"] = "slurm"
        if is_mapping(slurm := settings.get("slurm")) and slurm.get("image"):
            settings["serve_cmd"] = None
    return settings
