"""Measuring clips and picking their frames, on files whose pixels show their own time."""

import io
import os
import random
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from cliphive.contracts.errors import SetupError, UnreadableClip
from cliphive.contracts.media import MediaSpec
from cliphive.serve.video import (
    contact_sheet,
    decode,
    frames,
    probe,
    probe_media,
    source,
)
from cliphive.serve.video.sampling import MAX_FRAMES, parse_form, sample_times

from tests.support.clips import make_audio_only, make_clip, make_cut_off, picture, shown_time, trim_by_copy

B_FRAMES = {"preset": "veryfast", "x264-params": "bframes=3:b-adapt=0:keyint=24:scenecut=0"}
OPEN_GOP = {"preset": "veryfast", "x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}


def spec_of(path, times="frames-8", **fields):
    clip = probe(path, "clip")
    if isinstance(times, str):
        times = sample_times(times, 0, clip.duration, 4)
    return MediaSpec(clip=clip, times=tuple(times), width=clip.width, height=clip.height, **fields)


def pixels(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)


def assert_shows(media, times, offset=0.0):
    assert media.times == pytest.approx(times, abs=0.002)
    assert [shown_time(jpeg) - offset for jpeg in media.jpegs] == pytest.approx(times, abs=0.006)


@pytest.fixture
def decoded(monkeypatch):
    """The times of all frames that come out of a decoder."""
    times, original = [], source.Source.decode

    def counting(self, packet):
        result = original(self, packet)
        times.extend(frame.pts * self.tick for frame in result)
        return result

    monkeypatch.setattr(source.Source, "decode", counting)
    return times


def test_forms_sample_the_middle_of_each_slice():
    assert sample_times("frames-2fps", 0, 10, 4) == tuple(0.25 + i / 2 for i in range(20))
    assert sample_times("frames-4", 2, 4, 4) == (2.25, 2.75, 3.25, 3.75)
    assert sample_times("full", 0, 1, 4) == (0.125, 0.375, 0.625, 0.875)
    assert sample_times("frames-0.5fps", 0, 5, 4) == (1.0, 3.0)
    assert sample_times("frames-2fps", 0, 0.1, 4) == (0.05,)
    assert sample_times("frames-8", 3, 3, 4) == (3.0,)


def test_a_rate_over_the_cap_still_covers_the_whole_span():
    times = sample_times("full", 0, 3600, 4)
    assert len(times) == MAX_FRAMES
    assert 3590 < times[-1] < 3600


@pytest.mark.parametrize("form", ["", "frames", "frames-0", "frames-0fps", "frames-2.5", "frames-769", "8"])
def test_a_bad_form_is_refused(form):
    with pytest.raises(SetupError, match="video form"):
        parse_form(form)


def test_sampling_does_not_import_the_video_library():
    code = "import sys, cliphive.serve.video.sampling; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


KINDS = {
    "plain.mp4": {},
    "reordered.mp4": {"options": B_FRAMES},
    "open-gop.mp4": {"options": OPEN_GOP},
    "late-start.mp4": {"options": B_FRAMES, "start": 1.0},
    "fragmented.mp4": {"options": B_FRAMES, "muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "reordered.mkv": {"options": OPEN_GOP},
    "no-duration.mkv": {"muxer_options": {"live": "1"}},
    "late-start.ts": {"options": B_FRAMES, "start": 100.0},
    "reordered.flv": {"options": B_FRAMES},
    "reordered.avi": {"options": B_FRAMES},
    "bare.h264": {"options": B_FRAMES},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2", "b": "300k"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "windows.wmv": {"codec": "wmv2"},
    "program.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}, "muxer_options": {"packetsize": "400"}},
    "ten-bit.MOV": {
        "codec": "libx265",
        "pix_fmt": "yuv420p10le",
        "options": {"preset": "ultrafast", "x265-params": "log-level=none:keyint=24:pools=none"},
    },
    "odd.webm": {"codec": "libvpx-vp9", "size": (161, 97), "options": {"deadline": "realtime", "g": "24"}},
}


@pytest.mark.parametrize("name", KINDS)
def test_any_time_gives_the_frame_on_screen(tmp_path, name):
    """Near times, far times that need a seek, and times outside the clip."""
    path = make_clip(tmp_path / name, 26, fps=10, **KINDS[name])
    whole = spec_of(path)
    assert (whole.clip.frames, whole.clip.duration) == (260, pytest.approx(26, abs=0.002))
    assert (whole.width, whole.height) == KINDS[name].get("size", (160, 96))
    chance = random.Random(name)
    draws = [[chance.randrange(260) for _ in range(count)] for count in (1, 1, 2, 3, 12)]
    for numbers in [*draws, [0, 259], range(140, 160)]:
        media = decode(replace(whole, times=tuple(n / 10 + chance.choice([0, 0.09]) for n in numbers)))
        assert_shows(media, [n / 10 for n in sorted(set(numbers))])
    assert_shows(decode(replace(whole, times=(-1.0, 99.0))), [0, 25.9])


def test_only_what_the_wanted_frames_need_is_decoded(tmp_path, decoded):
    spec = spec_of(make_clip(tmp_path / "a.mp4", 60, options=B_FRAMES), [0.5, 0.6, 0.7, 50.3])
    decoded.clear()
    assert_shows(decode(spec), spec.times)
    # Keyframes are at 0 and 48 s, and every second frame is one that no other refers to.
    assert all(time < 0.9 or 48 <= time < 50.5 for time in decoded)
    assert len(decoded) <= 7 + 14


def test_a_clip_with_one_keyframe_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_HELD", 20)
    options = {"preset": "veryfast", "x264-params": "bframes=3:b-adapt=0:keyint=infinite:scenecut=0"}
    spec = spec_of(make_clip(tmp_path / "a.mp4", 30, options=options), [0.5, 9.1, 29.0])
    held, release = [], frames._Shortcut._release
    monkeypatch.setattr(
        frames._Shortcut, "_release", lambda s, *a: held.append(len(s._held)) or release(s, *a)
    )
    assert_shows(decode(spec), spec.times)
    assert max(held) == 21


def test_false_keyframe_marks_do_not_change_the_frames(tmp_path):
    """Gradual refresh marks frames from which a decoder cannot yet show a picture."""
    options = {"preset": "ultrafast", "x264-params": "intra-refresh=1:keyint=10"}
    spec = spec_of(make_clip(tmp_path / "a.mp4", 20, options=options), [3.0, 7.1, 19.0])
    assert_shows(decode(spec), spec.times)


def test_frames_hidden_by_an_edit_list_do_not_count(tmp_path):
    whole = make_clip(tmp_path / "whole.mp4", 9.3)
    spec = spec_of(trim_by_copy(whole, tmp_path / "cut.mp4", 8.1), "frames-4")
    assert (spec.clip.frames, spec.clip.duration) == (12, pytest.approx(1.2))
    assert_shows(decode(spec), [0.1, 0.4, 0.7, 1.0], offset=8.1)


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    times = [n / 30 for n in range(60)] + [2 + n / 5 for n in range(10)]
    spec = spec_of(make_clip(tmp_path / "a.mp4", times=times, fps=30), "frames-1fps")
    assert_shows(decode(spec), [0.5, 1.5, 2.4, 3.4])


@pytest.mark.parametrize("count", [1, 3])
def test_a_short_clip_gives_each_frame_once(tmp_path, count):
    assert_shows(decode(spec_of(make_clip(tmp_path / "a.mp4", count / 10))), [0, 0.1, 0.2][:count])


def test_a_recording_that_begins_between_keyframes_starts_at_its_first_picture(tmp_path):
    data = make_clip(tmp_path / "a.ts", 6, options=B_FRAMES).read_bytes()
    (tmp_path / "b.ts").write_bytes(data[188 * 20 :])
    assert_shows(decode(spec_of(tmp_path / "b.ts", [0, 1])), [0, 1], offset=2.4)


def corners(time, seed, size):
    """Red at the top left, green at the top right."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    image[:32, :32, 0] = image[:32, -32:, 1] = 255
    return image


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirror_are_applied(tmp_path, degrees, mirrored):
    path = make_clip(
        tmp_path / "a.mp4",
        0.5,
        paint=corners,
        prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = np.rot90(corners(0, 0, (160, 96)), degrees // 90)
    expected = expected[:, ::-1] if mirrored else expected
    for jpeg in decode(spec_of(path, "frames-2")).jpegs:
        assert pixels(jpeg).shape == expected.shape
        assert np.abs(pixels(jpeg) - expected).mean() < 4


def test_wide_pixels_give_the_true_shape(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    media = decode(spec_of(make_clip(tmp_path / "a.mp4", prepare=widen), [1.0]))
    assert pixels(media.jpegs[0]).shape == (96, 320, 3)
    assert_shows(media, [1.0])


@pytest.mark.parametrize(
    ("colorspace", "color_range", "yuv"),
    [(1, 1, (80, 112, 198)), (6, 1, (91, 104, 198)), (1, 2, (74, 110, 208))],
    ids=["bt709", "bt601", "bt709-full"],
)
def test_colours_follow_the_files_matrix_and_range(tmp_path, colorspace, color_range, yuv):
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        stream = output.add_stream("libx264", 10, {"qp": "0"}, width=64, height=64, pix_fmt="yuv444p")
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        planes = np.stack([np.full((64, 64), value, np.uint8) for value in yuv])
        output.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv444p")), *stream.encode()])
    colour = pixels(decode(spec_of(tmp_path / "a.mp4")).jpegs[0])[32, 32]
    assert list(colour) == pytest.approx([200, 40, 40], abs=4)


def test_of_two_streams_and_a_cover_the_default_is_read(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        cover = output.add_stream("mjpeg", 10, width=64, height=64, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        rear = output.add_stream("libx264", 10, width=320, height=192)
        front = output.add_stream("libx264", 10, width=160, height=96)
        front.disposition = av.stream.Disposition.default
        for stream, count in ((cover, 1), (rear, 20), (front, 10)):
            for n in range(count):
                image = picture(n / 10, size=(stream.width, stream.height))
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            output.mux(stream.encode())
    spec = spec_of(tmp_path / "a.mp4", [0.5])
    assert (spec.width, spec.clip.frames) == (160, 10)
    assert_shows(decode(spec), [0.5])


def test_burnt_in_times_change_only_the_corner(tmp_path):
    spec = spec_of(make_clip(tmp_path / "a.mp4", size=(320, 192), paint=corners), [0.5, 1.5])
    plain, burnt = decode(spec), decode(replace(spec, burn_in=True))
    first, second = map(pixels, burnt.jpegs)
    assert np.abs(first - second)[:24, :80].max() > 100
    assert np.array_equal(first[40:], pixels(plain.jpegs[0])[40:])


@pytest.mark.parametrize(
    "name", ["12:30.mp4", "concat:a|b.mp4", "a #1?%03d.mp4", "-사고 영상.mp4", "wrong.avi"]
)
def test_any_file_name_works(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    make_clip(tmp_path / "a.mp4").rename(name)
    assert_shows(decode(spec_of(type(tmp_path)(name), [1.0])), [1.0])


def truncated_after_index(path):
    data = make_clip(path, 5, muxer_options={"movflags": "faststart"}).read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4])


def blanked(path):
    data = make_clip(path).read_bytes()
    start, end = data.index(b"mdat") + 4, data.rindex(b"moov") - 4
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])


def playlist(text):
    return lambda path: (make_clip(path.parent / "other.ts"), path.write_text(text))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "is empty"),
        (os.mkfifo, "not an ordinary file"),
        (make_cut_off, "cut off"),
        (truncated_after_index, "cut off"),
        (make_audio_only, "sound but no video"),
        (blanked, "no frame that can be decoded"),
        (lambda path: path.write_text("<html>Not found</html>"), "not a video file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (playlist("ffconcat version 1.0\nfile other.ts\n"), "playlist"),
        (playlist("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n"), "playlist"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    make(tmp_path / "bad.mp4")
    with pytest.raises(UnreadableClip, match=rf"bad\.mp4 .*{cause}"):
        probe(tmp_path / "bad.mp4", "bad")


@pytest.mark.parametrize(("limit", "fix"), [("MAX_BYTES", "shorter clips"), ("MAX_PIXELS", "scale it down")])
def test_an_oversized_file_is_refused(tmp_path, monkeypatch, limit, fix):
    monkeypatch.setattr(source, limit, 1000)
    with pytest.raises(UnreadableClip, match=fix):
        probe(make_clip(tmp_path / "a.mp4"), "a")


def test_a_file_that_changed_is_not_sent_under_its_old_hash(tmp_path):
    spec = spec_of(make_clip(tmp_path / "a.mp4"))
    make_clip(tmp_path / "a.mp4", 3)
    with pytest.raises(UnreadableClip, match="changed"):
        decode(spec)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_random_damage_gives_frames_or_our_error(tmp_path, name):
    whole = make_clip(tmp_path / name, 3, options=B_FRAMES).read_bytes()
    chance, read = random.Random(name), 0
    for _ in range(25):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])])
        for _ in range(8):
            data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / name).write_bytes(data)
        try:
            media = decode(replace(spec_of(tmp_path / name), width=64, height=64))
        except UnreadableClip:
            continue
        assert 0 < len(media.jpegs) == len(set(media.times)) <= 8
        read += 1
    assert read


def test_the_contact_sheet_has_every_frame_even_when_the_file_is_sent(tmp_path):
    media = decode(spec_of(make_clip(tmp_path / "a.mp4"), "frames-4", file_fps=2))
    assert media.jpegs == ()
    contact_sheet(media, tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.size == (2 * 164 + 4, 2 * 100 + 4)
    with pytest.raises(SetupError, match="contact sheet"):
        contact_sheet(probe_media(), tmp_path / "missing" / "sheet.png")
