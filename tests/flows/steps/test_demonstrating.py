import shlex

import pandas as pd

from flows.cli.main import app
from flows.steps import demonstrating
from miv.simulation.generated.recordings import write_recordings


def test_the_printed_imports_write_the_table_that_the_demo_imported(tmp_path, monkeypatch):
    def small(folder, **_):
        return write_recordings(folder, polyps_per_patient=[1], side=32, min_frames=0)

    monkeypatch.setattr(demonstrating, "write_recordings", small)
    root = tmp_path / "my demo"
    new = demonstrating.examine_new_patients(root)
    imported = new.boxes.read_text()
    new.boxes.unlink()
    commands = demonstrating.equivalent_commands(
        root, cohort=root / "manifest.csv", new=new, study=root / "study", result=root / "result"
    )
    (_, folder), *imports, _, _ = map(shlex.split, commands)
    monkeypatch.chdir(folder)
    for words in imports:
        app(words[1:], standalone_mode=False)
    assert new.boxes.read_text() == imported
    assert pd.read_csv(new.boxes).frame.count() == len(pd.read_csv(new.truth))


def test_a_wrong_count_is_shown_beside_the_true_one(tmp_path):
    (tmp_path / "counts.csv").write_text("patient_id,groups,polyps\nb,0,0\na,5,1\n")
    truth = tmp_path / "truth.csv"
    truth.write_text("patient_id,frame,polyp,passage\na,1,p1,1\na,2,p1,1\na,7,p2,2\na,9,,\n")
    table = demonstrating.counts_beside_truth(tmp_path, truth).set_index("patient_id")
    assert table.loc["a"].to_dict() == {
        "boxes": 4,
        "false_boxes": 1,
        "groups": 5,
        "polyps": 1,
        "true_polyps": 2,
    }
    assert (table.loc["b"] == 0).all()
