"""Videos of people: converting beside ffmpeg, a take of an hour, and the face detector."""

import importlib.util
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from measure import RIGSYNC, ROOT, Row, UnavailableError, run

from rigsync.bags.images.face_detector import find_faces, has_detector
from rigsync.bags.opening import open_bag
from rigsync.datasets.lerobot.video import CODECS, X264_TUNING
from rigsync.episodes.recording import Recording

sys.path.append(str(ROOT / "test"))
from made_videos import SIDE, Device, World, portrait

SECONDS = 15
# How long the longer take of 1080p is. An hour takes over 20 minutes to convert.
LONG_MINUTES = float(os.environ.get("RIGSYNC_BENCH_MINUTES", 1))
FULL_HD, SOUND_HZ = (1920, 1080), 16_000


def speed(scratch):
    if not shutil.which("ffmpeg"):
        raise UnavailableError("it needs ffmpeg")
    world = World(0, SECONDS, claps_s=(1.0, SECONDS - 1))
    for name, device in ("head", Device()), ("side", SIDE):
        _film(scratch / f"take/{name}.mp4", world, device, FULL_HD)
    ours = _convert(scratch, "take")
    settings = {key: value for key, value in CODECS["h264"].items() if key != "codec"} | X264_TUNING
    options = [text for key, value in settings.items() for text in (f"-{key}", value)]

    def bare(path):
        codec = "-an", "-c:v", "libx264", "-threads", 1, *options
        return run("ffmpeg", "-v", "error", "-threads", 1, "-i", path, *codec, scratch / path.name)

    with ThreadPoolExecutor() as pool:
        theirs_s = sum(cost.cpu_s for cost in pool.map(bare, (scratch / "take").glob("*.mp4")))
    ratio = ours.cpu_s / theirs_s
    case = f"Synchronise, check and convert {SECONDS} s of two 1080p cameras, without blur"
    figures = f"{ours.cpu_s:.1f} s CPU", f"ffmpeg: {theirs_s:.1f} s CPU", f"{ratio:.2f} times"
    yield Row(case, *figures, "1.3 times", ratio <= 1.3)


def memory(scratch):
    """A square moves over grey, which is quick to encode. The long take is that in chapters."""
    (scratch / "short").mkdir()
    with av.open(str(scratch / "short/head.mp4"), "w") as file:
        video = file.add_stream("libx264", 30, options={"preset": "ultrafast", "g": "30"})
        video.width, video.height = FULL_HD
        for number in range(30 * SECONDS):
            planes = np.full((video.height * 3 // 2, video.width), 128, np.uint8)
            planes[400:600, 3 * number : 3 * number + 200] = 200
            file.mux(video.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        file.mux(video.encode())
    (scratch / "long").mkdir()
    for chapter in range(round(LONG_MINUTES * 60 / SECONDS)):
        os.link(scratch / "short/head.mp4", scratch / f"long/head_ch{chapter + 1}.mp4")
    short_mb, long_mb = (_convert(scratch, name).peak_mb for name in ("short", "long"))
    case = f"Peak memory for {LONG_MINUTES:g} min of one 1080p camera"
    figures = f"{long_mb:.0f} MB", f"{SECONDS} s: {short_mb:.0f} MB", f"{long_mb / short_mb:.2f}"
    yield Row(case, *figures, "flat", long_mb < 1.2 * short_mb)


def hour(scratch):
    world, side = World(1, 3600, claps_s=(8.0, 3595.0), knocks=20), Device(4.4137, 100)
    for name, device in ("head", Device()), ("side", side):
        _film(scratch / f"take/{name}.mp4", world, device, (32, 32))
    cost = _convert(scratch, "take", "--cut", "0-900,900-1800,1800-2700,2700-")
    recording = Recording(open_bag(scratch / "take"))
    found_s = (recording.samples["side"].stamps_ns - recording.origin_ns) / 1e9
    error_ms = 1e3 * np.abs(found_s - side.true_s(np.arange(len(found_s)) / 30)).max()
    case = "Worst error in an hour, with clocks 100 ppm apart"
    yield Row(case, f"{error_ms:.2f} ms", target="half a frame", met=error_ms < 1e3 / 60)
    yield Row("Convert that hour of two 32x32 cameras", f"{cost}, {cost.peak_mb:.0f} MB")


def faces(scratch):
    if not (has_detector() and (package := importlib.util.find_spec("skimage"))):
        raise UnavailableError("it needs the extra 'faces', and scikit-image for its LFW subset")
    crops = np.load(Path(package.submodule_search_locations[0], "data/lfw_subset.npy"))
    for side_px in 24, 32, 48, 96:
        shares = [_count_found(part, side_px) for part in (crops[:100], crops[100:])]
        case = f"LFW faces of {side_px} px in a 1080p frame"
        yield Row(case, "{} of 100 found, and {} of 100 crops without one".format(*shares))
    for size in (640, 480), FULL_HD:
        frame = av.VideoFrame.from_ndarray(cv2.resize(portrait(), size), "rgb24")
        frame, began_s = frame.reformat(format="yuv420p"), time.process_time()
        for number in range(18):
            find_faces(frame, looks_closely=number % 6 == 0)  # As often as at 30 fps.
        cost_ms = (time.process_time() - began_s) / 18 * 1e3
        yield Row("Finding the faces in a {}x{} frame".format(*size), f"{cost_ms:.0f} ms CPU")


def _count_found(crops, side_px):
    """Lay the crops out on grey, 50 to a frame, and count those whose middle is in a box."""
    count = 0
    for batch in np.split(crops, 2):
        canvas, middles = np.full(FULL_HD[::-1], 110, np.uint8), []
        for number, crop in enumerate(batch):
            left, top = 48 + 190 * (number % 10), 60 + 210 * (number // 10)
            face = cv2.resize((255 * crop).astype(np.uint8), (side_px,) * 2, interpolation=2)
            canvas[top : top + side_px, left : left + side_px] = face
            middles.append(np.add((left, top), side_px / 2) / FULL_HD)
        boxes = find_faces(av.VideoFrame.from_ndarray(canvas, "gray"), looks_closely=True)
        count += sum(
            any(box.left < x < box.right and box.top < y < box.bottom for box in boxes)
            for x, y in middles
        )
    return count


def _convert(scratch, name, *options):
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    out = "--task", "fold", "--keep-faces", "--out", scratch / f"{name}-out"
    return run(RIGSYNC, "convert", scratch / name, *out, "--allow", "review", *options)


def _film(path, world, device, size):
    """Write 30 fps in BT.709, which repeats one second of video, and sound that does not repeat."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(loop := path.parents[1] / "loop.mp4"), "w") as file:
        video = file.add_stream("libx264", 30, options={"preset": "veryfast", "bf": "0"})
        video.width, video.height = size
        video.codec_context.colorspace = 1
        grain = np.random.default_rng(0)
        for time_s in np.arange(30) / 30:
            pixels = cv2.resize(world.frame(time_s, is_handheld=True), size)
            pixels += grain.integers(0, 6, pixels.shape, np.uint8) * (pixels < 250)
            file.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(video.encode())
    with av.open(str(loop)) as source, av.open(str(path), "w") as file:
        video = file.add_stream_from_template(source.streams.video[0])
        audio = file.add_stream("aac", SOUND_HZ, layout="mono", options={"aac_coder": "fast"})
        packets = [bytes(packet) for packet in source.demux(video=0) if packet.size]
        for second in range(round(device.own_s(world.seconds))):
            for number, data in enumerate(packets):
                packet = av.Packet(data)
                packet.stream, packet.time_base = video, Fraction(1, 30)
                packet.pts = packet.dts = 30 * second + number
                packet.duration, packet.is_keyframe = 1, number == 0
                file.mux(packet)
            own_s = second + np.arange(SOUND_HZ) / SOUND_HZ
            heard = world.sound(device, own_s, round(device.ppm)).astype(np.float32)
            block = av.AudioFrame.from_ndarray(heard[None], "fltp", "mono")
            block.sample_rate, block.pts = SOUND_HZ, second * SOUND_HZ
            file.mux(audio.encode(block))
        file.mux(audio.encode())
