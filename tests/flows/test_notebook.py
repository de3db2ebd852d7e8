from pathlib import Path

import nbclient
import nbformat


def test_the_notebook_runs_on_a_real_store(finished, monkeypatch):
    monkeypatch.setenv("MIV_WORKSPACE", str(finished.workspace))
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks/feature_store.ipynb", 4)
    nbclient.execute(notebook, timeout=180)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells)
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert any("image/png" in data for data in shown)
    assert "small_simclr" in shown[0]["text/plain"]
