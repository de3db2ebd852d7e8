"""What one pass over a video's packets tells: that it is whole, its frames, times and keyframes.

Frames are numbered by counting packets, never from timestamps, which AVI and MPEG files lack and
others get wrong. The count assumes a frame to a packet. Where the codec, the packets or the first
frames cast doubt on that, the whole video is decoded once to count.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from storage.errors import InputError
from storage.files.s3 import Place, size_of
from storage.frames.images import MAX_PIXELS

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer

MAX_FRAMES = 10_000_000  # 79 hours at 35 frames a second.
MAX_REORDER = 16  # The most frames that are stored after a frame and shown before it.
REMEDY = "Copy or export the recording again."
_FORMATS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,m4v"  # None of them opens a second file.
_REORDERING = frozenset({"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"})
_IN_ORDER = frozenset(
    {"av1", "ffv1", "ffvhuff", "huffyuv", "mjpeg", "png", "prores", "rawvideo", "utvideo", "vp9"}
)
_UNCODED_BYTES = 12  # An MPEG-4 packet this small may say "no new picture", and give no frame.
_KEYFRAME_SPACING = 8  # Keeps the index small when every frame is a keyframe.
_UNKNOWN = -(2**63)
_KEYFRAME = np.dtype([("packet", "i4"), ("size", "i4"), ("position", "i8"), ("stamp", "i8")])


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Packets are numbered from 0 as they are stored, and frames as they are shown."""

    ticks: np.ndarray  # (frame,) the time since the first frame, in units of `tick` seconds
    tick: Fraction
    yields: np.ndarray  # (packet,) how many frames each packet gives; nearly always one
    keyframes: np.ndarray  # (keyframe,) records; `position` is negative if it cannot be sought
    frames_before: np.ndarray  # (keyframe,) how many frames the packets before each one give
    reorders: bool
    stored_size: tuple[int, int]
    display: tuple[int, ...]  # The signs of a, b, c and d in the display matrix.


class _Packets(NamedTuple):
    pts: np.ndarray
    dts: np.ndarray
    yields: np.ndarray
    keyframes: np.ndarray
    smallest: int


def open_container(path: Place) -> InputContainer:
    """Open a video file. Playlists, and other formats that name further inputs, fail."""
    import av

    allowed = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    source = f"file:{path.absolute()}" if isinstance(path, Path) else path.open()
    container = av.open(source, "r", container_options=allowed, metadata_errors="replace")
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise InputError(f"{path} has no video stream that can be decoded. {REMEDY}")
    decoder = container.streams.video[0].codec_context
    decoder.thread_count = 1  # With threads, decoders report less of the damage that they meet.
    # H.264 flags its damaged frames, and would "explode" on harmless faults after a seek.
    decoder.options = {} if decoder.name == "h264" else {"err_detect": "crccheck+explode"}
    return container


def demux(container: InputContainer) -> Iterator[Packet]:
    """Yield the video's packets from where the container stands."""
    return (packet for packet in container.demux(video=0) if packet.size)


def decode(
    container: InputContainer, packets: Iterable[Packet], *, first: int = 0
) -> Iterator[tuple[int, VideoFrame]]:
    """Yield frames as shown, each with its packet's number. The packets count from `first`."""
    decoder = container.streams.video[0].codec_context
    decoder.flush_buffers()
    number = first
    for number, packet in enumerate(packets, first):
        packet.pts = number  # The decoder hands it on to the frame, through any reordering.
        for frame in decoder.decode(packet):
            yield number if frame.pts is None else frame.pts, frame
    for frame in decoder.decode(None):
        yield number if frame.pts is None else frame.pts, frame


def build_index(path: Place) -> VideoIndex:
    """Index a video. Errors of PyAV and of the file system are the caller's to word."""
    if _is_cut_off(path):
        raise _cut_off(path)
    with open_container(path) as container:
        stream = container.streams.video[0]
        if stream.width * stream.height > MAX_PIXELS:
            raise InputError(f"{path} has frames of more than {MAX_PIXELS:,} pixels, the limit.")
        codec = stream.codec_context.codec.canonical_name
        packets = _scan(path, container)
        # FFmpeg guesses a rate from the timestamps, which is too low when most frames have none.
        rate = stream.codec_context.framerate or stream.guessed_rate or Fraction(25)
        kind, unit = container.format.name, stream.time_base or Fraction(1, 90_000)
    yields = _count_frames(path, packets, codec)
    if not yields.any():
        raise InputError(f"{path} has no frame that can be decoded. {REMEDY}")
    ticks, tick = _times(packets, yields, kind=kind, unit=unit, rate=rate)
    with open_container(path) as container:
        _, frame = next(decode(container, demux(container)))
    keyframes = packets.keyframes[yields[packets.keyframes["packet"]] == 1]
    before = np.cumsum(yields, dtype=np.int32)[keyframes["packet"]] - 1
    size = frame.width, frame.height
    reorders = codec not in _IN_ORDER
    return VideoIndex(ticks, tick, yields, keyframes, before, reorders, size, _display(frame))


def _scan(path: Place, container: InputContainer) -> _Packets:
    pts, dts, yields, keys = array("q"), array("q"), array("B"), array("q")
    smallest, position, ascending, last_key, packet = 2**31, -1, True, -_KEYFRAME_SPACING, None
    for number, packet in enumerate(demux(container)):
        if number == MAX_FRAMES:
            raise InputError(f"{path} has more than {MAX_FRAMES:,} frames, the limit. Split it.")
        pts.append(_UNKNOWN if packet.pts is None else packet.pts)
        dts.append(_UNKNOWN if packet.dts is None else packet.dts)
        yields.append(not packet.is_discard)
        smallest = min(smallest, packet.size)
        if packet.pos is not None:
            ascending, position = ascending and packet.pos > position, packet.pos
        if packet.is_keyframe and number >= last_key + _KEYFRAME_SPACING:
            last_key, stamp = number, max(pts[-1], dts[-1])
            known = packet.pos is not None and stamp != _UNKNOWN
            keys.extend((number, packet.size, position if known else -1, stamp))
    raw = container.streams.video[0].codec_context.name == "rawvideo"
    # Some programs reserve a copy's whole length first, so what is missing reads as zeros.
    if packet is not None and (packet.is_corrupt or not (raw or any(bytes(packet)))):
        raise _cut_off(path)
    keyframes = np.empty(len(keys) // 4, _KEYFRAME)
    for column, name in enumerate(("packet", "size", "position", "stamp")):
        keyframes[name] = keys[column::4]
    if not ascending:  # An edit list may play a packet twice, so its position does not name it.
        keyframes["position"] = -1
    return _Packets(np.asarray(pts), np.asarray(dts), np.asarray(yields), keyframes, smallest)


def _count_frames(path: Place, packets: _Packets, codec: str) -> np.ndarray:
    """Return how many frames each packet gives, decoding no more than it takes to know."""
    doubtful = codec == "mpeg4" and packets.smallest <= _UNCODED_BYTES
    if codec in _REORDERING | _IN_ORDER and len(packets.keyframes) and not doubtful:
        # A video that was cut from a longer one starts with packets that cannot be decoded.
        start = max(int(packets.keyframes["packet"][0]), int(packets.yields.argmax()))
        settled = start + 1 + (MAX_REORDER if codec in _REORDERING else 0)
        head, interlaced = _decode_to_count(path, packets.yields[: settled + 8])
        fields = interlaced and codec == "h264"  # Each field may have a packet of its own.
        if not fields and np.array_equal(head[settled:], packets.yields[settled : len(head)]):
            return np.concatenate([head, packets.yields[len(head) :]])
    return _decode_to_count(path, packets.yields)[0]


def _decode_to_count(path: Place, expected: np.ndarray) -> tuple[np.ndarray, bool]:
    yields, interlaced = np.zeros_like(expected), False
    with open_container(path) as container:
        for number, frame in decode(container, islice(demux(container), len(expected))):
            yields[number] += 1
            interlaced |= bool(frame.interlaced_frame)
    return yields, interlaced


def _times(
    packets: _Packets, yields: np.ndarray, *, kind: str, unit: Fraction, rate: Fraction
) -> tuple[np.ndarray, Fraction]:
    """Return each frame's time in the fewest bytes: from timestamps, or else the frame rate."""
    stamps = np.repeat(packets.pts, yields)
    lag = 2 * MAX_REORDER + 1
    # FFmpeg guesses presentation times for AVI, and for the MPEG packets that have none.
    usable = kind != "avi" and _UNKNOWN not in stamps and (stamps[lag:] >= stamps[:-lag]).all()
    stamps.sort()
    if not usable or (kind == "mpeg" and (stamps[1:] == stamps[:-1]).any()):
        stamps = _fill_gaps(np.repeat(packets.dts, yields), float(1 / (rate * unit)))
    stamps -= stamps[0]
    common = int(np.gcd.reduce(stamps)) or 1
    stamps //= common
    return stamps.astype(np.min_scalar_type(stamps[-1])), unit * common


def _fill_gaps(stamps: np.ndarray, step: float) -> np.ndarray:
    """Interpolate unknown timestamps. If the clock ever runs backwards, use `step` alone."""
    steady = np.arange(len(stamps)) * step
    known = np.flatnonzero(stamps != _UNKNOWN)
    if len(known) and (np.diff(stamps[known]) >= 0).all():
        steady += np.interp(np.arange(len(stamps)), known, stamps[known] - steady[known])
    return steady.round().astype(np.int64)


def _display(frame: VideoFrame) -> tuple[int, ...]:
    """Return the nearest quarter turn or mirroring."""
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1, 0, 0, 1
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
    return tuple(np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)).tolist())


def _cut_off(path: Place) -> InputError:
    return InputError(f"{path} is cut off, as by an interrupted copy. {REMEDY}")


def _is_cut_off(path: Place) -> bool:
    """Whether the file ends before its own structure does. FFmpeg reads such files silently."""
    size = size_of(path)
    with path.open("rb") as file:
        start = file.read(12)
        if start[:4] == b"RIFF":
            return _avi_is_cut_off(file, size)
        if start[:4] == b"\x1a\x45\xdf\xa3":
            return _mkv_is_cut_off(file, size)
        return start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide") and _mp4_is_cut_off(file, size)


def _mp4_is_cut_off(file: BinaryIO, size: int) -> bool:
    at, seen = 0, set()
    while at + 8 <= size:
        file.seek(at)
        header = file.read(16)
        length, name = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        if at + length > size and name in (b"moov", b"moof", b"mdat"):
            return True
        if name in (b"moov", b"mdat"):
            seen.add(name)
        if length < 8:  # Zero means "to the end of the file".
            break
        at += length
    return len(seen) < 2


def _avi_is_cut_off(file: BinaryIO, size: int) -> bool:
    at = end = 0
    while at + 8 <= size:
        file.seek(at)
        name, length = file.read(4), int.from_bytes(file.read(4), "little")
        if at >= end and name != b"RIFF":
            break
        if length == 0xFFFFFFFF:  # Written to a pipe, so the lengths were never filled in.
            return False
        if name == bytes(4) or at + 8 + length > size:
            return True
        if name == b"RIFF":
            at, end = at + 12, at + 8 + length
        else:
            at += 8 + length + length % 2
    return False


def _mkv_is_cut_off(file: BinaryIO, size: int) -> bool:
    at, end = 0, size
    while at < end:
        file.seek(at)
        header = file.read(12).ljust(13, b"\0")
        name_bytes = 9 - header[0].bit_length()
        length_bytes = 9 - header[name_bytes].bit_length()
        if name_bytes > 4 or length_bytes > 8:
            return not header[0]
        unknown = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(header[name_bytes : name_bytes + length_bytes]) & unknown
        at += name_bytes + length_bytes
        if length == unknown:  # Recorded live: go on with the elements inside it.
            continue
        if at + length > size:
            return True
        if header[:4] == b"\x18\x53\x80\x67":  # The segment, which holds everything else.
            end = at + length
        else:
            at += length
    return False
