"""Finished work is found by its fingerprint, so a changed fingerprint discards users' work."""

import dataclasses
from dataclasses import replace

import pytest

from features import settings
from features.settings import EncoderSpec, SimclrSettings, ViewSettings
from flows.config.files import load_config
from flows.planning.fits import FitPlan
from miv.settings import ExemplarSettings, HeadSettings, TrainingSettings, TransformSettings
from storage.files.identity import as_record, fingerprint

SPEC = EncoderSpec("m", "w", 224, (0.5,), (0.5,), "bicubic", "float32")
RECORDS = [
    SPEC,
    SimclrSettings(),
    ViewSettings(),
    ExemplarSettings(),
    TransformSettings(),
    HeadSettings("vema", 2),
    TrainingSettings(),
]


def test_stored_work_keeps_the_names_of_format_version_1():
    plan = FitPlan.of("set", "version", {"a": 0, "b": 1}, load_config("paper", None))
    names = (SPEC.fingerprint, fingerprint(SimclrSettings()), plan.key(HeadSettings("vema", 2), 1))
    assert names == ("96b0f2af12e37879", "2e3c4263f84b22c9", "2537e2e1cfd2f8ac")
    disc = replace(SPEC, framing="disc", levelled=True, turns=4, joined=(SPEC,)).revised()
    assert disc.fingerprint == fingerprint(as_record(disc)) == "cddab8da0cc2232c"


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_a_new_setting_changes_a_name_only_when_it_is_used(record):
    grown = dataclasses.make_dataclass(
        "Grown", [("new", int, 7)], bases=(type(record),), frozen=True
    )
    assert fingerprint(grown(**vars(record))) == fingerprint(record)
    assert fingerprint([(grown(**vars(record)),)]) == fingerprint([(record,)])
    assert fingerprint(grown(**vars(record), new=8)) != fingerprint(record)


def test_the_defaults_that_no_name_covers_stay_as_they_are():
    """Changing one of these would reuse old work under a new meaning. Add new fields here."""
    left_out = {
        field.name: field.default
        for record in RECORDS
        for field in dataclasses.fields(record)
        if field.name not in record.ALWAYS_HASHED.split()
    }
    assert left_out == {
        "revision": 0,
        "view": "frame",
        "context": 1.25,
        "readout": "",
        "spread": False,
        "centre": False,
        "upright": False,
        "stable": False,
    }


@pytest.mark.parametrize(
    ("step", "renamed"),
    [
        ("decoding", [True, True, True]),
        ("field of view", [False, True, True]),
        ("levelling", [False, False, True]),
    ],
)
def test_revised_preprocessing_renames_the_encoders_that_use_it(monkeypatch, step, renamed):
    specs = [SPEC, replace(SPEC, framing="masked"), replace(SPEC, framing="disc", levelled=True)]
    before = [spec.revised().fingerprint for spec in specs]
    monkeypatch.setitem(settings.REVISIONS, step, settings.REVISIONS[step] + 1)
    assert [s.revised().fingerprint != old for s, old in zip(specs, before, strict=True)] == renamed
