"""Videos for a browser: copied where that is sound, else converted, and never more than pictures."""

import errno
import io

import av
import pytest

from cliphive.serve.video import convert, copy_stream, probe

from tests.support.clips import make_clip, shown_time, trim_by_copy
from tests.support.viewing import B_FRAMES, PLACE, make_telltale


def for_browser(path):
    """The video's bytes, and whether its stream was copied."""
    clip, file = probe(path, "a"), io.BytesIO()
    if not (copied := copy_stream(clip, file)):
        assert file.getvalue() == b""
        convert(clip, file)
    return file.getvalue(), copied


def frames_of(video):
    with av.open(io.BytesIO(video)) as container:
        return list(container.decode(video=0))


def time_in(frame):
    frame.to_image().save(jpeg := io.BytesIO(), "JPEG")
    return shown_time(jpeg.getvalue())


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_nothing_but_pictures_comes_along(tmp_path, codec, suffix):
    video, copied = for_browser(make_telltale(tmp_path / f"a{suffix}", codec))
    assert copied == (codec == "libx264")
    assert PLACE not in video
    with av.open(io.BytesIO(video)) as container:
        assert [stream.type for stream in container.streams] == ["video"]
        assert set(container.metadata) == {"major_brand", "minor_version", "compatible_brands"}
        assert set(container.streams[0].metadata) <= {"language", "handler_name", "vendor_id"}
    assert [len(frame.side_data) for frame in frames_of(video)] == [0] * 20


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"options": B_FRAMES}),
        ("a.mkv", {"options": B_FRAMES}),
        ("a.flv", {"options": B_FRAMES}),
        ("a.ts", {"options": B_FRAMES, "start": 50}),
        ("a.mov", {"times": [0, 0.1, 0.15, 0.9, 1.0, 1.7]}),
        ("a.avi", {}),
        ("one.mp4", {"times": [0]}),
    ],
)
def test_a_copied_stream_has_the_same_pixels_on_the_clips_clock(tmp_path, name, options):
    path = make_clip(tmp_path / name, **options)
    video, copied = for_browser(path)
    frames, originals = frames_of(video), frames_of(path.read_bytes())
    assert copied
    assert [each.to_ndarray().tobytes() for each in frames] == [e.to_ndarray().tobytes() for e in originals]
    assert [each.time for each in frames] == pytest.approx([time_in(each) for each in frames], abs=0.006)
    with av.open(io.BytesIO(video)) as container:
        assert container.duration / 1e6 == pytest.approx(probe(path, "a").duration, abs=0.002)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("no-times.avi", {"options": B_FRAMES}),
        ("full-colour.mp4", {"pix_fmt": "yuv444p"}),
        ("lossless.mp4", {"options": {"qp": "0"}}),
        ("open-groups.mp4", {"options": B_FRAMES | {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}}),
        ("late.ts", {"codec": "mpeg2video", "start": 50}),
    ],
)
def test_what_browsers_would_get_wrong_is_converted_on_the_clips_clock(tmp_path, name, options):
    video, copied = for_browser(make_clip(tmp_path / name, **options))
    frames = frames_of(video)
    assert not copied
    assert [time_in(each) for each in frames] == pytest.approx([n / 10 for n in range(20)])
    assert [each.time for each in frames] == pytest.approx([n / 10 for n in range(20)], abs=0.006)


def test_frames_that_an_edit_hides_are_not_passed_on(tmp_path):
    video, _ = for_browser(trim_by_copy(make_clip(tmp_path / "whole.mp4"), tmp_path / "cut.mp4", 0.7))
    with av.open(io.BytesIO(video), options={"ignore_editlist": "1"}) as container:
        assert min(map(time_in, container.decode(video=0))) == 0.7


def test_joined_pieces_are_not_copied_with_their_clocks(tmp_path):
    pieces = (make_clip(tmp_path / f"{n}.ts", start=5 + n / 20, fps=20, seed=n) for n in range(2))
    (tmp_path / "joined.ts").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    assert not copy_stream(probe(tmp_path / "joined.ts", "a"), io.BytesIO())


@pytest.mark.parametrize("write", [copy_stream, convert])
def test_a_full_disk_is_not_blamed_on_the_clip(tmp_path, write):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        write(probe(make_clip(tmp_path / "a.mp4"), "a"), Full())
