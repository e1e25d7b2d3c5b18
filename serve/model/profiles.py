"""Finds a model's profile among the user's files and the built-in ones, and checks that it can work."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs

from ...contracts.errors import SetupError
from ...contracts.model import ServerInfo
from ...contracts.profile import Count, Profile
from ..files import read_unfenced
from ..names import did_you_mean, name_key
from ..settings import convert
from ..syntax import MAX_DEPTH, parse_toml

_BUILT_IN = Path(__file__).parent / "builtin"

_OWN_FIELDS = frozenset(
    {"model", "messages", "max_tokens", "temperature", "seed", "n", "stream", "stream_options"}
)
"""Request fields that records and call keys speak for, so no extra may replace them."""

_FLAGS_WITH_A_FIELD = {
    "--max-model-len": "context",
    "--max-num-seqs": "max_sequences",
    "--max-num-batched-tokens": "max_batched_tokens",
}

_VARIABLES: tuple[tuple[str, str, Any, str], ...] = (
    ("SBENCH_MAX_TOKENS", "max_tokens", Count, "a whole number above 0"),
    ("SBENCH_TEMPERATURE", "temperature", Annotated[float, msgspec.Meta(ge=0, le=2)], "a number from 0 to 2"),
    ("SBENCH_NO_SYSTEM", "fold_system", bool, "1 or 0"),
)


def load_profiles(model: str | None, name: str | None = None) -> list[Profile]:
    """The profiles that a run may need: one, unless neither the model nor a name is known yet.

    ``name`` is a profile's, or a file. ``./profiles`` is searched first, then the user's config folder, then
    the built-in profiles.
    """
    files = _profile_files()
    if name is not None:
        return [Profile() if name == "generic" else _load(_locate(name, files, Path()), files)]
    # Another tool may keep its own files in ./profiles.
    found = (_load(path, files) for path in files if {"matches", "extends"} & set(map(name_key, _read(path))))
    if model is None:
        return [*found, Profile()]
    return [next((profile for profile in found if _matches(profile, model)), Profile())]


def choose_profile(profiles: Sequence[Profile], model: str | None) -> Profile:
    """The first that matches the model, or else the last."""
    return next((profile for profile in profiles if model and _matches(profile, model)), profiles[-1])


def _matches(profile: Profile, model: str) -> bool:
    return any(fnmatchcase(model.lower(), pattern.lower()) for pattern in profile.matches)


def as_served(profile: Profile, server: ServerInfo) -> Profile:
    """The profile as it works on this server: one that takes no frame lists gets images."""
    if profile.frames == "images" or server.frame_lists:
        return profile
    # A fixed cost for a video's frame says nothing of what the same model makes of an image.
    formula = "unknown" if profile.formula == "per-frame" else profile.formula
    return msgspec.structs.replace(profile, frames="images", formula=formula)


def check_profile(profile: Profile) -> None:
    """Raise ``SetupError`` for a profile that would fail only after the server had booted."""
    if problem := _size_problem(profile) or _extras_problem(profile) or _flags_problem(profile):
        raise SetupError(f"Profile {profile.name} cannot work: {problem}.")


def profile_overrides(environ: Mapping[str, str]) -> dict[str, object]:
    """The profile fields that ``SBENCH_*`` variables set.

    ``SBENCH_MERGE_USER_TURNS`` needs no field, since a request never has more than one user turn.
    """
    overrides: dict[str, object] = {}
    for variable, field, kind, expected in _VARIABLES:
        if text := environ.get(variable, "").strip():
            try:
                overrides[field] = convert(text, kind, variable)
            except SetupError:
                raise SetupError(f"{variable} is {text!r}; set it to {expected}, or unset it.") from None
    return overrides


def _profile_files() -> list[Path]:
    folders = (Path("profiles"), platformdirs.user_config_path("cliphive") / "profiles", _BUILT_IN)
    return [path for folder in folders for path in sorted(folder.glob("[!.]*.toml"))]


def _locate(name: str, files: list[Path], folder: Path) -> Path:
    if name.lower().endswith(".toml") or "/" in name:
        return folder / Path(name).expanduser()
    for path in files:
        if path.stem.lower() == name.lower():
            return path
    names = sorted({"generic", *(path.stem for path in files)})
    raise SetupError(
        f"There is no profile called {name!r}. {did_you_mean(name, names)}"
        f"Name one of {', '.join(names)}, or a TOML file."
    )


def _read(path: Path) -> dict[str, Any]:
    return parse_toml(read_unfenced(path).replace("\xa0", " "), path)  # as pasted from a web page


class _ProfileFile(Profile, frozen=True):
    extends: str | None = None


def _load(path: Path, files: list[Path], children: tuple[Path, ...] = ()) -> Profile:
    """A file's fields over those of the profile that it ``extends``, which may have the same name."""
    data = _read(path)
    own = convert(data, _ProfileFile, f"The profile {path}")
    base = Profile(name=path.stem)
    if own.extends is not None:
        chain = (*children, path.resolve())
        parent = _locate(own.extends, [file for file in files if file.resolve() not in chain], path.parent)
        if parent.resolve() in chain:
            raise SetupError(f"The profile {path} extends itself; remove one `extends`.")
        if len(chain) > MAX_DEPTH:
            raise SetupError(f"The profile {path} is past the limit of {MAX_DEPTH} `extends`; merge some.")
        base = _load(parent, files, chain)
        if parent.stem != path.stem:  # only a file of the same name takes its parent's place
            base = msgspec.structs.replace(base, name=path.stem, matches=())
    given = set(map(name_key, data))
    fields = {name: getattr(own, name) for name in Profile.__struct_fields__ if name_key(name) in given}
    return msgspec.structs.replace(base, **fields)


def _size_problem(profile: Profile) -> str | None:
    context, limit, item = profile.context, profile.context_limit, profile.largest_item_tokens
    if context and limit and context > limit:
        return f"context {context} is above the model's limit; set it to {limit} or less"
    if context and profile.max_tokens >= context:
        return f"max_tokens {profile.max_tokens} leaves no room for a prompt in context {context}; lower it"
    batch = profile.max_batched_tokens
    if batch and item and batch < item:
        return (
            f"one video of up to {item} tokens must fit one step, but max_batched_tokens is {batch}; "
            f"set it to {item} or more"
        )
    if batch and profile.max_sequences and batch < profile.max_sequences:
        return f"max_batched_tokens {batch} is below max_sequences {profile.max_sequences}; raise it"
    if not (0 <= profile.temperature <= 2 and 0 < profile.vote_temperature <= 2):
        return "temperatures run from 0 to 2, and votes at 0 would all be alike; correct them"
    return None


def _extras_problem(profile: Profile) -> str | None:
    for extras in (profile.extra_body, *profile.extra_body_for.values()):
        if clashes := sorted(extras.keys() & _OWN_FIELDS):
            return f"its extra body sets {', '.join(clashes)}, which cliphive sets itself; remove that"
    return None


def _flags_problem(profile: Profile) -> str | None:
    for argument in profile.vllm_args:
        flag, _, value = argument.partition("=") if argument.startswith("--") else ("", "", argument)
        if " " in flag:
            return f"vllm_args has {flag!r} as one item; make each flag and value an item of the list"
        if field := _FLAGS_WITH_A_FIELD.get(flag.replace("_", "-")):
            return f"vllm_args has {flag}, which the limiter would not see; set {field} instead"
        if flag.replace("_", "-") in ("--api-key", "--host", "--port"):
            return f"vllm_args has {flag}, which cliphive sets itself; remove it"
        if "videos_kwargs" in argument:
            return "vLLM crashes at boot on videos_kwargs in a flag; put those settings at the top level"
        if "Cosmos3ReasonerForConditionalGeneration" in value:
            return "vLLM has no Cosmos3ReasonerForConditionalGeneration; remove --hf-overrides"
        if value.startswith("{"):
            try:
                msgspec.json.decode(value)
            except (msgspec.DecodeError, RecursionError):
                return f"{value} in vllm_args is not JSON; wrap it in single quotes to keep its double ones"
    return None
