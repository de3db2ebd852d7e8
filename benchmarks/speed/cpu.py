"""Heads and extraction on the CPU, against plain loops and against tuned stock parts.

Every side gets every core: a plain loop as threads of one process, and the others with a process
for each core. Compiling, start-up and Prefect are left out.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.speed.baselines import PlainExtractor, plain_fit
from benchmarks.speed.peers import PEERS, run_bare
from benchmarks.speed.shares import Row, share_in_graph, share_of_products
from benchmarks.speed.workloads import HEADS, PAPER_EXEMPLARS, interleaved, paper_folds
from features.checkpoints import Checkpoint, find_checkpoint
from features.devices import native_precision
from features.encoder import Encoder
from features.settings import Precision
from flows.runtime.workers.limits import usable_cores
from flows.runtime.workers.pool import KEEP_MEMORY
from miv.settings import HeadSettings, TrainingSettings
from miv.simulation.generated.cohorts import write_cohort
from miv.verification.training.trainer import fit_heads
from storage import FeatureStore
from storage.files.layout import Workspace
from storage.frames.sources import Frame
from storage.store.encoded_frames import EncodedFrames, save_part
from storage.store.feature_set import Encoded
from storage.store.publishing import publish
from storage.tables.frame_table import read_cohort

ROUNDS = 3
TRAINING = TrainingSettings(epochs=1)
CPU, CORES = torch.device("cpu"), usable_cores()
PRECISIONS = list(dict.fromkeys(["float32", native_precision(CPU)]))
MODEL = "resnet50.a1_in1k"
PLAIN_BATCH = 16

_workload, _encoder = cache(paper_folds), cache(Encoder)

Cores = Sequence[ProcessPoolExecutor]
"""A process for each core. Each always gets the same share, so that it compiles only that."""


def _unless_native(precision: Precision) -> str:
    return "" if precision == native_precision(CPU) else f" in {precision}"


def _share_out(cores: Cores, work: Callable[[Sequence], object], items: Sequence) -> None:
    for running in [core.submit(work, items[n :: len(cores)]) for n, core in enumerate(cores)]:
        running.result()


def _our_fits(precision: Precision, heads: Sequence[HeadSettings]) -> None:
    embeddings, folds = _workload()
    for head in heads:
        settings = {"head": head, "exemplars": PAPER_EXEMPLARS, "training": TRAINING}
        list(fit_heads(embeddings, folds[:1], **settings, bfloat16=precision == "bfloat16"))


def _plain_fits(heads: Sequence[HeadSettings], *, tuned: Precision | None = None) -> None:
    embeddings, folds = _workload()
    for head in heads:
        plain_fit(embeddings, folds[0], head, PAPER_EXEMPLARS, TRAINING, tuned=tuned)


def _bench_heads(cores: Cores, precision: Precision) -> Row:
    print(f"heads in {precision}: 17 fits of one epoch, on 1,912 polyps × 5 random embeddings")
    sides = {
        "tuned": partial(_share_out, cores, partial(_plain_fits, tuned=precision), HEADS),
        "ours": partial(_share_out, cores, partial(_our_fits, precision), HEADS),
    }
    for warm_up in (*sides.values(), partial(_plain_fits, HEADS[:1])):
        warm_up()
    seconds = interleaved(ROUNDS, plain=partial(_plain_fits, HEADS), **sides)
    speedup, ratio = (seconds[side] / seconds["ours"] for side in ("plain", "tuned"))
    print(f"heads speedup{_unless_native(precision)}: {speedup:.2f}")
    print(f"heads against tuned{_unless_native(precision)}: {ratio:.2f}\n")
    products = cores[0].submit(share_of_products, partial(_our_fits, precision, HEADS[::4]))
    work = f"the 17 heads, in {precision}"
    return Row(work, "the tuned baseline", f"{ratio:.2f}× as fast", products.result())


def _encode(workspace: Workspace, checkpoint: Checkpoint, frames: Sequence[Frame]) -> None:
    batches = _encoder(checkpoint.spec, checkpoint.files, CPU).encode(frames)
    encoded = Encoded(*map(np.concatenate, zip(*batches, strict=True)))
    save_part(workspace, checkpoint.spec.fingerprint, [f.frame_hash for f in frames], encoded)


def _extract(cores: Cores, manifest: Path, checkpoint: Checkpoint) -> Workspace:
    workspace = Workspace(Path(tempfile.mkdtemp(dir=manifest.parent)))
    cohort, spec = read_cohort(manifest).hashed(known=()), checkpoint.spec
    frames = list(map(Frame, cohort.frames["path"], cohort.frames["frame_hash"]))
    _share_out(cores, partial(_encode, workspace, checkpoint), frames)
    found = EncodedFrames(workspace, asdict(spec), cohort.frames["frame_hash"])
    publish(workspace, "bench", cohort, encoder=asdict(spec), take=found.take)
    return workspace


def _bare(peer: str, weights: str, precision: Precision, paths: Sequence[str]) -> None:
    run_bare(peer, MODEL, weights, precision, len(paths))


def _bench_extraction(cores: Cores, precision: Precision, folder: Path) -> Row:
    manifest = write_cohort(folder, polyps_per_patient=[4] * 8 * CORES)
    paths = read_cohort(manifest).frames["path"].tolist()
    print(f"extraction: {len(paths)} synthetic JPEG files through {MODEL}, in {precision}")
    found = find_checkpoint(
        MODEL, weights=None, image_size=224, precision=precision, hub="if missing"
    )
    checkpoint = replace(found, spec=replace(found.spec, framing="masked"))
    plain = PlainExtractor(MODEL, str(found.file), PLAIN_BATCH)
    ours = FeatureStore.open(_extract(cores, manifest, checkpoint).store)["bench"].select()
    cosine = torch.cosine_similarity(torch.tensor(plain(paths)), torch.tensor(ours.to_numpy()))
    print(f"  least cosine to the plain loop's float32: {cosine.min():.5f}")
    peers = {
        peer: partial(_share_out, cores, partial(_bare, peer, str(found.file), precision))
        for peer in PEERS
    }
    for warm_up in peers.values():
        warm_up(paths[: 4 * CORES])
    seconds = interleaved(
        ROUNDS,
        plain=partial(plain, paths),
        ours=partial(_extract, cores, manifest, checkpoint),
        **{peer: partial(run, paths) for peer, run in peers.items()},
    )
    speedup = seconds["plain"] / seconds["ours"]
    print(f"extraction speedup{_unless_native(precision)}: {speedup:.2f}")
    ratio = min(map(seconds.get, PEERS)) / seconds["ours"]
    print(f"extraction against best peer{_unless_native(precision)}: {ratio:.2f}\n")
    network = seconds["OpenVINO"] / seconds["ours"]
    is_profiled = precision == "float32"
    return Row(
        f"extraction with ResNet-50, files to store, in {precision}",
        "the bare model in its fastest runtime",
        f"{ratio:.2f}× as fast",
        network * share_in_graph(checkpoint.spec, checkpoint.file) if is_profiled else None,
    )


@contextmanager
def _cores() -> Iterator[Cores]:
    torch.set_num_threads(CORES)
    worker = partial(ProcessPoolExecutor, 1, get_context("spawn"), torch.set_num_threads, (1,))
    with ExitStack() as stack:
        # These are read when a process starts, so they reach the workers alone.
        stack.enter_context(patch.dict(os.environ, KEEP_MEMORY))
        yield [stack.enter_context(worker()) for _ in range(CORES)]


def heads(_folder: Path) -> list[Row]:
    with _cores() as cores:
        return [_bench_heads(cores, precision) for precision in PRECISIONS]


def extraction(folder: Path) -> list[Row]:
    with _cores() as cores, tempfile.TemporaryDirectory(dir=folder) as scratch:
        return [_bench_extraction(cores, precision, Path(scratch)) for precision in PRECISIONS]
