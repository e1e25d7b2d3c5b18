"""The two sources of variables, the shell and ``./.env``, kept apart so that no key goes astray."""

import io
import os
from collections import ChainMap
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..contracts.errors import SetupError
from .files import read_text
from .names import shown

_DOTENV = Path(".env")
_MAX_VALUE = 100_000
"""Characters. No program can be started with a much longer variable."""

_KEYS_OF_ADDRESS = {
    "OPENAI_BASE_URL": ("OPENAI_API_KEY",),
    "VLM_PROVIDER_BASE_URL": ("VLM_PROVIDER_API_KEY",),
    "CLIPHIVE_RUNPOD_API_URL": ("RUNPOD_API_KEY",),
    "HF_ENDPOINT": ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
    "AWS_ENDPOINT_URL": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "AWS_ENDPOINT_URL_S3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
}


class Source(NamedTuple):
    name: str
    """As a message calls it."""
    variables: Mapping[str, str]

    def get(self, variable: str) -> str:
        """Empty when it is not set."""
        return self.variables.get(variable, "").strip()


class Sources(NamedTuple):
    """In order of rank."""

    shell: Source
    dotenv: Source

    @classmethod
    def of(cls, shell: Mapping[str, str], dotenv: Mapping[str, str] | None = None) -> "Sources":
        return cls(Source("the environment", shell), Source(".env", dotenv or {}))

    def setting(self, variable: str) -> Source | None:
        """The source whose value counts; ``None`` when that is empty, or neither has one."""
        source = next((source for source in self if variable in source.variables), None)
        return source if source and source.get(variable) else None

    def merged(self) -> dict[str, str]:
        """One environment. The shell outranks ``.env``, but a key follows the address beside it."""
        shell, dotenv = self
        variables = {**dotenv.variables, **shell.variables}
        for address, keys in _KEYS_OF_ADDRESS.items():
            # A lone key in .env may follow the shell's mirror of its own service, but no model's address.
            at_stake = dotenv.get(address) or address.endswith("_BASE_URL")
            if at_stake and dotenv.get(address) != shell.get(address):
                source = shell if address in shell.variables else dotenv
                variables = {name: value for name, value in variables.items() if name not in keys}
                variables |= {key: source.variables[key] for key in keys if key in source.variables}
        return variables


_loaded: list[Sources] = []


@contextmanager
def dotenv_loaded() -> Generator[None]:
    """For the command line: the process and its children see ``./.env``. Raises ``SetupError``."""
    found = Sources.of(dict(os.environ), _read_dotenv())
    _loaded.append(found)
    try:
        _replace_environ(found.merged())
        yield
    finally:
        _replace_environ(_loaded.pop().shell.variables)


def sources() -> Sources:
    """Where this process's variables came from."""
    if _loaded:
        return _loaded[-1]
    # A program that has loaded ./.env itself has all of its names. The file then tells which values are its.
    with suppress(SetupError):
        dotenv = _read_dotenv()
        if dotenv.keys() <= os.environ.keys():
            shell = {name: value for name, value in os.environ.items() if dotenv.get(name) != value}
            return Sources.of(shell, dotenv)
    return Sources.of(os.environ)


def _read_dotenv() -> dict[str, str]:
    if not (os.path.isfile(_DOTENV) and _DOTENV.stat().st_size):
        return {}
    from dotenv.main import DotEnv
    from dotenv.variables import parse_variables

    # The library's own expansion has no limit, and copies the environment for each line.
    values: dict[str, str] = {}
    known = ChainMap(os.environ, values)
    for name, value in DotEnv(None, stream=io.StringIO(read_text(_DOTENV))).parse():
        if value is None:
            continue
        parts = [part.resolve(known) for part in parse_variables(value)]
        if "=" in name or sum(map(len, parts)) > _MAX_VALUE:
            fault = "has = in its name" if "=" in name else f"is past the limit of {_MAX_VALUE:,} characters"
            raise SetupError(f"{_DOTENV}: the variable {shown(name)} {fault}. Correct or remove it.")
        values[name] = "".join(parts)
    return values


def _replace_environ(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in variables.items() if os.environ.get(name) != value})
