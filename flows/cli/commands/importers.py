"""The `miv import` commands, which turn other programs' files into tables."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from flows.cli import options, terminal
from storage.importers.boxes.options import Earlier, ImportOptions, Numbering

importers = Typer(help="Turn a detector's output or a data set into a table.", no_args_is_help=True)


@importers.command()
def boxes(
    source: Annotated[
        Path,
        Argument(help="A detector's labels, or a labelling tool's export: a file or a folder."),
    ],
    *,
    recording: Annotated[
        Path, Option(help="The video, or the folder of frames, that the detector saw.")
    ],
    patient: Annotated[str, Option(metavar="ID", help="The patient's id.")],
    exam: Annotated[
        str | None, Option(metavar="ID", help="The examination, if the patient has several.")
    ] = None,
    camera: Annotated[
        str | None, Option(metavar="NAME", help="The camera, if the capsule has several.")
    ] = None,
    out: Annotated[Path, Option(help="A CSV table. Only this recording's rows are replaced.")],
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME",
            help="A class that is a polyp, by name or number. May be repeated.",
        ),
    ] = None,
    frame_numbers: Annotated[
        Numbering | None,
        Option(
            metavar="READING",
            help="How SOURCE numbers frames, where it does not say: from-0 or from-1 within the "
            "recording, or in-names for the numbers in the images' names.",
        ),
    ] = None,
    vid_stride: Annotated[
        int | None, Option(min=1, help="The vid_stride that Ultralytics was run with.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(min=0, help="Leave out the boxes with a lower confidence.")
    ] = None,
    coco_images: Annotated[
        Path | None, Option(help="For COCO results: the annotation file that lists the images.")
    ] = None,
    earlier: Annotated[
        Earlier | None,
        Option(
            help="If the table has another recording of this examination and camera: append this "
            "one as its next part, or replace it."
        ),
    ] = None,
) -> None:
    """Import a detector's boxes for one camera's recording."""
    from flows.steps.importing.boxes import import_boxes

    table = import_boxes(
        source,
        recording=recording,
        patient=patient,
        exam=exam,
        camera=camera,
        out=out,
        options=ImportOptions(
            classes=tuple(classes or ()),
            frame_numbers=frame_numbers,
            vid_stride=vid_stride,
            min_confidence=min_confidence,
            coco_images=coco_images,
        ),
        earlier=earlier,
    )
    terminal.show_files(Boxes=table)


@importers.command()
def real_colon(
    source: Annotated[
        Path, Argument(help="The folder with SSS-VVV_frames and SSS-VVV_annotations.")
    ],
    out: Annotated[Path, Argument(help="A new folder, for manifest.csv. No frame is copied.")],
    frames_per_polyp: Annotated[
        int,
        Option(
            min=1, help="Keep at most this many, evenly spaced, since adjacent frames are alike."
        ),
    ] = 100,
) -> None:
    """Import REAL-Colon: each video is a patient, and each unique_id a polyp."""
    from flows.steps.importing.real_colon import import_real_colon

    terminal.show_files(Cohort=import_real_colon(source, out, frames_per_polyp=frames_per_polyp))


@importers.command()
def embeddings(
    file: Annotated[Path, Argument(help="Parquet with the keys and the vectors, or a .npy array.")],
    *,
    keys: Annotated[
        Path | None,
        Option(help="A table of patient_id, polyp_id, frame, with a row for each vector."),
    ] = None,
    name: Annotated[str, Option(metavar="SET", help="The feature set's name.")],
    workspace: options.Workspace = options.WORKSPACE,
) -> None:
    """Publish embeddings that were computed elsewhere as a feature set, to train heads on."""
    from flows.steps.importing.embeddings import import_embeddings
    from storage.files.layout import Workspace

    features = import_embeddings(file, keys, name, Workspace.at(workspace))
    rows, width = features.provenance["frames"], features.provenance["width"]
    terminal.say(f"{name}: {rows:,} frames of {width:,} channels; version {features.version}.")
    terminal.say(f"Put `features: [{name}]` in a --config file, and run `miv train` on the keys.")
