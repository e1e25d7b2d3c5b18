"""Run a program from the project's own environment, setting that up first if need be.

    python3 tools/env.py cliphive run probe12
    python3 tools/env.py pytest

It needs only Python 3.11+ and pip, and installs nothing outside ./.venv. The justfile calls it too.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
CONSTRAINTS = ROOT / "tools" / "constraints.txt"
EXTRAS = {"cliphive": "local"}
EXTRAS_FOR_THE_REST = "local,test,lint"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 (macOS comes with 3.9)
        newer = next(filter(None, (shutil.which(f"python3.{minor}") for minor in range(11, 20))), None)
        if newer is None:
            sys.exit("cliphive needs Python 3.11 or newer; install one, and run this with it.")
        os.execv(newer, [newer, *sys.argv])
    program = sys.argv[1]
    install(EXTRAS.get(program, EXTRAS_FOR_THE_REST))
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    try:
        os.execvp(program, sys.argv[1:])  # so that signals, kill -9 included, reach the program itself
    except OSError as error:
        sys.exit(f"{program} cannot be run: {error.strerror}.")


def install(extras: str) -> None:
    """A mark is written last, so an interrupted set-up is simply done again."""
    wanted = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes() + os.fsencode(ROOT)
    mark = VENV / f".installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    have = set(mark.read_text().split(",")) if mark.exists() and PYTHON.exists() else set()
    if have >= set(extras.split(",")):
        return
    print(f"Installing cliphive[{extras}] into {VENV}; this takes a minute or two, once.", file=sys.stderr)
    command = [*pip(), "install", "--quiet", "--constraint", str(CONSTRAINTS), "--editable", f".[{extras}]"]
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("pip could not install the packages; see its message above, then run this again.")
    mark.write_text(",".join(have | set(extras.split(","))))


def pip() -> list[str]:
    """A pip that installs into the environment. Debian's Python cannot put one there, so then use its own."""
    system = getattr(sys, "_base_executable", sys.executable)  # this may be running inside the environment
    if not (PYTHON.exists() and succeeds([str(PYTHON), "-c", "pass"])):
        create = [system, "-m", "venv", "--clear", str(VENV)]
        if not (succeeds(create) or succeeds([*create, "--without-pip"])):
            sys.exit(f"Python cannot make an environment in {VENV}; check that you may write there.")
    quiet = ["-m", "pip", "--disable-pip-version-check"]
    if succeeds([str(PYTHON), *quiet, "--version"]):
        return [str(PYTHON), *quiet]
    return [system, *quiet, "--python", str(PYTHON)]


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
