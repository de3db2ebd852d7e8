"""A video's frames are decoded once, and leave nothing behind."""

import pytest

from storage.errors import InputError
from storage.frames import kept
from storage.frames.sources import Frame, FrameReader
from storage.tables.inspection import inspect_frames
from tests.storage.frames.test_video import HEIGHT, WIDTH, number_on, write


def inspected(video, numbers):
    frames = [Frame(str(video), number=number) for number in numbers]
    found = zip(frames, inspect_frames(frames, known=()), strict=True)
    return [frame._replace(frame_hash=own.frame_hash) for frame, own in found]


def pictures(frames):
    with FrameReader() as reader:
        return [reader.loader(frame)() for frame in frames]


def test_kept_frames_are_the_decoded_ones_and_no_file_shows_them(tmp_path):
    video = write(tmp_path / "a.mp4")
    with kept.keeping_frames(tmp_path / "new" / "result"):
        frames = inspected(video, range(90))
        video.rename(moved := tmp_path / "b.mp4")
        read = pictures(frames)
        assert list(tmp_path.iterdir()) == [moved]
    assert list(map(number_on, read)) == list(range(90))
    with pytest.raises(InputError, match="missing"):
        pictures(frames)
    moved.rename(video)
    assert [own.tobytes() for own in read] == [own.tobytes() for own in pictures(frames)]


def test_frames_that_find_no_room_are_decoded_again(tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 2 * 3 * WIDTH * HEIGHT)
    with kept.keeping_frames(tmp_path):
        frames = inspected(write(tmp_path / "a.mp4"), [5, 40, 80])
        assert [own.frame_hash in kept.kept_frames.get() for own in frames] == [True, True, False]
        assert list(map(number_on, pictures(frames))) == [5, 40, 80]
