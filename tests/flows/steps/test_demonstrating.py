import shlex

from typer.main import get_command

from flows.cli.main import app
from flows.steps import demonstrating


def test_the_printed_commands_are_real_ones_and_name_the_demos_files(tmp_path):
    root = tmp_path / "my demo"
    files = {name: root / f"the {name}" for name in ("cohort", "inbox", "study", "result")}
    (_, folder), *lines = map(shlex.split, demonstrating.equivalent_commands(root, **files))
    commands = get_command(app).commands
    run, intake = (commands[name].make_context(name, rest).params for _, name, *rest in lines[:2])
    assert folder == str(root)
    assert (root / run["cohort"], run["name"]) == (files["cohort"], "the study")
    assert (root / intake["inbox"], root / intake["out"]) == (files["inbox"], files["result"])


def test_a_wrong_count_is_shown_beside_the_true_one(tmp_path):
    (tmp_path / "counts.csv").write_text("patient_id,groups,polyps\nb,0,0\na,5,1\n")
    truth = tmp_path / "truth.csv"
    truth.write_text("patient_id,frame,polyp,passage\na,1,p1,1\na,2,p1,1\na,7,p2,2\na,9,,\n")
    table = demonstrating.counts_beside_truth(tmp_path, tmp_path).set_index("patient_id")
    assert table.loc["a"].to_dict() == {
        "boxes": 4,
        "false_boxes": 1,
        "groups": 5,
        "polyps": 1,
        "true_polyps": 2,
    }
    assert (table.loc["b"] == 0).all()
