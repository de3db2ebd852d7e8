"""A finding as a FHIR R4 bundle. Whatever has no code here is given as plain `text`."""

import base64
import json
import re
import uuid
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from miv.clinic.findings.finding import Finding, FoundPolyp, without_controls
from miv.clinic.findings.referral import Size, read_size
from storage.wording import plural

Element = dict[str, Any]

_STUDY = {
    "system": "http://loinc.org",
    "code": "100227-8",
    "display": "Colon capsule endoscopy study Document",
}
_POLYP = {"system": "http://snomed.info/sct", "code": "441456002", "display": "Polyp"}
_ACCESSION = {
    "system": "http://terminology.hl7.org/CodeSystem/v2-0203",
    "code": "ACSN",
    "display": "Accession ID",
}
_MILLIMETRES = {"unit": "mm", "system": "http://unitsofmeasure.org", "code": "mm"}
_NAMESPACE = uuid.UUID("6f0c1d0e-5b0a-4c57-9a53-2f6f4f1b7c3e")
"""Arbitrary, but it must never change: receivers know a report by the identifier made from it."""


def finding_bundle(finding: Finding, pdf: bytes) -> bytes:
    """Return a collection, as JSON: the report with its PDF, the patient, readers and polyps.

    The same finding gives the same bytes.
    """
    patient = {"resourceType": "Patient", "identifier": [{"value": finding.patient_id}]}
    names = dict.fromkeys(signer.reader for signer in finding.signers)
    readers = [{"resourceType": "Practitioner", "name": [{"text": name}]} for name in names]
    issued = finding.signed_at and datetime.fromisoformat(finding.signed_at).isoformat()
    shared = {
        "status": "amended" if finding.version > 1 else "final",
        "subject": _reference(finding, patient),
        "effectiveDateTime": exam_day(finding),
        "issued": issued,
        "performer": [_reference(finding, reader) for reader in readers],
    }
    polyps = [_observation(*numbered, shared) for numbered in enumerate(finding.polyps, 1)]
    report = _report(finding, pdf, shared, [_reference(finding, polyp) for polyp in polyps])
    bundle = {
        "resourceType": "Bundle",
        "type": "collection",
        "timestamp": issued,
        "entry": [
            {"fullUrl": _urn(finding, resource), "resource": resource}
            for resource in (report, patient, *readers, *polyps)
        ],
    }
    return json.dumps(_tidy(bundle), ensure_ascii=False, indent=2).encode() + b"\n"


def exam_day(finding: Finding) -> str:
    """Return the examination's date if FHIR can hold it, and else an empty text."""
    with suppress(ValueError):
        if date.fromisoformat(finding.exam_date).isoformat() == finding.exam_date:
            return finding.exam_date
    return ""


def _report(finding: Finding, pdf: bytes, shared: Element, polyps: list[Element]) -> Element:
    identifiers: list[Element] = [{"system": "urn:ietf:rfc:3986", "value": _urn(finding, {})}]
    if finding.accession:
        identifiers.insert(0, {"type": {"coding": [_ACCESSION]}, "value": finding.accession})
    conclusion = [
        finding.without_polyps or f"{plural(len(finding.polyps), 'polyp')}.",
        f"Referral for colonoscopy: {finding.referral}.",
        finding.reason,
        finding.rule,
        finding.set_aside and f"Not shown to the reader: {finding.set_aside}",
        *finding.notices,
        finding.small_print,
        "From research software. Not a medical device.",
    ]
    attachment = {
        "contentType": "application/pdf",
        "data": base64.b64encode(pdf).decode(),
        "size": len(pdf),
        "title": "Colon capsule finding",
    }
    return {
        "resourceType": "DiagnosticReport",
        "identifier": identifiers,
        "code": {"coding": [_STUDY], "text": "Colon capsule finding"},
        **shared,
        "resultsInterpreter": shared["performer"],
        "result": polyps,
        "conclusion": " ".join(filter(None, conclusion)),
        "presentedForm": [attachment],
    }


def _observation(number: int, polyp: FoundPolyp, shared: Element) -> Element:
    size = read_size(polyp.size_mm)
    value = _size(size) if size else {"dataAbsentReason": {"text": "No size was given"}}
    lines = [*polyp.words.values(), ("First seen", polyp.first), ("Last seen", polyp.last)]
    if size and "valueRange" in value and (size.least[1] or size.most[1]):
        # A Range includes both its ends, which this size does not.
        lines.insert(0, ("Size as given, mm", polyp.size_mm))
    segment = polyp.words.get("segment")
    return {
        "resourceType": "Observation",
        "code": {"coding": [_POLYP], "text": f"Polyp {number}"},
        **shared,
        "valueBoolean": True,
        "note": [{"text": text} for text in (polyp.note, polyp.readers_sizes)],
        "bodySite": {"text": segment.text if segment else ""},
        "component": [
            {"code": {"text": "Size"}, **value},
            *({"code": {"text": label}, "valueString": text} for label, text in lines),
        ],
    }


def _size(size: Size) -> Element:
    def quantity(number: str) -> Element:
        return {"value": json.loads(number), **_MILLIMETRES}

    (sign, first), *second = re.findall(r"([<>]=?|)([0-9.]+)", str(size))
    if second:
        return {"valueRange": {"low": quantity(first), "high": quantity(second[0][1])}}
    return {"valueQuantity": {**quantity(first), "comparator": sign}}


def _reference(finding: Finding, resource: Element) -> Element:
    return {"reference": _urn(finding, resource)}


def _urn(finding: Finding, resource: Element) -> str:
    """Name a resource by its content, within one examination."""
    name = json.dumps([finding.report_id, resource])
    return uuid.uuid5(_NAMESPACE, name).urn


def _tidy(value: Any) -> Any:
    """FHIR allows no control character, and no blank text, empty list or empty object."""
    if isinstance(value, dict):
        kept = {key: _tidy(one) for key, one in value.items()}
        return {key: one for key, one in kept.items() if one not in ("", [], {})}
    if isinstance(value, list):
        return [one for one in map(_tidy, value) if one not in ("", [], {})]
    return without_controls(value).strip() if isinstance(value, str) else value
