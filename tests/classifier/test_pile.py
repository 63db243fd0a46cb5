"""Learning from a pile, and choosing what to label, on features."""

import numpy as np
import pytest

import fsl_jax
from fsl_jax import UserError
from fsl_jax.classifier import pile, spreading, suggesting
from fsl_jax.classifier.neighbours import unit
from tests.classifier.test_ridge import clusters


def accuracy(classifier, x, y):
    return np.mean(np.equal(classifier.predict(x), y))


def test_a_pile_raises_the_accuracy_on_new_photos():
    gains = []
    for seed in range(5):
        (x, y), (unlabelled, _) = clusters([1] * 5, 1.3, seed), clusters([100, 60, 40, 30, 20], 1.3, 10 + seed)
        new = clusters([100] * 5, 1.3, 20)
        gains.append(accuracy(fsl_jax.fit(x, y, unlabelled=unlabelled), *new) - accuracy(fsl_jax.fit(x, y), *new))
    assert np.mean(gains) > 0.05 and min(gains) > 0


def test_a_pile_of_mostly_one_class_costs_nothing():
    sizes, gains = [900, 40, 30, 30], []
    for seed in range(5):
        (x, y), (unlabelled, truth) = clusters([3] * 4, 1.6, seed), clusters(sizes, 1.6, 10 + seed)
        alone, helped = fsl_jax.fit(x, y), fsl_jax.fit(x, y).add(unlabelled=unlabelled)
        gains.append(accuracy(helped, unlabelled, truth) - accuracy(alone, unlabelled, truth))
    assert np.mean(gains) > 0


def test_a_pile_of_other_things_costs_nothing_and_stays_unfamiliar():
    (x, y), new = clusters([3] * 4), clusters([100] * 4, seed=1)
    others = clusters([0] * 4 + [50] * 4, seed=2)[0]
    alone, helped = fsl_jax.fit(x, y), fsl_jax.fit(x, y, unlabelled=others)
    assert accuracy(helped, *new) >= accuracy(alone, *new) - 0.005
    np.testing.assert_array_equal(helped.familiarity(others), alone.familiarity(others))
    assert helped.threshold(0.05) == alone.threshold(0.05)


def test_guesses_count_as_no_labels_and_add_no_confidence():
    (x, y), (unlabelled, _) = clusters([4] * 3, 2), clusters([50] * 3, 2, seed=1)
    alone, helped = fsl_jax.fit(x, y), fsl_jax.fit(x, y, unlabelled=unlabelled)
    assert (helped.labels >= 0).sum() == len(helped.evaluate().truth) == len(helped.audit().suspects) == 12
    assert helped.evaluate().interval == alone.evaluate().interval
    assert "what the pile adds" in helped.evaluate().warnings[-1]
    sure = [one.predict_proba(unlabelled).max(axis=1).mean() for one in (alone, helped)]
    assert sure[0] == pytest.approx(sure[1], abs=1e-3)


def test_the_label_none_a_saved_file_and_add_give_the_same_answers_each_alone(tmp_path):
    (x, y), (unlabelled, _), (new, _) = clusters([2] * 3), clusters([9] * 3, seed=1), clusters([2] * 3, seed=2)
    # The pile may hold the supports too.
    helped = fsl_jax.fit(x, y, unlabelled=np.vstack([unlabelled, x]))
    helped.save(tmp_path / "saved")
    expected, loaded = helped.predict_proba(new), fsl_jax.load(tmp_path / "saved")
    assert abs(expected - fsl_jax.fit(x, y).predict_proba(new)).max() > 1e-3
    for same in (fsl_jax.fit(np.vstack([x, unlabelled]), [*y, *[None] * 27]), loaded, loaded.add(x[:1], y[:1])):
        np.testing.assert_allclose([same.predict_proba(one) for one in new], expected, atol=1e-4)
    assert repr(helped.add(unlabelled[:1], [0])).startswith("Classifier(7 supports of 0, 1, 2; 26 unlabelled")


def test_smoothing_solves_its_equation(monkeypatch):
    monkeypatch.setattr(spreading, "STEPS", 60)
    x = unit(clusters([10] * 3)[0])
    chosen = np.argsort(np.argsort(9 * np.eye(30) - x @ x.T)) < 5
    links = 1.0 * chosen + chosen.T
    edges = links / np.sqrt(np.outer(links.sum(axis=1), links.sum(axis=1)))
    np.testing.assert_allclose(spreading.smoothed(x), unit(np.linalg.solve(np.eye(30) - 0.7 * edges, x)), atol=1e-5)


def test_each_pick_reduces_the_variance_most():
    photos, weights = unit(clusters([10] * 3)[0]).astype(np.float32), np.linspace(1, 2, 30, dtype=np.float32)
    covariance, expected = np.exp(photos @ photos.T - 1), []
    found = suggesting._reduce_variance(covariance, weights, 6, photos, photos[:0])
    for _ in range(6):
        after = [covariance - np.outer(row, row) / (row[i] + 0.1) for i, row in enumerate(covariance)]
        expected.append(min(set(range(30)) - set(expected), key=lambda i: after[i].diagonal() @ weights))
        covariance = after[expected[-1]]
    assert found.tolist() == expected


@pytest.mark.parametrize("sizes", [[400, 200, 100, 20, 6], [2000, 20, 20, 20, 20], [6000, 3000, 1000, 20, 10]])
def test_the_first_suggestions_hold_every_class(sizes):
    x, y = clusters(sizes, 0.5)
    assert set(y[fsl_jax.suggest(x, 12)]) == set(range(5))


def test_the_next_suggestions_find_a_new_class_and_no_near_copies():
    originals, y = clusters([30] * 4, 0.7)
    x = np.repeat(originals, 4, axis=0) + np.random.default_rng(0).normal(0, 0.01, (480, 32))
    labelled = [0, 4, 120, 124, 240, 244]
    picks = np.array(fsl_jax.fit(x[labelled], y[np.array(labelled) // 4]).suggest(x, 40)) // 4
    assert y[picks[0]] == 3
    assert len({*picks, *(i // 4 for i in labelled)}) == 46


@pytest.mark.parametrize("x", [np.ones((1, 4)), np.ones((5, 4)), np.zeros((3, 4)), np.eye(2), np.eye(7)])
def test_a_small_pile_is_suggested_whole_and_once(x):
    assert sorted(fsl_jax.suggest(x, 20)) == list(range(len(x)))
    assert fsl_jax.suggest(x, 0) == []


def test_skipped_photos_are_not_suggested_again():
    x, y = clusters([20, 20, 20])
    classifier = fsl_jax.fit(x[:40:10], y[:40:10])
    first = classifier.suggest(x, 10)
    assert set(first).isdisjoint(classifier.suggest(x, 60, skipped=first))


def test_a_pile_that_is_all_labelled_has_no_suggestions():
    x, y = clusters([2, 2])
    assert fsl_jax.fit(x, y, unlabelled=x).suggest(x, 5) == fsl_jax.fit(x, y).draw(x, 5) == []


def test_the_sample_of_a_large_pile_follows_no_period():
    for period in (2, 10, 20, 100):
        assert np.bincount(pile.spread_over(60_000) % period).min() > 0.8 * pile.GRAPH_PHOTOS / period


def test_bad_piles_are_refused(tmp_path):
    x, y = clusters([2, 2])
    cases = {"does not exist": "nowhere", "holds no images": tmp_path, "holds folders": [tmp_path], "not a pile": 3}
    cases |= {"the limit is 200,000": ["a.jpg"] * 200_001, "width 3": np.eye(3), "not finite": x * np.nan}
    for message, source in cases.items():
        with pytest.raises(UserError, match=message):
            fsl_jax.fit(x, y, unlabelled=source)
        with pytest.raises(UserError, match=message):
            fsl_jax.fit(x, y).suggest(source, 2)
    for count in (-1, 2.5, 1001):
        with pytest.raises(UserError, match="whole number of photos"):
            fsl_jax.suggest(x, count)
