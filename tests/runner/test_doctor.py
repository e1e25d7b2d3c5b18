"""``doctor`` finds what a run would meet only after its server has started."""

import pytest

from cliphive.runner import Experiment
from cliphive.runner.cli.doctor import Doctor
from cliphive.serve.hosts.local import host as local

from tests.support.engines import ForeignEngine, foreign_mapping


async def examine(name, **settings):
    checks = []
    await Doctor(Experiment(**settings), checks.append).examine()
    return next(check for check in checks if check.name == name)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("changes", "result", "words"),
    [
        ({}, "ok", "confirmed 차"),
        ({"reply": {"ratio": ""}}, "ok", "confirmed 차"),
        ({"reply": {"party": "nope"}}, "failed", "Set `party` under"),
        ({"reply": {"chart": "nope"}}, "failed", "Set `chart` under"),
        ({"reply": {"ratio": "nope"}}, "failed", "Set `ratio` under"),
        ({"reply": {"ratio": "ratio"}}, "failed", "Set `ratio` under"),
        ({"request": {"party": "nope"}}, "failed", "engine"),
    ],
)
async def test_a_trial_goes_on_until_every_field_of_the_mapping_is_used(changes, result, words):
    with ForeignEngine().serving() as url:
        check = await examine("engine", engine=url, engine_mapping=foreign_mapping(**changes, attempts=1))
    assert (check.result, words in check.detail) == (result, True), check.detail


async def test_a_local_model_that_cannot_be_set_up(monkeypatch):
    assert (
        "gone.gguf cannot be read" in (await examine("host and keys", host="local", model="gone.gguf")).detail
    )
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    assert "pip install '.[local]'" in (await examine("host and keys", host="local")).detail
