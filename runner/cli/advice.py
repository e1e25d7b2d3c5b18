"""The settings that would cut a run's time most, from where its time went. Every figure is an estimate."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ...actors.method.plan import TOP_LOGPROBS, Plan
from ...actors.method.windows import Windows
from ...contracts.answers import ABSTENTIONS
from ...contracts.errors import ClipError, SetupError
from ...contracts.media import ClipInfo
from ...contracts.model import ServerInfo
from ...contracts.words import duration
from ...serve.hosts.gpus import gpu_share
from ...serve.model.tokens import media_tokens
from ..experiment import Experiment
from ..folder.totals import Timing
from ..folder.workload import Work, summed
from ..hosts import attached_provider

_LEAST_SHARE, _LEAST_SECONDS = 0.05, 1.0
_LEAST_SIDE = 224


class Saving(NamedTuple):
    flags: str
    what: str
    seconds: float
    changes_answers: bool = True

    def of(self, total: float) -> str:
        effect = "can change answers" if self.changes_answers else "same answers"
        return (
            f"{self.flags} ({self.what}) saves about {duration(self.seconds)} of {duration(total)}; {effect}"
        )


@dataclass(frozen=True, kw_only=True)
class Measured:
    """A canary's clip, or a whole run."""

    timing: Timing
    rates: Work | None
    """The server's, if a canary or the run has shown them."""
    scale: float = 1
    """The run has this many times the work in ``timing``."""
    start_up: float
    seconds: float
    """Of the whole run, start-up included."""
    experiment: Experiment
    plan: Plan
    server: ServerInfo
    clips: list[ClipInfo]

    @property
    def unit_seconds(self) -> Work:
        """The seconds that a unit of the measured work stands for in the whole run."""
        unit_seconds = self.timing.workload.unit_seconds(self.rates, one_engine=self.server.kind != "other")
        return Work(*(each * self.scale for each in unit_seconds))

    def parts(self) -> dict[str, float]:
        """Where the time goes. Decoding counts only as far as the server may have waited for it."""
        timing, unit_seconds = self.timing, self.unit_seconds
        work, busy = timing.workload.total, timing.workload.busy * self.scale
        decoding = min(timing.decoding * self.scale, max(self.seconds - self.start_up - busy, 0))
        known = {
            "start-up": self.start_up,
            "decoding": decoding,
            "prefill": Work(frames=work.frames, text=work.text).seconds(unit_seconds),
            "generation": work.output * unit_seconds.output,
        }
        return known | {"the rest": max(self.seconds - sum(known.values()), 0)}

    def savings(self, *, spare_gpu: bool = False) -> list[Saving]:
        """Those worth naming, greatest first. Each is for that change alone."""
        unit_seconds = self.unit_seconds
        found = [
            Saving(flags, what, spared.seconds(unit_seconds)) for flags, what, spared in self._less_work()
        ]
        experiment, busy = self.experiment, self.timing.workload.busy * self.scale
        if (spare_gpu or experiment.host == "runpod") and len(self.clips) >= 4 * experiment.replicas:
            found.append(Saving(f"--replicas {2 * experiment.replicas}", "twice the GPUs", busy / 2, False))
        if _starts_its_server(experiment) and not experiment.keep_warm:
            found.append(Saving("--keep-warm 900", "no start-up on the next run", self.start_up, False))
        least = max(_LEAST_SHARE * self.seconds, _LEAST_SECONDS)
        return sorted((each for each in found if each.seconds >= least), key=lambda each: -each.seconds)

    def most_worth_changing(self, *, spare_gpu: bool = False) -> str:
        if trouble := self.timing.trouble():
            return trouble
        best, decoding = next(iter(self.savings(spare_gpu=spare_gpu)), None), self.parts()["decoding"]
        if decoding > max(best.seconds if best else 0, self.seconds / 2):
            return "more cores for decoding, the slowest step; a second run takes its frames from the cache."
        return f"{best.of(self.seconds)} (an estimate)." if best else "no setting would save much time."

    def _less_work(self) -> Iterator[tuple[str, str, Work]]:
        """Flags that would be accepted and are not in effect, each with the work that it spares."""
        plan, timing, method = self.plan, self.timing, self.plan.method
        work, total = timing.workload.by_purpose, timing.workload.total
        answers = summed(work[purpose] for purpose in ("predicate", "order_check", "swap_check"))
        extra = timing.votes / max(timing.votes + timing.first_votes, 1)
        votes = Work(requests=max(answers.requests - timing.first_votes, 0), output=answers.output * extra)
        if self._can_use_logprobs():
            flags = "--decoding logprobs" + (" --n 1" if method.n > 1 else "")
            yield flags, "one-token answers", votes._replace(output=answers.output - timing.first_votes)
        if method.n > 1:
            yield "--n 1", "no votes", votes
        if plan.order_check:
            yield "--order-check 0", "no second order of the options", work["order_check"]._replace(frames=0)
        needs_table = method.stage0_only or method.swap_check or method.rules or plan.scenes is not None
        if plan.strategy.name == "staged" and not needs_table and method.windows == "none":
            scene = work["scene"]  # the questions would pay for its frames, and no longer read its table
            yield (
                "--strategy direct",
                "no scene table",
                scene._replace(frames=0, text=scene.text + scene.output),
            )
        if plan.strategy.shows == "whole" and not method.send_file:
            with suppress(ClipError):
                for flags, what, share in self._less_to_see(self.clips[0]):
                    yield flags, what, Work(frames=total.frames * (1 - share))

    def _can_use_logprobs(self) -> bool:
        """Only vLLM and llama-server are known to give them, and a model that thinks needs more tokens."""
        plan = self.plan
        questions = (*plan.ledger.questions, *plan.tags.questions)
        return (
            plan.profile.decoding != "logprobs"
            and self.server.kind != "other"
            and not (self.timing.thinks or plan.method.monitor_rate)
            and all(len(question.options) + len(ABSTENTIONS) <= TOP_LOGPROBS for question in questions)
        )

    def _less_to_see(self, clip: ClipInfo) -> Iterator[tuple[str, str, float]]:
        """With the share of the frames' tokens that would be left."""
        method, profile = self.plan.method, self.plan.profile
        now = self.plan.windows.whole(clip)

        def share(windows: Windows) -> float:
            return media_tokens(profile, windows.whole(clip)) / media_tokens(profile, now)

        if (frames := min(len(now.times), clip.frames) // 2) >= 2:
            fewer = replace(profile, video=f"frames-{frames}", fixed_frames=True)
            yield f"--video {fewer.video}", "half the frames", share(Windows(method=method, profile=fewer))
        # Of other models it is not known that a smaller frame has fewer tokens.
        if profile.formula == "qwen3-vl" and (side := max(now.width, now.height) // 2) >= _LEAST_SIDE:
            smaller = Windows(method=replace(method, frame_side=side), profile=profile)
            yield f"--frame-side {side}", "smaller frames", share(smaller)


def _starts_its_server(experiment: Experiment) -> bool:
    """A Slurm job's server ends with the job."""
    return (
        experiment.host != "slurm" and "SLURM_JOB_ID" not in os.environ and not attached_provider(experiment)
    )


def has_spare_gpus(experiment: Experiment, plan: Plan) -> bool:
    """Whether this machine has GPUs for twice the replicas. Blocking."""
    if _starts_its_server(experiment) and (experiment.host == "vllm" or experiment.serve_cmd):
        with suppress(SetupError):
            command = experiment.serve_cmd or " ".join(plan.profile.vllm_args)
            return bool(gpu_share(command, 0, 2 * experiment.replicas, needs_gpu=True))
    return False
