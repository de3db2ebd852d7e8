"""Reading 1,000 flagged frames of a long video, against decoding all of it.

python -m benchmarks.speed.video FOLDER

The video is generated: one stretch of drifting texture with sensor noise, encoded as H.264 with
x264's default keyframe interval and B-frames, and repeated without encoding again. Times are CPU
times, with one decoder thread. A last video of 12 hours has small frames, to spare the disk.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from storage.frames.video import Video

SIDE, SMALL_SIDE, RATE, STRETCH = 336, 48, 35, 250
FRAMES, TWELVE_HOURS = 100_000, 12 * 3600 * RATE
RUNS, RUN_LENGTH = 100, 10


def write_stretch(path: Path, side: int) -> None:
    rng = np.random.default_rng(0)
    tissue = np.full((2 * side, 2 * side, 3), (170.0, 100.0, 70.0))
    for cells, contrast in ((8, 30), (40, 12), (160, 6)):
        layer = Image.fromarray(rng.normal(0, contrast, (cells, cells)).astype(np.float32))
        tissue += np.asarray(layer.resize(tissue.shape[:2], Image.Resampling.BICUBIC))[..., None]
    corners = (side // 2 + rng.integers(-8, 9, (STRETCH, 2)).cumsum(axis=0)).clip(0, side)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, options={"crf": "20", "sc_threshold": "0"})
        stream.width = stream.height = side
        for top, left in corners:
            view = tissue[top : top + side, left : left + side] + rng.normal(0, 3, (side, side, 3))
            frame = av.VideoFrame.from_ndarray(view.clip(0, 255).astype(np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_video(folder: Path, frames: int, side: int) -> Path:
    stretch, path = folder / "stretch.mp4", folder / f"{frames}.mp4"
    write_stretch(stretch, side)
    with av.open(stretch) as source, av.open(path, "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for start in range(0, frames, STRETCH):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.pts is not None and packet.dts is not None and packet.time_base:
                    shift = int(Fraction(start, RATE) / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    container.mux(packet)
    return path


def read_flagged(path: Path) -> None:
    video = Video.open(path)
    runs = np.random.default_rng(0).choice(len(video) // RUN_LENGTH, RUNS, replace=False)
    with video.reader() as reader:
        for start in np.sort(runs) * RUN_LENGTH:
            for number in range(start, start + RUN_LENGTH):
                reader.read(number)


def decode_all(path: Path) -> None:
    """The baseline only decodes: unlike the reader, it converts and hashes nothing."""
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def measure(work: Callable[[Path], None], path: Path, label: str) -> float:
    """Run `work` in a new process, which has no index cached. Print and return its CPU time."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, peak = pool.apply(_measure, (work, path))
    print(f"{label}: {seconds:.1f} s, peak memory {peak:.0f} MiB", flush=True)
    return seconds


def _measure(work: Callable[[Path], None], path: Path) -> tuple[float, float]:
    start = time.process_time()
    work(path)
    seconds = time.process_time() - start
    # getrusage would include the parent's peak.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return seconds, int(peak) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the videos are written")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{RUNS} runs of {RUN_LENGTH} frames; H.264, {SIDE} px, a keyframe every {STRETCH}")
    short, long = (write_video(folder, frames, SIDE) for frames in (FRAMES // 10, FRAMES))
    measure(read_flagged, short, f"open and read, {FRAMES // 10:,} frames")
    reading = measure(read_flagged, long, f"open and read, {FRAMES:,} frames")
    decoding = measure(decode_all, long, f"decode all {FRAMES:,} frames")
    print(f"ratio {reading / decoding:.3f} (target: under 0.25)")
    longest = write_video(folder, TWELVE_HOURS, SMALL_SIDE)
    measure(read_flagged, longest, f"open and read, {TWELVE_HOURS:,} frames of {SMALL_SIDE} px")


if __name__ == "__main__":
    main()
