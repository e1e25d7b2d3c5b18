"""Simulated, not measured: the scheduler model, on the real benchmark's workload and on a GPU's."""

from dataclasses import replace

from cliphive.actors.limiter import Budget

from . import real
from .harness import Keep, Sample
from tests.support.scheduler import Job, Machine, Outcome, clip_workers, limited, simulate

L40S = Machine(
    # 92% of 44.5 GiB, less 16.4 of weights and 2 of activations, at 147,456 bytes a token.
    kv_tokens=164_000,
    block_tokens=64,
    step_seconds=0.022,  # 16 GB of weights at 85% of 864 GB/s
    context_seconds=2e-7,  # 147,456 bytes at the same rate
    token_seconds=1.5e-4,  # assumed, vision encoder included
)
FIELD_JOB = Job(
    clips=68,
    questions=6,
    prefix_tokens=12_064,
    tail_tokens=200,
    output_tokens=530,  # fitted, so that four workers take the 33 to 38 minutes that they took in the field
    upload_seconds=1.5,
)


def run(workload: Sample, keep: Keep) -> None:
    def note(name: str, job: Job, outcome: Outcome) -> None:
        calls = job.clips * job.questions
        figures = {"wall": outcome.seconds, "computed": outcome.computed, "preemptions": outcome.preemptions}
        keep(name, figures | {"clips": job.clips, "calls": calls, "output_tokens": job.output_tokens})

    machine = Machine(
        kv_tokens=(real.KV_BLOCKS - 1) * real.BLOCK_TOKENS,
        block_tokens=real.BLOCK_TOKENS,
        max_sequences=real.MAX_SEQUENCES,
    )
    sizes = {name: workload[name] for name in ("clips", "questions", "prefix_tokens", "tail_tokens")}
    job = Job(**sizes, output_tokens=real.OUTPUT_TOKENS, at_once=real.QUESTIONS)
    note("check: plain script", job, simulate(machine, clip_workers, job, 4))
    note("check: cliphive", job, simulate(machine, limited, job, _budget(machine)))

    ours = replace(FIELD_JOB, upload_seconds=0.1, decode_seconds=1.2)
    together = replace(ours, at_once=ours.questions)
    brief = replace(together, output_tokens=80)
    note("Plain script, 4 workers", FIELD_JOB, simulate(L40S, clip_workers, FIELD_JOB, 4))
    note("Plain script, 32 workers", FIELD_JOB, simulate(L40S, clip_workers, FIELD_JOB, 32))
    for name, job in (
        ("cliphive, each clip's questions in turn", ours),
        ("cliphive, each clip's questions at once", together),
        ("cliphive, at once, short answers", brief),
    ):
        note(name, job, simulate(L40S, limited, job, _budget(L40S)))


def _budget(machine: Machine) -> Budget:
    """What cliphive learns by attaching to the server, with no setting given."""
    return Budget(kv_tokens=machine.kv_tokens, block_tokens=machine.block_tokens, decode_ahead=4)
