"""The canary on the embedded model: one clip through the real llama-server."""

import pytest


@pytest.mark.llama
@pytest.mark.timeout(1200)
def test_the_canary_passes_on_the_embedded_default(place, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # other tests may be using the cores
    place.furnish(clips=1, questions=2, strategy="staged")
    lines = [" ".join(line.split()) for line in place.run(verb="canary").splitlines()]
    for check in (
        "the model answers",
        "video tokens",
        "the frame rate",
        "the prefix cache",
        "the server stops",
    ):
        assert any(line.startswith(f"ok {check}") for line in lines), lines
