import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from cliphive.runner.testing import ScriptedServer

from tests.support.paths import ROOT, TESTS

PACKAGES = ("contracts", "serve", "actors", "runner")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel installed in it, once that is seen to hold every file of the source."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    files = {f"cliphive/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        wheel.extractall(site)
    return site


def test_a_strict_checker_refuses_the_wrong_uses_of_the_wheel_and_no_other(site, tmp_path):
    sample = (TESTS / "data/typed_uses.py.txt").read_text()
    (tmp_path / "uses.py").write_text(sample)
    settings = {"typeCheckingMode": "strict", "reportUnusedImport": False}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    checker = [sys.executable, "-m", "basedpyright", "--outputjson", "--pythonpath", sys.executable]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(checker, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = json.loads(done.stdout)["generalDiagnostics"]
    wrong = {number for number, line in enumerate(sample.splitlines()) if line.endswith("# wrong")}
    assert {each["range"]["start"]["line"] for each in found} == wrong, found


def test_the_wheel_runs_in_a_host_with_modules_of_the_same_names(site, tmp_path):
    (host := tmp_path / "host").mkdir()
    for package in PACKAGES:
        (host / f"{package}.py").write_text("raise RuntimeError('this is the host\\'s own module')")
    script = "import cliphive.runner.cli.app as app; print(app.__file__); app.main()"
    with ScriptedServer() as server:
        arguments = ["run", "probe12", "--ids", "s01", "--base-url", server.url]
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments],
            cwd=host,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site))
    assert "1 of 1 clip finished" in done.stdout
