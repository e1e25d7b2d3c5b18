"""What a run says as it starts: where its frames go, which variables had a say, and what is abandoned."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from ...serve import secrets
from ...serve.environment import Sources, sources
from ...serve.hosts import leases
from ...serve.http import proxy_for
from ...serve.model.providers import ADDRESS_VARIABLES, Provider
from ...serve.secrets import hide_address
from ..experiment import Experiment
from ..hosts import attached_provider, replica_count
from ..study import cells_of

_HOST_VARIABLES = {
    "local": r"LLAMA_ARG_\w+|HF_ENDPOINT",
    "vllm": r"VLLM_(?!API_KEY)\w+|HF_ENDPOINT",
    "slurm": r"SBATCH_\w+|VLLM_(?!API_KEY)\w+",
    "runpod": r"CLIPHIVE_RUNPOD_\w+|HF_ENDPOINT",
}


def abandoned_warning() -> str | None:
    """Blocking."""
    if names := "; ".join(map(str, leases.abandoned())):
        return f"Abandoned, and perhaps still running: {names}. End them with `cliphive reap`."
    return None


def destination(experiment: Experiment) -> list[str]:
    """Sentences for the start of a run. Raises ``SetupError`` for a hosted API without its key."""
    cells = (experiment.overridden(cell.overrides) for cell in cells_of(experiment))
    return list(dict.fromkeys(sentence for cell in cells for sentence in _of_one_model(cell)))


def _of_one_model(experiment: Experiment) -> Iterator[str]:
    found, provider = sources(), attached_provider(experiment)
    replicas = replica_count(experiment)
    for replica in range(replicas):
        if attached := attached_provider(experiment, replica):
            yield from _attached(attached)
    if provider is None:
        yield f"Frames go to {_own_server(experiment)}{f', in {replicas} replicas' if replicas > 1 else ''}."
    if provider is None and not (experiment.serve_cmd or experiment.host or experiment.model):
        for variable in filter(found.setting, ADDRESS_VARIABLES):
            yield f"{variable} is not used, since no model is named. To use it, give --model."
    if _uploads(experiment):
        delivery = experiment.delivery
        store = f" at {hide_address(delivery.endpoint_url)}" if delivery.endpoint_url else ""
        yield f"Video files are uploaded to the bucket {delivery.bucket}{store}."
    if changes := _changes(experiment, found, embedded=provider is None and not experiment.serve_cmd):
        yield f"Set by variables: {', '.join(changes)}."


def _attached(provider: Provider) -> Iterator[str]:
    why = f" ({provider.chosen_by})" if provider.chosen_by else ""
    proxy = proxy_for(provider.base_url)
    through = (
        f", through the environment's proxy {urlsplit(proxy).netloc.rpartition('@')[2]}" if proxy else ""
    )
    key = f"the key in {provider.key_from}" if provider.api_key else "no key"
    yield f"Frames go to {hide_address(provider.base_url)}{why}{through}, with {key}."
    if provider.withheld:
        yield provider.withheld


def _own_server(experiment: Experiment) -> str:
    place = "in the Slurm job" if experiment.host == "slurm" else "on this machine"
    if experiment.serve_cmd:
        return f"the server that --serve-cmd starts {place}"
    if experiment.host == "runpod":
        return "a pod rented from RunPod"
    return f"{'vLLM' if experiment.host in ('vllm', 'slurm') else 'the embedded model'} {place}"


def _uploads(experiment: Experiment) -> bool:
    return experiment.send_file and experiment.delivery.files == "s3"


def _changes(experiment: Experiment, found: Sources, *, embedded: bool) -> list[str]:
    patterns = ["SBENCH_NO_SYSTEM"]
    patterns += ["SBENCH_MAX_TOKENS"] if experiment.max_tokens is None else []
    patterns += ["SBENCH_TEMPERATURE"] if experiment.temperature is None else []
    patterns += [_HOST_VARIABLES[experiment.host or "local"]] if experiment.host or embedded else []
    patterns += (
        [r"AWS_ENDPOINT_URL\w*"] if _uploads(experiment) and not experiment.delivery.endpoint_url else []
    )
    changes: list[str] = []
    for name in sorted(found.merged()):
        if re.fullmatch("|".join(patterns), name) and (source := found.setting(name)):
            value = source.get(name)
            shown = secrets.without(value, secrets.in_fields({name: value}))
            changes.append(f"{name}={shown}" + (" in .env" if source is found.dotenv else ""))
    return changes
