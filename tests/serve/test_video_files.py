"""Files as cameras write them and as copies break them: seen whole, or named."""

import io
import random
import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from cliphive.contracts.errors import UnreadableClip
from cliphive.contracts.media import MediaSpec
from cliphive.serve.video import decode, probe
from cliphive.serve.video.layout import full_size

from tests.support.clips import make_cameras, make_clip, picture, shown_time

NOISE = np.random.default_rng(0).integers(0, 2, (12, 400, 3)).repeat(4, 0).repeat(4, 1) * 220 + 10
CODECS = {
    "h264": {"options": {"preset": "veryfast", "x264-params": "keyint=10:scenecut=0"}},
    "hevc": {
        "codec": "libx265",
        "options": {
            "preset": "ultrafast",
            "x265-params": "log-level=none:keyint=10:open-gop=0:scenecut=0:pools=none",
        },
    },
    "mpeg4": {"codec": "mpeg4", "options": {"g": "10", "b": "400k"}},
}
KINDS = ["h264.mp4", "h264.mkv", "h264.ts", "h264.avi", "h264.flv", "hevc.mp4", "hevc.ts", "mpeg4.avi"]


def busy(time, seed, size):
    """The time above, and below it noise that moves, so that no part of a sound frame is grey."""
    pixels = picture(time, seed, size)
    pixels[48:] = NOISE[:, round(time * 40) :][:, :160]
    return pixels


def watch(path, step=0.5, camera=None):
    clip = probe(path, "clip")
    times = tuple(np.arange(step / 2, clip.duration, step).tolist())
    width, height = full_size(clip.shown(camera))
    return decode(MediaSpec(clip=clip, times=times, width=width, height=height, camera=camera))


def pixels(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)


@pytest.fixture(scope="module", params=KINDS)
def sound(request, tmp_path_factory):
    """A file of 12 s: its suffix, its bytes, and the place and size of each second's keyframe."""
    codec, suffix = request.param.split(".")
    index_first = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = tmp_path_factory.mktemp("sound") / request.param
    make_clip(path, 12, paint=busy, muxer_options=index_first, **CODECS[codec])
    with av.open(str(path)) as container:
        keys = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.is_keyframe]
    return f".{suffix}", path.read_bytes(), keys


def overwritten(data, start, end, filler):
    return data[:start] + filler(end - start) + data[end:]


def noise(count):
    return random.Random(0).randbytes(count)


@pytest.mark.parametrize("rest", [lambda count: b"", bytes, noise], ids=["nothing", "zeros", "noise"])
def test_a_copy_that_stopped_is_named_with_what_is_left(tmp_path, sound, rest):
    suffix, data, keys = sound
    path = tmp_path / f"a{suffix}"
    path.write_bytes(overwritten(data, keys[5][0] + 100, len(data), rest))
    with pytest.raises(UnreadableClip, match=r"a\.\w+ is (cut off|damaged).*ffmpeg -i FILE -t [45]\.\d"):
        watch(path)


@pytest.mark.parametrize("filler", [bytes, noise])
def test_a_long_stretch_that_cannot_be_decoded_is_named(tmp_path, sound, filler):
    suffix, data, keys = sound
    path = tmp_path / f"a{suffix}"
    path.write_bytes(overwritten(data, keys[4][0], keys[8][0], filler))
    with pytest.raises(UnreadableClip, match=r"is (damaged: nothing from|cut off after) [34]\.\d"):
        watch(path)


@pytest.mark.parametrize("second", [0, 4])
@pytest.mark.parametrize(("filler", "part"), [(bytes, (0.3, 0.95)), (noise, (0.25, 0.5))])
def test_a_damaged_keyframe_never_goes_out_grey(tmp_path, sound, second, filler, part):
    suffix, data, keys = sound
    place, size = keys[second]
    path = tmp_path / f"a{suffix}"
    path.write_bytes(overwritten(data, *(place + round(size * share) for share in part), filler))
    media = watch(path)
    assert len(media.jpegs) >= 20
    assert max((np.abs(pixels(jpeg) - 129) <= 8).all(-1).mean() for jpeg in media.jpegs) < 0.25


def x265(params):
    return {"codec": "libx265", "options": {"x265-params": f"log-level=none:pools=none:keyint=10:{params}"}}


UNSIZED = {
    "a.h264": CODECS["h264"],
    "a.hevc": x265("open-gop=1"),
    "a.ts": CODECS["hevc"],
    "a.mpg": {"codec": "mpeg2video", "options": {"bf": "2", "g": "10"}},
    "a.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "a.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}, **CODECS["h264"]},
    "a.webm": {"codec": "libvpx", "options": {"g": "10", "b": "1M"}, "muxer_options": {"live": "1"}},
}


def restless(time, seed, size):
    pixels = picture(time, seed, size)
    pixels[48:] = (
        np.random.default_rng(round(time * 10)).integers(0, 256, (24, 80, 3)).repeat(2, 0).repeat(2, 1)
    )
    return pixels


@pytest.fixture(scope="module", params=UNSIZED)
def unsized(request, tmp_path_factory):
    """A file of 12 s: its name, its bytes, and places inside the frames at 4 and 8 s."""
    path = tmp_path_factory.mktemp("unsized") / request.param
    make_clip(path, 12, paint=restless, **UNSIZED[request.param])
    with av.open(str(path)) as container:
        packets = list(container.demux(video=0))
    places = (next(packet.pos for packet in packets[n:] if packet.pos) + 2 * 188 for n in (40, 80))
    return request.param, path.read_bytes(), *places


class TestWithNoStatedLength:
    @pytest.mark.parametrize("rest", [lambda count: b"", bytes, noise], ids=["nothing", "zeros", "noise"])
    def test_a_copy_that_stopped_inside_a_frame_is_named(self, tmp_path, unsized, rest):
        name, data, place, _ = unsized
        (tmp_path / name).write_bytes(overwritten(data, place, len(data), rest))
        with pytest.raises(UnreadableClip, match=r"cut off after [345]\.\d s.*ffmpeg -i FILE"):
            probe(tmp_path / name, "a")

    @pytest.mark.parametrize("filler", [bytes, noise])
    def test_a_lost_stretch_is_named(self, tmp_path, unsized, filler):
        name, data, start, end = unsized
        (tmp_path / name).write_bytes(overwritten(data, start, end, filler))
        with pytest.raises(UnreadableClip, match=r"is (damaged|cut off).*ffmpeg -i FILE -t"):
            watch(tmp_path / name)

    def test_zeros_after_a_whole_recording_are_padding(self, tmp_path, unsized):
        name, data, *_ = unsized
        (tmp_path / name).write_bytes(data + bytes(len(data)))
        assert probe(tmp_path / name, "a").frames == 120

    def test_noise_after_a_whole_frame_is_named(self, tmp_path, unsized):
        name, data, *_ = unsized
        (tmp_path / name).write_bytes(data + noise(len(data)))
        with pytest.raises(UnreadableClip, match="cut off"):
            probe(tmp_path / name, "a")

    @pytest.mark.parametrize("name", UNSIZED)
    @pytest.mark.parametrize("count", [31, 32, 36])
    def test_a_huge_frame_that_is_a_picture_is_sound(self, tmp_path, name, count):
        def flashes(time, seed, size):
            return (restless if round(time * 10) in (15, count - 1) else picture)(time, seed, size)

        assert (
            probe(make_clip(tmp_path / name, count / 10, paint=flashes, **UNSIZED[name]), "a").frames == count
        )


@pytest.mark.parametrize("middle", [b"", b"\xff\xd8\xff\xe0\0\2"], ids=["one packet", "two packets"])
def test_noise_in_bare_mjpeg_is_named_whatever_markers_it_holds(tmp_path, middle):
    path = make_clip(tmp_path / "a.mjpeg", 8, fps=25, paint=restless, codec="mjpeg", pix_fmt="yuvj420p")
    data, size = path.read_bytes(), round(path.stat().st_size * 2.3 / 8)
    for seed in range(100, 125):
        chance = random.Random(seed)
        start = chance.randrange(len(data) // 8, len(data) // 2)
        hole = chance.randbytes(size // 2) + bytes(len(middle) * 500) + middle + chance.randbytes(size // 2)
        path.write_bytes(data[:start] + hole + data[start + len(hole) :])
        with pytest.raises(UnreadableClip, match="is damaged"):
            probe(path, "a")


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg1video"), ("a.vob", "mpeg2video")])
def test_a_program_stream_that_is_cut_between_frames_is_named(tmp_path, name, codec):
    path = make_clip(tmp_path / name, 3, fps=25, codec=codec)
    data = path.read_bytes()
    assert probe(path, "a").frames == 75
    frames = [match.start() for match in re.finditer(b"\0\0\1\0", data)]
    for place in frames[30:40]:
        for into_its_header in (0, 6):
            path.write_bytes(data[: place + into_its_header])
            with pytest.raises(UnreadableClip, match="cut off"):
                probe(path, "a")


@pytest.mark.parametrize("live", ["0", "1"])
@pytest.mark.parametrize("kind", [CODECS["hevc"], {"codec": "libvpx"}], ids=["hevc", "vp8"])
def test_changed_bytes_that_only_matroskas_checksum_shows_are_named(tmp_path, kind, live):
    path = make_clip(tmp_path / "a.mkv", 2, paint=restless, muxer_options={"live": live}, **kind)
    assert probe(path, "a").frames == 20
    with av.open(str(path)) as container:
        place = next(each.pos + each.size // 2 for each in container.demux(video=0) if not each.is_keyframe)
    path.write_bytes(overwritten(path.read_bytes(), place, place + 4, noise))
    with pytest.raises(UnreadableClip, match="checksum fails"):
        probe(path, "a")


def test_fragments_that_stop_short_of_their_index_are_named(tmp_path):
    indexed = {"movflags": "frag_keyframe+empty_moov+dash+global_sidx"}
    data = make_clip(tmp_path / "a.mp4", 8, muxer_options=indexed, **CODECS["h264"]).read_bytes()
    assert probe(tmp_path / "a.mp4", "a").frames == 80
    (tmp_path / "a.mp4").write_bytes(data[: data.index(b"moof", len(data) // 2) - 4])
    with pytest.raises(UnreadableClip, match="cut off"):
        probe(tmp_path / "a.mp4", "a")


@pytest.mark.parametrize("filler", [bytes, noise])
@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
@pytest.mark.parametrize("interval", [10, 40])
def test_a_garbled_vp8_or_vp9_keyframe_never_goes_out(tmp_path, codec, filler, interval):
    options = {"g": str(interval), "keyint_min": str(interval), "deadline": "realtime", "cpu-used": "8"}
    path = make_clip(tmp_path / "a.webm", 9, paint=busy, codec=codec, options=options)
    sound = watch(path, 0.1)
    with av.open(str(path)) as container:
        key = next(packet for packet in container.demux(video=0) if packet.pts == 4000)
    path.write_bytes(
        overwritten(path.read_bytes(), key.pos + key.size // 2, key.pos + key.size * 3 // 4, filler)
    )
    if interval == 40:
        with pytest.raises(UnreadableClip, match=r"nothing from 4\.0 to 7\.9 s"):
            watch(path)
    else:
        assert watch(path, 0.1).jpegs == sound.jpegs[:40] + sound.jpegs[50:]


def test_a_truly_grey_picture_is_sent(tmp_path):
    fog = make_clip(tmp_path / "a.mp4", paint=lambda time, seed, size: np.full((96, 160, 3), 128, np.uint8))
    assert len(watch(fog).jpegs) == 4


def test_a_header_that_is_merely_wrong_and_a_stream_padded_with_zeros_are_sound(tmp_path):
    avi = make_clip(tmp_path / "a.avi", 4, codec="mpeg4")
    data = bytearray(avi.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 600)
    avi.write_bytes(data)
    mkv = make_clip(tmp_path / "a.mkv", 4)
    mkv.write_bytes(mkv.read_bytes().replace(struct.pack(">d", 4000), struct.pack(">d", 60_000)))
    ts = make_clip(tmp_path / "a.ts", 4)
    ts.write_bytes(ts.read_bytes() + bytes(300_000))
    with av.open(str(avi)) as first, av.open(str(mkv)) as second:
        assert (first.streams.video[0].frames, second.duration) == (600, 60e6)
    assert [probe(path, "a").duration for path in (avi, mkv, ts)] == [pytest.approx(4)] * 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_still_picture_of_some_seconds_is_no_damage(tmp_path, name):
    times = [n / 10 for n in (*range(10), *range(60, 70))]
    assert [shown_time(jpeg) for jpeg in watch(make_clip(tmp_path / name, times=times), 1).jpegs] == [
        0.5,
        0.9,
        6.5,
    ]


@pytest.mark.parametrize("second_start", [0, 2, 3600])
@pytest.mark.parametrize(("suffix", "kind"), [(".ts", CODECS["h264"]), (".mpg", {"codec": "mpeg2video"})])
def test_joined_pieces_are_put_end_to_end(tmp_path, suffix, kind, second_start):
    def later(time, seed, size):
        return picture(time + 12, seed, size)

    first = make_clip(tmp_path / f"1{suffix}", 12, fps=25, **kind)
    second = make_clip(tmp_path / f"2{suffix}", 12, fps=25, start=second_start, paint=later, **kind)
    (tmp_path / f"both{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    for step in (1, 11):
        media = watch(tmp_path / f"both{suffix}", step)
        assert media.spec.clip.duration == pytest.approx(24, abs=0.1)
        assert [shown_time(jpeg) for jpeg in media.jpegs] == pytest.approx(media.spec.times, abs=0.13)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_clock_that_jumps_an_hour_is_closed_up(tmp_path, name):
    times = [n / 10 + (3600 if n >= 20 else 0) for n in range(40)]
    path = make_clip(tmp_path / name, times=times, paint=lambda time, *rest: picture(time % 3600, *rest))
    assert [shown_time(jpeg) for jpeg in watch(path, 1).jpegs] == pytest.approx(
        [0.5, 1.5, 2.5, 3.5], abs=0.11
    )


def test_a_bare_stream_with_no_rate_is_taken_at_25(tmp_path):
    options = {"preset": "ultrafast", "x265-params": "vui-timing-info=0:bframes=0:log-level=none:pools=none"}
    media = watch(make_clip(tmp_path / "a.hevc", 16, fps=25, codec="libx265", options=options), 4)
    assert [shown_time(jpeg) for jpeg in media.jpegs] == pytest.approx([2, 6, 10, 14], abs=0.05)


@pytest.mark.parametrize(
    ("transfer", "codes", "expected"),
    [
        (16, (392, 438, 608), (240, 0, 0)),  # BT.709's red, at paper white
        (16, (573, 512, 512), (240, 240, 240)),  # paper white
        (16, (397, 512, 512), (104, 104, 104)),  # BT.2408's 18% grey
        (16, (940, 512, 512), (255, 255, 255)),
        (18, (721, 512, 512), (240, 240, 240)),
        (18, (397, 512, 512), (101, 101, 101)),
    ],
)
def test_hdr_is_tone_mapped(tmp_path, transfer, codes, expected):
    with av.open(str(tmp_path / "a.mkv"), "w") as output:
        stream = output.add_stream("ffv1", 2, width=32, height=32, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.color_primaries, codec.color_trc, codec.colorspace, codec.color_range = 9, transfer, 9, 1
        frame = av.VideoFrame(32, 32, "yuv420p10le")
        frame.colorspace, frame.color_range = 9, 1
        for plane, code in zip(frame.planes, codes, strict=True):
            plane.update(np.full(plane.buffer_size // 2, code, "<u2"))
        output.mux([*stream.encode(frame), *stream.encode()])
    assert list(pixels(watch(tmp_path / "a.mkv").jpegs[0])[9, 9]) == pytest.approx(expected, abs=16)


class TestCameras:
    @pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
    def test_two_are_stacked_at_the_same_moment_and_labelled(self, tmp_path, name):
        path = make_cameras(tmp_path / name, [(160, 96), (160, 96)])
        media = watch(path)
        assert (media.spec.width, media.spec.height, len(media.jpegs)) == (160, 192, 4)
        for number in (1, 2):
            alone = watch(path, camera=number)
            assert alone.times == media.times
            for whole, own in zip(media.jpegs, alone.jpegs, strict=True):
                differs = np.abs(pixels(whole)[96 * (number - 1) : 96 * number] - pixels(own)).max(-1) > 60
                assert differs[80:, :60].mean() > 0.3
                assert differs[:70].mean() < 0.01
        assert len({watch(path, camera=camera).spec.key for camera in (None, 1, 2)}) == 3

    def test_three_fill_a_square_and_keep_their_shapes(self, tmp_path):
        frame = pixels(watch(make_cameras(tmp_path / "a.mp4", [(160, 96), (160, 96), (48, 96)])).jpegs[0])
        lit = frame[150:170].max(-1).mean(0) > 30
        assert frame.shape == (192, 320, 3)
        assert (lit[60:100].all(), lit[:50].any(), lit[110:].any()) == (True, False, False)

    def test_a_smaller_copy_of_one_picture_is_no_camera(self, tmp_path):
        sizes = [(320, 192), (160, 96)]
        assert len(probe(make_cameras(tmp_path / "a.mp4", sizes, seeds=(1, 1)), "a").shown()) == 1
        assert len(probe(make_cameras(tmp_path / "b.mp4", sizes, seeds=(1, 2)), "b").shown()) == 2

    def test_the_clip_lasts_as_long_as_its_longest_camera(self, tmp_path):
        media = watch(make_cameras(tmp_path / "a.mp4", [(160, 96)] * 2, seconds=(1, 3)))
        assert media.times == pytest.approx([0.2, 0.7, 1.2, 1.7, 2.2, 2.7])

    @pytest.mark.parametrize("short", [0, 1])
    @pytest.mark.parametrize(("start", "end"), [(4, 6), (0, 2)])
    def test_one_that_is_off_is_black_and_costs_the_other_nothing(self, tmp_path, short, start, end):
        starts, ends = (
            [value if n == short else usual for n in (0, 1)] for value, usual in ((start, 0), (end, 6))
        )
        media = watch(make_cameras(tmp_path / "a.mkv", [(160, 96)] * 2, starts=starts, seconds=ends), 2)
        assert media.times == pytest.approx([1, 3, 5])
        lit = [[pixels(jpeg)[96 * n :][:40].max() > 200 for jpeg in media.jpegs] for n in (short, 1 - short)]
        assert lit == [[start < time < end for time in (1, 3, 5)], [True] * 3]


def test_a_joined_piece_that_is_another_stream_is_another_camera(tmp_path):
    first = make_clip(tmp_path / "1.ts", 10, paint=busy)
    second = make_clip(tmp_path / "2.ts", 10, paint=busy, start=10, muxer_options={"mpegts_start_pid": "400"})
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    clip = probe(tmp_path / "both.ts", "a")
    assert [round(camera.end - clip.start) for camera in clip.shown()] == [10, 20]
    assert clip.duration == pytest.approx(20)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.wmv", {"codec": "wmv2"}),
        ("a.ogv", {"codec": "libvpx"}),
        ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"}),
        ("a.mp4", {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}, **CODECS["h264"]}),
    ],
)
def test_other_containers_show_a_cut_too(tmp_path, name, kind):
    data = make_clip(tmp_path / name, 8, paint=busy, **kind).read_bytes()
    assert probe(tmp_path / name, "a").duration == pytest.approx(8, abs=0.11)
    for share in (0.3, 0.5, 0.8):
        (tmp_path / name).write_bytes(data[: int(len(data) * share)])
        with pytest.raises(UnreadableClip, match=r"cut off|cannot be read past"):
            watch(tmp_path / name)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.flv", "libx264"), ("a.wmv", "wmv2")])
def test_joined_files_that_cannot_be_read_as_one_are_never_answered_from_the_first(tmp_path, name, codec):
    path = make_clip(tmp_path / name, 4, codec=codec)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(UnreadableClip, match=r"cannot be read past 4\.0 s"):
        watch(path)


def test_a_broken_fragment_does_not_end_a_clip_unseen(tmp_path):
    fragmented = {"movflags": "frag_keyframe+empty_moov"}
    data = make_clip(tmp_path / "a.mp4", 8, muxer_options=fragmented, **CODECS["h264"]).read_bytes()
    place = data.index(b"moof", len(data) // 3) - 4
    (tmp_path / "a.mp4").write_bytes(overwritten(data, place, place + 512, bytes))
    with pytest.raises(UnreadableClip, match=r"cut off after [23]\.0 s"):
        watch(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ts", {}),
        ("a.ts", {"muxrate": "2M"}),
        ("a.m2ts", {}),
        ("a.wmv", {}),
        ("a.mkv", {}),
        ("a.mp4", {}),
        ("a.avi", {}),
    ],
)
def test_sound_that_runs_through_a_pause_and_past_the_end_is_no_damage(tmp_path, name, options):
    with av.open(str(tmp_path / name), "w", options=options) as output:
        video = output.add_stream("wmv2" if name == "a.wmv" else "mpeg2video", 25, width=160, height=96)
        audio = output.add_stream("mp2", 32_000, layout="mono")
        for tick in range(25 * 14):
            if tick < 50 or 150 <= tick < 200:
                frame = av.VideoFrame.from_ndarray(picture(tick // 25), format="rgb24")
                frame.pts = tick
                output.mux(video.encode(frame))
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 1280), np.int16), format="s16", layout="mono")
            sound.sample_rate, sound.pts, sound.time_base = 32_000, tick * 1280, Fraction(1, 32_000)
            output.mux(audio.encode(sound))
        output.mux([*video.encode(), *audio.encode()])
    assert watch(tmp_path / name).spec.clip.duration == pytest.approx(8, abs=0.1)


def test_a_file_that_is_sent_whole_is_checked_too(tmp_path):
    data = make_clip(tmp_path / "a.mp4", 12, paint=busy, **CODECS["h264"]).read_bytes()
    (tmp_path / "a.mp4").write_bytes(overwritten(data, len(data) // 3, len(data) * 2 // 3, noise))
    with pytest.raises(UnreadableClip, match="is damaged"):
        decode(MediaSpec(clip=probe(tmp_path / "a.mp4", "a"), times=(1,), width=160, height=96, file_fps=2))
