"""The labelling page through Flask's test client. tests/integration/test_label.py drives a browser."""

import csv
import html
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import fsl_jax
from fsl_jax.classifier.examples import Examples
from fsl_jax.classifier.labelling.editing import Editor
from fsl_jax.classifier.labelling.job import Job
from fsl_jax.classifier.labelling.photos import Photos
from fsl_jax.classifier.labelling.server import create_app
from fsl_jax.commands import label
from fsl_jax.commands.common import call
from fsl_jax.loading import choose_model
from tests.helpers import snapshot, write_classes


class Tab:
    """A browser's tab: it sends the hidden fields of the page that it last got."""

    def __init__(self, client):
        self.client = client

    def get(self, address):
        return self._show(self.client.get(address, follow_redirects=True))

    def post(self, address, **form):
        headers = {"Referer": self.address, "Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
        return self._show(self.client.post(address, data=form, headers=headers, follow_redirects=True))

    def _show(self, response):
        self.text, self.address, self.status = response.text, response.request.url, response.status_code
        return html.unescape(self.text)

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', self.text)[1])

    def answer(self, name=None, **form):
        """By default with the photo's true class."""
        photo, action = self.field("photo"), re.search(r'action="(/label/\w+)"', self.text)[1]
        return self.post(action, photo=photo, shown=self.field("shown"), label=name or Path(photo).parent.name, **form)

    def label(self, kind, count):
        self.get(f"/label/{kind}")
        for _ in range(count):
            self.answer()

    def undo(self):
        return self.post("/undo", key=self.field("key"))


@pytest.fixture(scope="module")
def model(dinov2_folder):
    return choose_model(None, Examples.of([], []))


@pytest.fixture
def start(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pile = write_classes(tmp_path / "pile", ["cat", "dog"], images=25, signal=0.8)

    def start():
        photos = Photos(model, pile, fsl_jax.list_images(pile), tmp_path / "out")
        photos.embedded(photos.files)
        return Tab(create_app(Job(photos, Editor(tmp_path / "out"))).test_client())

    return start


@pytest.fixture
def tab(start):
    tab = start()
    assert "Name the classes" in tab.get("/")
    tab.post("/classes", names="cat\r\n\r\n dog ")
    return tab


def rows(file="out/labels.csv"):
    return list(csv.DictReader(io.StringIO(Path(file).read_text("utf-8-sig"))))


def test_the_loop_saves_what_fit_makes_of_its_label_file(tab, start):
    before = snapshot(Path("pile"))
    tab.label("suggested", 6)
    tab.label("check", 20)
    assert "Enter" not in tab.text.partition("<main>")[2], "The check set shows no guess."
    resumed = start()
    resumed.label("doubtful", 2)
    assert "on 20 images" in resumed.get("/result")
    assert "--accept=0.6" in resumed.post("/result", percent="60", review="on")
    saved, fitted = fsl_jax.load("out/classifier.safetensors"), fsl_jax.fit("out/labels.csv", unlabelled="pile")
    assert (len(saved.support.known_labels), len(saved.check_set), len(saved.labels)) == (8, 20, 30)
    np.testing.assert_allclose(saved.predict_proba("pile"), fitted.predict_proba("pile"), atol=1e-4)
    assert saved.review(0.6).accepted == fitted.review(0.6).accepted > 0
    answers = [x for x in rows("out/answers.csv") if x["labelled_by"] != "you"]
    assert [x["label"] or None for x in answers] == saved.predict([f"out/{x['image']}" for x in answers], accept=0.6)
    assert len(answers) == 22 and snapshot(Path("pile")) == before
    assert "answers-2.csv" in resumed.post("/result")


def test_suggested_labels_alone_give_no_accuracy(tab):
    tab.label("suggested", 10)
    assert "accuracy is unknown" in tab.get("/result")
    with pytest.raises(fsl_jax.UserError, match="10 supports were suggested"):
        fsl_jax.fit("out/labels.csv").evaluate()
    with pytest.raises(fsl_jax.UserError, match="not drawn at random"):
        fsl_jax.fit("out/labels.csv").check("out/labels.csv")


def test_copies_of_the_check_set_are_never_offered(tab, start):
    tab.label("suggested", 6)
    tab.label("check", 10)
    copies = [shutil.copy(f"out/{x['image']}", f"pile/{x['label']}/copy{i}.png") for i, x in enumerate(rows()[6:])]
    resumed = start()
    resumed.label("doubtful", 20)
    resumed.label("suggested", 14)
    assert "No photo is left" in resumed.text and not any(f"../{x}" in str(rows()) for x in copies)


def test_digits_are_no_keys_where_names_start_with_them(tab):
    assert 'data-key="1"' in tab.text
    tab.post("/classes", names="113")
    assert 'data-key="1"' not in tab.get("/")


def test_a_skipped_photo_is_no_support_and_in_the_check_set_a_mistake(tab):
    tab.label("suggested", 6)
    tab.answer("unlabelled")
    tab.get("/label/check")
    tab.answer("unlabelled")
    assert "Accuracy 0.0%" in tab.get("/result")
    classifier = fsl_jax.fit("out/labels.csv")
    assert (len(classifier.support.known_labels), classifier.evaluate().accuracy) == (6, 0)
    assert classifier.evaluate("out/labels.csv").accuracy == 0


def test_a_pile_of_other_things_is_named(tab):
    for _ in range(20):
        page = tab.answer("unlabelled")
    assert "none of your classes" in page and "There is no classifier yet" in tab.post("/result")


def test_every_change_can_be_undone(tab):
    first = tab.field("photo")
    tab.answer(typed="bird", new_class="")
    tab.post("/classes/change", old="bird", new="owl")
    tab.post("/classes/change", old="dog", new="dog", remove="")
    assert [x["label"] for x in rows()] == ["owl"] and Path("out/classes.txt").read_text() == "cat\nowl\n"
    assert "has photos" in tab.post("/classes/change", old="owl", new="owl", remove="")
    for _ in range(3):
        tab.undo()
    assert rows() == [] and Path("out/classes.txt").read_text() == "cat\ndog\n" and tab.field("photo") == first


def test_a_wrong_label_is_doubted_until_it_is_seen_again(tab):
    tab.label("suggested", 19)
    wrong = tab.field("photo")
    tab.answer("dog" if "cat" in wrong else "cat")
    tab.get("/label/doubted")
    assert tab.field("photo") == wrong
    assert "No label is in doubt" in tab.answer(tab.field("shown"))
    tab.get(f"/labels/change?photo={wrong}")
    tab.answer(from_list="")
    assert all(x["label"] in x["image"] for x in rows())


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "=1+1", "'=1", "-", 'a, "b"; c', "猫", "{{ 7 * 7 }}"])
def test_a_name_stays_text_and_is_read_back(name, tab):
    tab.label("suggested", 6)
    tab.post("/classes/change", old="cat", new=name)
    for address in ("/classes", "/labels", "/label/doubtful", "/result"):
        assert name in tab.get(address) and "<script>alert" not in tab.text
    tab.post("/result")
    cells = [cell for file in ("labels", "answers") for row in rows(f"out/{file}.csv") for cell in row.values()]
    assert not any(cell.startswith(("=", "-")) for cell in cells)
    assert set(fsl_jax.fit("out/labels.csv").classes) == {name, "dog"}


@pytest.mark.parametrize("name", ["cat", "Cat", "cat.", "Unlabeled", "NaN", "[1, 2]", "a\0b", "x" * 101])
def test_a_name_that_a_label_file_cannot_hold_is_refused_and_what_was_typed_stays(name, tab):
    page = tab.post("/classes", names=f"owl\n{name}")
    assert "Not done" in page and "owl\n" in page and Path("out/classes.txt").read_text() == "cat\ndog\n"


def test_a_second_tab_overwrites_nothing(tab):
    other = Tab(tab.client.application.test_client())
    other.get("/")
    tab.answer("cat")
    assert "'cat' meanwhile" in other.answer("dog")
    tab.post("/classes/change", old="dog", new="wolf")
    stale = other.field("key")
    assert "renamed or removed" in other.answer("dog")
    assert "no longer the latest" in other.post("/undo", key=stale)
    assert [x["label"] for x in rows()] == ["cat"]


def test_edits_to_the_file_are_kept_and_lost_rows_can_be_put_back(tab):
    tab.label("suggested", 3)
    first, second, _ = (x["image"] for x in rows())
    edited = f"image;label;split;chosen;note\n{first};fox;train;suggested;blurred\n"
    edited += f"{second};{Path(second).parent.name};train;suggested\n"
    Path("out/labels.csv").write_text(edited)
    assert "changed or removed in labels.csv: 2" in tab.answer()
    assert len(rows()) == 3 and (rows()[0]["label"], rows()[0]["note"]) == ("fox", "blurred")
    assert "another program" not in tab.post("/restore")
    assert len(rows()) == 4 and all(x["label"] in x["image"] for x in rows()) and rows()[0]["note"] == "blurred"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a,b\n1,2\n", "does not start with"),
        (b"\xe9", "not in UTF-8"),
        (b"image,label,split,chosen\na.png,\n", "line 2"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_as_it_is(text, message, tab):
    tab.answer()
    Path("out/labels.csv").write_bytes(text)
    assert message in tab.answer() and Path("out/labels.csv").read_bytes() == text


def test_unreadable_and_vanished_photos_are_named_and_lose_no_label(tab, start):
    tab.label("suggested", 12)
    Path("pile/broken.jpg").write_text("no image")
    Path("pile/back\\slash.png").write_bytes(Path("pile/cat/0.png").read_bytes())
    shutil.rmtree(folder := Path("out", tab.field("photo")).parent)
    assert "no longer there" in tab.get("/") and folder.name not in tab.field("photo")
    resumed = start()
    page = resumed.get("/")
    assert "not in the pile" in page and "broken.jpg: not an image" in page and "rename it" in page
    resumed.answer()
    assert len(rows()) == 13


def test_only_the_piles_images_are_served_and_only_to_this_page(tab):
    def status(address, method="GET", **headers):
        return tab.client.open(address, method=method, headers=headers, data={"names": "owl"}).status_code

    address = "/image?size=large&photo=../pile/cat/0.png"
    assert Image.open(io.BytesIO(tab.client.get(address).data)).size == (16, 16)
    shutil.copy("pile/cat/0.png", "other.png")
    for photo in ("../other.png", "../pile/../other.png", Path("other.png").resolve(), "classes.txt"):
        assert status(f"/image?size=large&photo={photo}") == 404
    for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert status(address, **headers) == status("/classes", "POST", **headers) == 403
    assert status(address, Host="other.example") == status("/classes", "POST", Host="other.example") == 400
    assert "owl" not in tab.get("/classes")


def test_the_command_refuses_an_output_that_it_cannot_have(start):
    with pytest.raises(SystemExit, match="Give --output another folder"):
        call(label, ["pile", "--output=pile/cat/0.png/labels"])
    with FileLock("pile-labels/.lock"), pytest.raises(SystemExit, match="Another process"):
        call(label, ["pile"])
    with pytest.raises(SystemExit, match="kernel ridge"):
        call(label, ["pile", "--model=hgnn_cifar_fs_1shot"])
