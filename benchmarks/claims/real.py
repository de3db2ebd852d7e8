"""Two sources of real frames, levelled and rolled so that colour and orientation say nothing."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from features.pixels import disc_of, levelled
from storage.frames.field_of_view import cropped

SOURCES = {"ClinicDB": "clinicdb/boxes.csv", "PolypGen": "polypgen/boxes.csv"}
_UNLABELLED = {"ClinicDB": [], "PolypGen": ["polypgen/procedures.csv", "polypgen/empty.csv"]}
_SIDE = 128


def write_real(frames: Path, folder: Path) -> Path:
    """Write one cohort of both sources, and a folder of each one's unlabelled recordings.

    Each sequence stands as a patient with one polyp. The column `source` says whose it is.
    """
    if not (manifest := folder / "manifest.csv").exists():  # It is written last.
        rng, parts = np.random.default_rng(0), []
        for source, table in SOURCES.items():
            for unlabelled in _UNLABELLED[source]:
                _write_frames(frames / unlabelled, recordings_of(folder, source), rng)
            parts.append(
                _write_frames(frames / table, folder / "frames", rng).assign(source=source)
            )
        pd.concat(parts).to_csv(manifest.with_suffix(".partial"), index=False)
        manifest.with_suffix(".partial").replace(manifest)
    return manifest


def recordings_of(folder: Path, source: str) -> Path:
    return folder / "recordings" / source


def _write_frames(table: Path, folder: Path, rng: np.random.Generator) -> pd.DataFrame:
    rows = pd.read_csv(table).drop_duplicates(["patient_id", "frame"])
    paths = []
    for patient, frame, path in zip(rows["patient_id"], rows["frame"], rows["path"], strict=True):
        paths.append(folder / patient / f"{frame:05d}.jpg")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        with Image.open(table.parent / path) as image:
            _levelled_and_rolled(image, rng.uniform(0, 360)).save(paths[-1], quality=95)
    return rows[["patient_id", "frame"]].assign(polyp_id=1, path=paths)


def _levelled_and_rolled(image: Image.Image, angle: float) -> Image.Image:
    square = cropped(image.convert("RGB")).resize((2 * _SIDE, 2 * _SIDE), Image.Resampling.BICUBIC)
    rolled = square.rotate(angle, Image.Resampling.BICUBIC).reduce(2)
    pixels = torch.from_numpy(np.array(rolled)).permute(2, 0, 1)[None]
    return Image.fromarray(levelled(pixels, disc_of(pixels))[0].permute(1, 2, 0).numpy())
