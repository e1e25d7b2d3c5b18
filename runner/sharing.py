"""Which settings a sharing runner takes from the owner of its servers, and which it may not contradict."""

import msgspec

from ..contracts.errors import SetupError
from ..contracts.profile import Profile
from ..serve.model.providers import normal_url, split_urls
from .experiment import Experiment
from .hosts import server_key

OWNERS_SETTINGS = (
    *("model", "base_url", "serve_cmd", "host", "replicas", "keep_warm", "runpod", "delivery"),
    *("stall", "restarts", "restart_window", "boot_timeout", "spend_cap", "concurrency", "media_mb"),
)
_UNSET = Experiment()


def as_sharer(experiment: Experiment, owner: Experiment, model_id: str) -> Experiment:
    """With the owner's settings for the servers, which serve ``model_id``. Raises ``SetupError``."""
    differing = [
        name
        for name in OWNERS_SETTINGS
        if _said(experiment, name) not in (getattr(_UNSET, name), _said(owner, name))
        and not (name == "model" and experiment.model == model_id)
    ]
    if differing:  # the values may hold secrets
        raise SetupError(
            f"This experiment differs in {' and '.join(differing)} from the runner that it shares, whose "
            "servers, limiter and spend cap it would use. Leave that out, or open it without share."
        )
    settings = {name: getattr(owner, name) for name in OWNERS_SETTINGS}
    return msgspec.structs.replace(experiment, profile=experiment.profile or owner.profile, **settings)


def check_same_launch(experiment: Experiment, profile: Profile, owners: Profile) -> None:
    if server_key(experiment, profile) != server_key(experiment, owners):
        raise SetupError(
            f"The profile {profile.name} would start the server otherwise than {owners.name} did for the "
            "runner that it shares. Give both the same context, vllm_args and limits, or do not share."
        )


def _said(experiment: Experiment, name: str) -> object:
    if name == "base_url" and experiment.base_url:
        return {normal_url(url) for url in split_urls(experiment.base_url)}
    return getattr(experiment, name)
