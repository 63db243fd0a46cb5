import pytest

from sweeps.results_page import PAGES, ROOT, SLOT, filled


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_tables_are_those_of_the_results_files(path):
    page = path.read_text("utf-8")
    assert filled(page) == page
    assert SLOT.search(page) or path.name not in ("README.md", "results.md")


def test_every_results_file_is_shown():
    slots = [slot for page in PAGES for slot in SLOT.finditer(page.read_text("utf-8"))]
    shown = {slot[3] for slot in slots if slot[2] == "table"}
    assert shown == {file.name for file in ROOT.glob("docs/results/*.json")}
