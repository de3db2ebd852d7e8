"""The steps of extraction: find the encoders, encode what is missing, and publish a version."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from features.settings import EncoderSpec
from flows.config.settings import Features
from flows.planning.encoders import pinned_checkpoint
from flows.planning.fits import encoder_request
from flows.planning.job import Job
from flows.planning.plugins import unchanged_plugins
from flows.runtime.cluster import Workers
from flows.runtime.progress import progress_bar, tell
from flows.steps.study.pretraining import plan_pretraining, report_pretraining, run_pretraining
from flows.steps.study.tasks import encode_frames
from storage.errors import InputError
from storage.files.layout import Workspace
from storage.frames.sources import Frame
from storage.store.encoded_frames import EncodedFrames, drop_parts
from storage.store.extractions import Extraction, save_extraction
from storage.store.feature_set import snapshot_id
from storage.store.publishing import is_published, make_current, publish, update_columns, version_id
from storage.tables.frame_table import FrameTable
from storage.tables.pictures import pictures_of
from storage.wording import plural

# About ten seconds of work: little to lose in a crash, but far more than a task's overhead.
_FRAMES_PER_TASK = {"cpu": 64, "gpu": 2048}


def extract_sets(job: Job, cohort: FrameTable, workers: Workers) -> dict[str, str]:
    """Extract each feature set that is made from images, and return their versions."""
    sets, versions = job.config.encoded_features, {}
    models = [network.model for features in sets for network in (features, *features.join)]
    with unchanged_plugins(job.workspace, "encoder", models):
        # All encoders are found first, so that missing weights stop the run before it encodes.
        found = {features: pinned_checkpoint(job, features, workers.precision) for features in sets}
        specs = {f: start.spec for f, start in found.items()} | _pretrained(job, cohort, workers)
        for features, spec in specs.items():
            versions[features.name] = extract_set(
                job.workspace,
                cohort,
                encoder_request(features, job.config),
                spec,
                workers,
                revisions=found[features].revisions,
                reading=job.config.model_dump(include={"skip_unreadable", "exact_ids"}),
            )
    return versions


def _pretrained(job: Job, cohort: FrameTable, workers: Workers) -> dict[Features, EncoderSpec]:
    """Return the encoders that SimCLR has made. An adapter is trained now, if it is missing."""
    plans = plan_pretraining(job, cohort, workers)
    missing = [plan for plan in plans if not plan.trained(job.workspace)]
    if whole := [plan.features.name for plan in missing if not plan.features.adapter]:
        raise InputError(
            f"{whole[0]} has not been trained on this cohort with these settings. "
            "Run `miv pretrain` first, or `miv run` for all stages."
        )
    run_pretraining(job, missing, workers)
    for plan in missing:
        report_pretraining(job, plan)
    return {plan.features: plan.trained(job.workspace) or plan.start for plan in plans}


def extract_set(
    workspace: Workspace,
    cohort: FrameTable,
    request: Mapping[str, Any],
    spec: EncoderSpec,
    workers: Workers,
    *,
    revisions: Mapping[str, str],
    reading: Mapping[str, bool],
) -> str:
    """Encode any missing frames, publish the cohort's version as current, and return its id."""
    name, encoder, encoded = request["features"]["name"], asdict(spec), 0
    pictures = pictures_of(cohort.frames, spec.view)
    with workspace.lock(spec.fingerprint, tell=tell):
        version = version_id(workspace, encoder, cohort.frames)
        if is_published(workspace, name, version):
            update_columns(workspace, name, version, cohort.frames)
            make_current(workspace, name, version)
        else:
            encoded = _encode_missing(workspace, pictures, name, spec, workers)
            found = EncodedFrames(workspace, encoder, pictures)
            publish(workspace, name, cohort, encoder=encoder, take=found.take)
            del found  # It keeps the parts open.
            drop_parts(workspace, encoder, pictures)
        extraction = Extraction(
            cohort=str(cohort.source),
            name=name,
            request=request,
            encoder=encoder,
            revisions=revisions,
            version=version,
            snapshot=snapshot_id(cohort.frames),
            reading=reading,
            unreadable=cohort.unreadable,
            compute=workers.compute.model_dump(mode="json", exclude_defaults=True),
        )
        save_extraction(workspace, extraction, cohort.frames)
    crops = sum(picture.box is not None for picture in pictures.values())
    total = f"{len(pictures):,} frames and crops" if crops else plural(len(cohort.frames), "frame")
    tell(f"{name}: encoded {encoded:,} of {total}; version {version}.")
    return version


def _encode_missing(
    workspace: Workspace,
    pictures: Mapping[str, Frame],
    name: str,
    spec: EncoderSpec,
    workers: Workers,
) -> int:
    absent = EncodedFrames(workspace, asdict(spec), pictures).missing
    missing = [picture for picture in pictures if picture in absent]
    if not missing:
        return 0
    size = _FRAMES_PER_TASK["gpu" if workers.has_gpu else "cpu"]
    calls = [
        {
            "label": f"{name} · part {start // size + 1} of {math.ceil(len(missing) / size)}",
            "workspace": workspace,
            "spec": spec,
            "pictures": {picture: pictures[picture] for picture in missing[start : start + size]},
            "device": workers.device,
            "threads": workers.threads(),
        }
        for start in range(0, len(missing), size)
    ]
    with progress_bar(f"Encoding {name}", len(missing)) as bar:
        for done in workers.run(encode_frames, calls, gpu=True):
            bar.advance(done)
    return len(missing)
