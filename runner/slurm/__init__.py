"""Slurm is a launcher, not a host: each of its tasks runs a whole runner, with a server of its own."""

from .jobs import cancel_run, job_states
from .launcher import launch
from .script import written_out

__all__ = ["cancel_run", "job_states", "launch", "written_out"]
