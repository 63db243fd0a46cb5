"""The check set, its interval and the review threshold."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import fsl_jax
from fsl_jax import UserError
from fsl_jax.classifier.checking import Review
from fsl_jax.classifier.intervals import wilson
from fsl_jax.commands import fit, predict
from fsl_jax.commands.common import call
from tests.classifier.test_ridge import clusters
from tests.helpers import write_classes

X, Y = clusters([300, 200, 100], 1.9)
ROWS = [0, 1, 2, 300, 301, 302, 500, 501, 502]


@pytest.fixture(scope="module")
def checked():
    classifier = fsl_jax.fit(X[ROWS], Y[ROWS], unlabelled=X)
    drawn = classifier.draw(X, 200)
    return classifier.check(X[drawn], Y[drawn]), drawn


def test_the_check_set_stays_apart_from_all_that_is_learnt(checked):
    classifier, drawn = checked
    assert len({*drawn, *ROWS}) == 209 and len(classifier.labels) == 400
    assert {*drawn, *ROWS}.isdisjoint(classifier.suggest(X, 400) + classifier.draw(X, 400))
    swapped = classifier.check(X[drawn], (Y[drawn] + 1) % 3)
    assert len(swapped.check_set) == 200
    np.testing.assert_array_equal(swapped.predict_proba(X), classifier.predict_proba(X))
    with pytest.raises(UserError, match="must stay apart"):
        classifier.add(X[drawn[:1]], Y[drawn[:1]])
    assert len(fsl_jax.fit(X[ROWS], Y[ROWS]).check(X[[5] * 100], [0] * 100).check_set) == 1
    assert len(classifier.check(X[ROWS], Y[ROWS]).check_set) == 200


def test_the_check_set_scores_each_later_classifier_also_after_saving(checked, tmp_path):
    classifier, drawn = checked
    more = classifier.suggest(X, 30)
    classifier.add(X[more], Y[more]).save(tmp_path / "saved")
    for one in (classifier, fsl_jax.load(tmp_path / "saved"), classifier.remove(2)):
        found = one.evaluate()
        assert not found.leave_one_out and found.accuracy == np.mean(np.equal(one.predict(X[drawn]), Y[drawn]))


def test_photos_of_no_class_count_as_mistakes():
    x, y = clusters([6, 6], 0.3)
    found = fsl_jax.fit(x[::6], y[::6]).check(x[1:5], [0, 0, None, "other"]).evaluate()
    assert found.accuracy == 0.5 and {x.label for x in found.mistakes} == {"none of these", "other"}
    assert "count as mistakes" in found.warnings[-1]


def test_the_interval_reaches_the_ends():
    assert all(wilson(np.ones(n, bool), np.arange(n))[1] == 1 for n in range(1, 200))
    assert all(wilson(np.zeros(n, bool), np.arange(n))[0] == 0 for n in range(1, 200))


@pytest.mark.parametrize("accept", [0.8, 0.9])
def test_accepted_answers_reach_the_accuracy(accept):
    """An answer is right with its own probability, so those above t have the accuracy (1 + t) / 2."""
    random, reviews = np.random.default_rng(0), []
    for _ in range(300):
        confidence = random.uniform(0.4, 1, 400)
        reviews.append(Review.of(accept, confidence, random.random(400) < confidence))
    assert np.mean([(1 + x.threshold) / 2 >= accept for x in reviews]) > 0.9
    assert np.mean([x.accepted for x in reviews]) > (1 - accept) / 0.6 / 2


def test_a_threshold_needs_enough_right_answers_and_splits_no_tie():
    def accepted(confidence, right):
        return Review.of(0.97, np.array(confidence, float), np.array(right, bool)).accepted

    assert (accepted([1] * 98, [1] * 98), accepted([1] * 99, [1] * 99)) == (0, 1)
    assert accepted([1] * 100 + [0.9] * 100, [1] * 150 + [0] * 50) == 0.5
    assert "surest 99" in repr(Review.of(0.97, np.ones(5), np.ones(5, bool)))


def test_predict_applies_the_threshold(checked):
    classifier, drawn = checked
    review, answers = classifier.review(0.8), np.array(classifier.predict(X, accept=0.8))
    given = np.not_equal(answers, None)
    assert 0.2 < review.accepted < 1 and given[drawn].mean() == pytest.approx(review.accepted, abs=0.006)
    assert np.mean(answers[given] == Y[given]) >= 0.8 > np.mean(np.equal(classifier.predict(X), Y))
    assert set(classifier.predict(X, accept=0.999)) == {None}
    with pytest.raises(UserError, match=r"such as 0\.97"):
        classifier.predict(X, accept=97)
    with pytest.raises(UserError, match="no check set"):
        fsl_jax.fit(X[ROWS], Y[ROWS]).predict(X, accept=0.9)


@pytest.mark.usefixtures("dinov2_folder")
def test_the_commands_fit_on_a_pile_export_it_and_send_photos_to_review(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, images, signal in [("support", 2, 0.9), ("check", 10, 0.8), ("pile", 6, 0.3)]:
        write_classes(tmp_path / name, ["cat", "dog"], images, signal=signal)
    (tmp_path / "pile/broken.png").write_text("no image")
    call(fit, ["support", "--unlabelled=pile", "--check=check", "--output=saved", "--onnx=shipped"])
    output, progress = capsys.readouterr()
    assert output.startswith("check set: Accuracy") and "broken.png" in progress and "Saved 4 supports" in progress
    classifier, pile = fsl_jax.load("saved"), fsl_jax.list_images("pile")
    assert pile[0].name == "broken.png" and 0 not in fsl_jax.suggest("pile", 13) + classifier.suggest(pile, 13)
    pixels = np.stack([Image.open(x) for x in pile[1:]])
    shipped = onnxruntime.InferenceSession("shipped").run(None, {"pixels": pixels})[0]
    np.testing.assert_allclose(shipped, classifier.predict_proba(pile[1:]), atol=1e-4)

    flags = ["--model=saved", "--accept=0.6", "pile/cat", "pile/dog", "check"]
    call(predict, [*flags, "--format=csv", "--copy_to=sorted"])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    images = [row["image"] for row in rows]
    assert [row["label"] or None for row in rows] == classifier.predict(images, accept=0.6)
    assert [row["label"] + row["to_review"] for row in rows] == classifier.predict(images)
    assert 0 < len(fsl_jax.list_images("sorted/to label")) == sum(not row["label"] for row in rows) < len(rows)
    call(predict, flags)
    assert [json.loads(x)["to_review"] or "" for x in capsys.readouterr().out.splitlines()] == [
        x["to_review"] for x in rows
    ]
