"""Clips are decoded while the server boots."""

import anyio
import pytest

from cliphive.contracts.errors import UnreadableClip
from cliphive.contracts.media import Media
from cliphive.runner.batch import loop
from cliphive.runner.batch.prefetch import prefetch
from cliphive.serve.video import cache, decode


@pytest.fixture
def decoded(place, monkeypatch):
    """The clips in the order of decoding, with "boot" where prefetching ended and the server could start."""
    place.furnish(clips=4, questions=1)
    seen = []

    async def before_the_boot(run, until_ready):
        await prefetch(run, until_ready)
        seen.append("boot")
        await anyio.Path(place.folder / "go").touch()

    monkeypatch.setattr(loop, "prefetch", before_the_boot)
    monkeypatch.setattr(cache, "decode", lambda spec: seen.append(spec.clip.id) or decode(spec))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(place.folder / "cache"))
    return seen


def run(place, *flags, **options):
    server = place.serve_cmd(before=f"until [ -e {place.folder}/go ]; do sleep 0.05; done; exec")
    return place.run(server, "--no-canary", *flags, **options)


def test_a_slow_boot_leaves_nothing_to_decode(place, decoded):
    run(place, "--model=scripted")
    assert decoded == ["clip00", "clip01", "clip02", "clip03", "boot"]
    assert len(place.rows()) == 4


@pytest.mark.parametrize("flags", [(), ("--model=scripted", "--cache-mb=0")])
def test_nothing_is_decoded_for_an_unknown_model_or_with_no_cache(place, decoded, flags):
    run(place, *flags)
    assert (decoded[0], len(decoded)) == ("boot", 5)


def test_it_stops_at_half_the_cache_and_leaves_a_bad_clip_to_the_run(place, decoded, monkeypatch):
    def large_or_bad(spec):
        decoded.append(spec.clip.id)
        if spec.clip.id == "clip00":
            raise UnreadableClip("clip00 is damaged.")
        media = decode(spec)
        return Media(spec=spec, times=media.times[:1], jpegs=(media.jpegs[0].ljust(300_000, b"\0"),))

    monkeypatch.setattr(cache, "decode", large_or_bad)
    assert "clip00 is damaged" in run(place, "--model=scripted", "--cache-mb=1", status=3)
    assert decoded[:4] == ["clip00", "clip01", "clip02", "boot"]
