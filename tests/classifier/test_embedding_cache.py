import dataclasses
import shutil
import sqlite3

import jax
import numpy as np
import pytest

import fsl_jax
from fsl_jax.classifier import embedding_cache, encoder
from fsl_jax.commands import cache
from fsl_jax.commands.common import call
from tests.helpers import write_classes

pytestmark = pytest.mark.usefixtures("dinov2_folder")


@pytest.fixture
def embedded(tmp_path, monkeypatch):
    """A list that gains an entry for each image that is decoded for a network. The cache starts empty."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", ["cat", "dog"], images=2)
    images, resized = [], encoder.Encoder.resized
    monkeypatch.setattr(encoder.Encoder, "resized", lambda self, image: images.append(1) or resized(self, image))
    return images


def database(tmp_path):
    [file] = tmp_path.glob("cache/fsl_jax/photos/*")
    return file


@pytest.mark.parametrize("model", [None, "accurate"])
def test_a_photo_is_embedded_once_under_any_name(model, embedded):
    classifier = fsl_jax.fit("photos", model=model)
    expected, count = classifier.predict_proba("photos"), len(embedded)
    classifier.save("saved")
    loaded = fsl_jax.load("saved")
    np.testing.assert_array_equal(loaded.predict_proba(shutil.copytree("photos", "copies")), expected)
    assert "all copies of supports" in loaded.evaluate("copies").measures
    assert len(embedded) == count == 4 * (2 if model else 1)


def test_other_content_weights_or_views_are_embedded_anew(embedded, tmp_path):
    model = fsl_jax.fit("photos").model
    first = model.embed("photos")
    write_classes(tmp_path / "photos", ["cat"], images=1, signal=0.9)
    assert (model.embed("photos") != first).any(axis=1).tolist() == [True, False, False, False]
    weights = jax.tree.map(lambda x: x + 0.01, model.variables["params"])
    for change in ({"variables": {**model.variables, "params": weights}}, {"views": {"stretch": 1.0}}):
        assert (dataclasses.replace(model, **change).embed("photos") != first).any(axis=1).all()
    assert len(embedded) == 13


def test_the_command_lists_and_clears_it(embedded, capsys):
    model = fsl_jax.fit("photos").model
    call(cache, [])
    assert "photos (1)" in capsys.readouterr().out
    call(cache, ["--clear", "photos"])
    model.embed("photos")
    assert len(embedded) == 8


def test_a_damaged_or_unwritable_cache_changes_no_answer(embedded, tmp_path, capsys, monkeypatch):
    model = fsl_jax.fit("photos").model
    expected = model.embed("photos")
    with sqlite3.connect(database(tmp_path)) as connection:
        connection.execute("UPDATE photos SET last = zeroblob(length(last)) WHERE rowid = 2")
    connection.close()
    np.testing.assert_array_equal(model.embed("photos"), expected)
    assert len(embedded) == 5
    database(tmp_path).write_bytes(b"damaged" * 1000)
    for folder in ("cache", "photos/cat/0.png"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
        np.testing.assert_array_equal(model.embed("photos"), expected)
        assert capsys.readouterr().err.count("Going on without the cache") == 1


def test_only_the_latest_photos_are_kept(embedded, monkeypatch):
    monkeypatch.setattr(embedding_cache, "MOST_PHOTOS", 2)
    model = fsl_jax.fit("photos").model
    model.embed("photos/dog")
    assert len(embedded) == 4
    model.embed("photos/cat")
    assert len(embedded) == 6
