import os
import shutil
import subprocess
import sys
import zipfile

from cliphive.runner.testing import ScriptedServer

from tests.support.paths import ROOT

PACKAGES = ("contracts", "serve", "actors", "runner")


def test_the_wheel_is_whole_and_runs_in_a_host_with_modules_of_the_same_names(tmp_path):
    source, site, host = tmp_path / "source", tmp_path / "site", tmp_path / "host"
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

    host.mkdir()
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
