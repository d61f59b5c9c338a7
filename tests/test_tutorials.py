"""The tutorials run from top to bottom, and are saved with their outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
each_tutorial = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def complaints(notebook):
    """Return the text of each warning and error."""
    return [
        output.get("text") or output.evalue
        for output in outputs(notebook)
        if output.output_type == "error" or output.get("name") == "stderr"
    ]


@each_tutorial
def test_it_runs_without_a_warning(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    # Libraries deprecate one another's calls, and log on first use, through no fault of a tutorial.
    assert [text for text in complaints(notebook) if "Warning" in text and "Deprecation" not in text] == []


@each_tutorial
def test_it_is_saved_after_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert complaints(notebook) == []
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", {})}
    assert "image/png" in kinds
    assert "application/vnd.jupyter.widget-view+json" not in kinds, "A progress bar was saved."
    assert path.stat().st_size < 1e6


def test_the_index_links_to_each_tutorial():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert NOTEBOOKS
    assert [path.name for path in NOTEBOOKS if f"]({path.name})" not in index] == []
