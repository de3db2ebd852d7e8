"""`make bench`: heads and extraction on the CPU, against the plain baselines.

Both sides get every core: a baseline as threads of one process, and ours as the local cluster
does, with a process for each core. Start-up and Prefect are left out; paper_size.py has them.
"""

import os
import tempfile
import time
from functools import cache
from multiprocessing import get_context
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np
import torch
from dask.system import CPU_COUNT
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines import PlainExtractor, plain_fit
from benchmarks.workloads import HEADS, PAPER_EXEMPLARS, interleaved, paper_folds
from features.checkpoints import Checkpoint, find_checkpoint
from features.devices import native_precision
from features.encoder import Encoder
from flows.runtime.workers.local import KEEP_MEMORY
from miv.settings import HeadSettings, TrainingSettings
from miv.training.trainer import fit_heads
from storage.cohorts.cohort import read_cohort
from storage.cohorts.synthetic.cohorts import write_cohort
from storage.files.identity import as_record
from storage.files.layout import Workspace
from storage.frames.sources import Frame
from storage.store.encoded_frames import EncodedFrames, save_part
from storage.store.feature_set import Encoded
from storage.store.feature_store import FeatureStore
from storage.store.publishing import publish

ROUNDS = 3
TRAINING = TrainingSettings(epochs=2)
CPU = torch.device("cpu")
PRECISION = native_precision(CPU)
MODEL = "resnet50.a1_in1k"
PLAIN_BATCH = 16

_workload, _encoder = cache(paper_folds), cache(Encoder)


def _product_rate(_worker: int) -> float:
    """Give one core's best rate of matrix products, in FLOP/s."""
    matrix, seconds = torch.randn(1024, 1024).to(getattr(torch, PRECISION)), []
    for _ in range(40):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(seconds)


def _fit(head: HeadSettings) -> None:
    embeddings, folds = _workload()
    settings = {"head": head, "exemplars": PAPER_EXEMPLARS, "training": TRAINING}
    list(fit_heads(embeddings, folds[:1], **settings, bfloat16=PRECISION == "bfloat16"))


def _fit_operations(head: HeadSettings) -> int:
    with FlopCounterMode(display=False) as counter:
        _fit(head)
    return counter.get_total_flops()


def _plain_fits(heads: list[HeadSettings]) -> None:
    embeddings, folds = _workload()
    for head in heads:
        plain_fit(embeddings, folds[0], head, PAPER_EXEMPLARS, TRAINING)


def bench_heads(pool: Pool, limit: float) -> None:
    print(f"heads: 17 fits of {TRAINING.epochs} epochs, 1,912 polyps × 5 random embeddings")
    kinds = {head.pooling: head for head in HEADS}
    operations = dict(zip(kinds, pool.map(_fit_operations, kinds.values(), 1), strict=True))
    _plain_fits(HEADS[:1])
    seconds = interleaved(
        ROUNDS, plain=lambda: _plain_fits(HEADS), tuned=lambda: pool.map(_fit, HEADS[::-1], 1)
    )
    _summarise("heads", seconds, sum(operations[head.pooling] for head in HEADS), limit)


def _encode(workspace: Workspace, checkpoint: Checkpoint, frames: list[Frame]) -> None:
    batches = _encoder(checkpoint.spec, checkpoint.files, CPU).encode(frames)
    encoded = Encoded(*map(np.concatenate, zip(*batches, strict=True)))
    save_part(workspace, checkpoint.spec.fingerprint, [f.frame_hash for f in frames], encoded)


def _extract(pool: Pool, manifest: Path, checkpoint: Checkpoint) -> np.ndarray:
    workspace = Workspace(Path(tempfile.mkdtemp(dir=manifest.parent)))
    cohort, spec = read_cohort(manifest).hashed(), checkpoint.spec
    frames = list(map(Frame, cohort.frames["path"], cohort.frames["frame_hash"]))
    pool.starmap(_encode, [(workspace, checkpoint, frames[n::CPU_COUNT]) for n in range(CPU_COUNT)])
    found = EncodedFrames(workspace, spec.fingerprint, cohort.frames["frame_hash"])
    publish(workspace, "bench", cohort, encoder=as_record(spec), take=found.take)
    return FeatureStore.open(workspace.store)["bench"].select().to_numpy()


def bench_extraction(pool: Pool, limit: float, folder: Path) -> None:
    manifest = write_cohort(folder, polyps_per_patient=[4] * 4 * CPU_COUNT)
    paths = read_cohort(manifest).frames["path"].tolist()
    print(f"extraction: {len(paths)} synthetic JPEG files through {MODEL}; ours into the store")
    checkpoint = find_checkpoint(
        MODEL, weights=None, image_size=224, precision=PRECISION, hub="if missing"
    )
    plain = PlainExtractor(MODEL, str(checkpoint.file), PLAIN_BATCH)
    exact, ours = (torch.tensor(x) for x in (plain(paths), _extract(pool, manifest, checkpoint)))
    print(f"  least cosine to float32: {torch.cosine_similarity(exact, ours).min():.5f}")
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        plain.model(torch.zeros(1, 3, 224, 224))
    seconds = interleaved(
        ROUNDS, plain=lambda: plain(paths), tuned=lambda: _extract(pool, manifest, checkpoint)
    )
    _summarise("extraction", seconds, counter.get_total_flops() * len(paths), limit)


def _summarise(work: str, seconds: dict[str, float], operations: float, limit: float) -> None:
    print(f"{work} speedup: {seconds['plain'] / seconds['tuned']:.2f}")
    print(f"{work} share of the machine's limit: {operations / seconds['tuned'] / limit:.0%}\n")


def main() -> None:
    torch.set_num_threads(CPU_COUNT)
    os.environ.update(KEEP_MEMORY)  # Read when a process starts, so this reaches the pool alone.
    with get_context("spawn").Pool(CPU_COUNT, torch.set_num_threads, (1,)) as pool:
        limit = sum(pool.map(_product_rate, range(CPU_COUNT), 1))
        print(f"{CPU_COUNT} cores; limit {limit / 1e9:.0f} GFLOP/s of {PRECISION} products\n")
        bench_heads(pool, limit)
        with tempfile.TemporaryDirectory() as folder:
            bench_extraction(pool, limit, Path(folder))


if __name__ == "__main__":
    main()
