"""`fsl_jax.fit` on features, which needs no network."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import fsl_jax
from fsl_jax import UserError
from fsl_jax.classifier import ridge
from fsl_jax.classifier.groups import folds
from fsl_jax.methods import Episode, KernelRidge


def clusters(shots, noise=1.0, seed=0):
    """Points around the same centres whatever the seed, with `shots[i]` of class i."""
    centres, labels = np.random.default_rng(99).normal(size=(len(shots), 32)), np.repeat(range(len(shots)), shots)
    return centres[labels] + noise * np.random.default_rng(seed).normal(size=(len(labels), 32)), labels


def centred_logits(probabilities):
    logits = np.log(probabilities) - np.log(probabilities).mean(axis=-1, keepdims=True)
    return logits / np.linalg.norm(logits)


def test_the_method_and_the_classifier_follow_the_formula():
    (x, y), (queries, _) = clusters([1, 4, 2]), clusters([2, 2, 2], seed=1)
    a, b = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in (x, queries))
    scores = np.exp(2 * b @ a.T - 2) @ np.linalg.inv(np.exp(2 * a @ a.T - 2) + 0.1 * np.eye(7)) @ np.eye(3)[y]
    expected = jax.nn.log_softmax(20 * scores * (1 + 8 / np.array([1, 4, 2])) / (1 + 8 / (7 / 3)))
    # An unlabelled support changes nothing.
    episode = Episode(np.vstack([x, queries[:1]]), np.append(y, -1), queries, 3)
    np.testing.assert_allclose(jax.jit(KernelRidge().apply)({}, episode).log_probs, expected, atol=1e-4)
    found = fsl_jax.fit(x, y).predict_proba(queries)
    np.testing.assert_allclose(centred_logits(found), centred_logits(np.exp(expected)), atol=1e-5)


def test_leave_one_out_equals_fitting_again_without_an_image_and_its_duplicates():
    x, y = clusters([3, 4, 1], noise=1.5)
    x[1] = x[0] * 2
    support = fsl_jax.fit(x, y).support
    assert sorted(list(fold.left_out) for fold in folds(support.groups, y)) == [[0, 1], [2], [3], [4], [5], [6]]
    # A given group may span classes, and hold all of one.
    for given in (None, list("aabbccdd")):
        support = fsl_jax.fit(x, y, groups=given).support
        _, held_out = ridge.solve(KernelRidge(), support, support.groups)
        assert sorted(held_out.rows) == list(range(7))
        for row, found in zip(*held_out, strict=True):
            kept = support.groups != support.groups[row]
            expected = fsl_jax.fit(x[kept], y[kept]).predict_proba(x[row])
            np.testing.assert_allclose(centred_logits(found[: len(expected)]), centred_logits(expected), atol=1e-4)


def test_the_threshold_comes_from_each_supports_familiarity_without_it():
    x, y = clusters([3, 3], noise=1.5)
    held_out = fsl_jax.fit(x, y, groups=range(6)).regression.held_out_familiarity
    for row in range(6):
        rest = fsl_jax.fit(np.delete(x, row, axis=0), np.delete(y, row)).regression
        assert held_out[row] == pytest.approx(dataclasses.replace(rest, powers=1)(x[[row]])[1][0], abs=1e-5)


def test_a_class_of_one_image_holds_its_own_among_large_ones():
    queries, labels = clusters([50] * 4, seed=1)
    found = fsl_jax.fit(*clusters([1, 30, 30, 30])).evaluate(queries, labels).per_class
    assert min(right for right, _ in found.values()) >= 40


@pytest.mark.parametrize("noise", [1.5, 2.5])
def test_confidence_matches_accuracy(noise):
    queries, labels = clusters([100] * 20, noise, seed=1)
    probabilities = fsl_jax.fit(*clusters([10] * 20, noise)).predict_proba(queries)
    assert probabilities.max(axis=1).mean() == pytest.approx((probabilities.argmax(axis=1) == labels).mean(), abs=0.06)


def test_reject_turns_away_its_share_of_known_images_and_most_others():
    classifier, (queries, labels) = fsl_jax.fit(*clusters([20] * 10, 0.6)), clusters([100] * 15, 0.6, seed=1)
    rejected = np.array([label is None for label in classifier.predict(queries, reject=0.1)])
    assert 0.05 < rejected[labels < 10].mean() < 0.15 and rejected[labels >= 10].mean() > 0.9
    np.testing.assert_array_equal(rejected, classifier.familiarity(queries) < classifier.threshold(0.1))
    assert None not in classifier.predict(queries, reject=0)
    with pytest.raises(UserError, match="reject is 5"):
        classifier.predict(queries, reject=5)


def test_one_image_of_each_class_answers_but_cannot_judge_itself():
    x, _ = clusters([1, 1])
    classifier = fsl_jax.fit(x, ["a", "b"])
    assert classifier.predict(x) == ["a", "b"] and classifier.predict(x[1]) == "b"
    assert classifier.familiarity(x[0]) > 0.9 > classifier.familiarity(-x[0])
    assert classifier.audit().unchecked == ["a", "b"]
    with pytest.raises(UserError, match="Photograph other objects"):
        classifier.predict(x, reject=0.05)
    with pytest.raises(UserError, match="not scored: a, b"):
        classifier.evaluate()
    assert "not scored: b." in str(classifier.add(x[0] + 1, "a").evaluate())


def test_copies_are_one_image():
    x, y = clusters([1, 1, 1])
    with pytest.raises(UserError, match="6 supports look like 3 objects"):
        fsl_jax.fit(np.vstack([x, x]), [*y, *y]).threshold(0.05)


def test_an_evaluation_counts_and_names_its_mistakes():
    classifier, (queries, _) = fsl_jax.fit(*clusters([3, 3, 3], 0.3)), clusters([5, 3, 3], 0.3, seed=1)
    found = classifier.evaluate(queries, ["0"] * 3 + [1] * 5 + [2] * 2 + ["leek"])
    assert found.accuracy == 0.8 and found.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert found.per_class == {0: (3, 3), 1: (3, 5), 2: (2, 2)} and found.confused_pairs == [(1, 0, 2)]
    assert found.confusion.tolist() == [[3, 0, 0], [2, 3, 0], [0, 0, 2]]
    assert {mistake.name for mistake in found.mistakes} == {"row 3", "row 4"}
    assert {photo.name for photo in found.mistakes[0].nearest_predicted} == {"row 0", "row 1", "row 2"}
    assert "lacks their labels: leek" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["mistakes"][0]["predicted"] == 0
    assert "9 images are the same as a support" in str(classifier.evaluate(*clusters([3, 3, 3], 0.3)))
    with pytest.raises(UserError, match="none of these labels: leek"):
        classifier.evaluate(queries, ["leek"] * 11)


def test_the_audit_finds_a_wrong_label_a_duplicate_and_one_class_under_two_names():
    x, y = clusters([6, 6, 6, 16], 0.5)
    y[0], x[8] = 1, x[7] + 0.01
    audit = fsl_jax.fit(x[:18], y[:18]).audit()
    assert (audit.suspects[0].name, audit.suspects[0].label, audit.suspects[0].predicted) == ("row 0", 1, 0)
    assert audit.duplicates == [[("row 7", 1), ("row 8", 1)]] and not audit.confused_classes
    assert "row 0: looks like 0" in str(audit)
    y[-8:] = 4
    assert [pair[:2] for pair in fsl_jax.fit(x, y).audit().confused_classes] == [(3, 4)]


def test_adding_and_removing_equal_fitting_again():
    (x, y), (queries, _) = clusters([3, 3, 3]), clusters([2, 2, 2], seed=1)
    two, three = fsl_jax.fit(x[3:], y[3:]), fsl_jax.fit(x, y)
    np.testing.assert_array_equal(two.add(x[:3], y[:3]).predict_proba(queries), three.predict_proba(queries))
    np.testing.assert_array_equal(three.remove(0).predict_proba(queries), two.predict_proba(queries))
    assert two.classes == (1, 2) and len(set(two.add(x[:3], y[:3]).names)) == 9
    assert three.remove(images=["row 0", "row 1", "row 2"]).classes == (1, 2)
    for message, call in {
        "would leave only the class 2": lambda: two.remove(1),
        "Unknown class 7": lambda: two.remove(7),
        "not in the support: row 9": lambda: two.remove(images="row 9"),
    }.items():
        with pytest.raises(UserError, match=message):
            call()


def test_classes_are_sorted_as_people_count():
    classifier = fsl_jax.fit(np.eye(5), ["10", "2", "size 10", "size 9", 3])
    assert classifier.classes == (3, "2", "10", "size 9", "size 10")
    assert classifier.add(np.ones(5), "9").classes[1:4] == ("2", "9", "10")
    assert fsl_jax.fit(np.eye(4), ["é", "f", "1", "01"]).classes == ("01", "1", "f", "é")


def test_bad_features_are_named(monkeypatch):
    x, y = clusters([2, 2])
    classifier = fsl_jax.fit(x, y)
    monkeypatch.setattr(ridge, "MOST_SUPPORTS", 4)
    for message, call in {
        "not finite: row 1": lambda: fsl_jax.fit([[0, 1], [np.nan, 1]], [0, 1]),
        "one width": lambda: fsl_jax.fit([[0, 1], [1]], [0, 1]),
        "4 feature vectors and 3 labels": lambda: fsl_jax.fit(x, y[:3]),
        "width 5, but width 32": lambda: classifier.predict(np.ones(5)),
        "width 6, but width 32": lambda: classifier.add(np.ones((2, 6)), [0, 1]),
        "width 7, but width 32": lambda: classifier.evaluate(np.ones((2, 7)), [0, 1]),
        "no network for images": lambda: classifier.predict("photo.jpg"),
        "limit of kernel ridge is 4": lambda: classifier.add(x + 1, y),
        "not a model": lambda: fsl_jax.fit(x, y, model=classifier),
    }.items():
        with pytest.raises(UserError, match=message):
            call()


def test_fits_of_growing_size_compile_nothing(caplog):
    x, y = clusters([2] * 6)
    classifier = fsl_jax.fit(x[:3], y[:3])
    with jax.log_compiles():
        for row, label in zip(x[3:], y[3:], strict=True):
            classifier = classifier.add(row, [label])
            assert classifier.predict(row, reject=0.05) == label
    assert "Compiling" not in caplog.text


def test_a_saved_classifier_answers_without_solving_and_names_damage(tmp_path, monkeypatch):
    x, y = clusters([3, 3])
    classifier, path = fsl_jax.fit(x, np.array(["leek", "猫"])[y]), tmp_path / "shop"
    classifier.save(path)
    assert str(fsl_jax.load(path).audit()) == str(classifier.audit())
    monkeypatch.delattr(ridge, "solve")
    again, content = fsl_jax.load(path), path.read_bytes()
    np.testing.assert_array_equal(again.predict_proba(x), classifier.predict_proba(x))
    assert (again.classes, again.threshold(0.2)) == (classifier.classes, classifier.threshold(0.2))
    for message, changed in [
        ("damaged", content[:-1]),
        ("damaged", content[:-40] + b"x" * 40),
        ("damaged", content.replace(b"leek", b"leak")),
        ("damaged", content.replace(b'"input"', b'"inpux"')),
        ("damaged", safetensors.numpy.save({"x": x}, {"format": "fsl_jax classifier 1"})),
        ("newer fsl_jax", content.replace(b"classifier 2", b"classifier 9")),
    ]:
        path.write_bytes(changed)
        with pytest.raises(UserError, match=message):
            fsl_jax.load(path)
