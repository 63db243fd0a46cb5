import joblib
import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fsl_jax
from fsl_jax import FewShotClassifier
from tests.classifier.conftest import dinov2_folder  # noqa: F401
from tests.classifier.test_ridge import clusters
from tests.helpers import write_classes


@parametrize_with_checks([FewShotClassifier()])
def test_it_follows_scikit_learns_rules(estimator, check):
    check(estimator)


@pytest.mark.parametrize("names", [["10", "2", "1"], [3.0, -1.0, 0.0], [7, -1, 2]])
def test_the_probabilities_are_in_the_order_of_its_classes(names):
    x, y = clusters([5, 5, 5], 0.3)
    estimator = FewShotClassifier().fit(x, labels := np.array(names)[y])
    assert estimator.classes_.tolist() == sorted(names)
    np.testing.assert_array_equal(estimator.classes_[estimator.predict_proba(x).argmax(axis=1)], labels)


def test_none_and_unlabelled_give_the_pile():
    (x, y), (pile, _) = clusters([2, 2]), clusters([9, 9], seed=1)
    expected = fsl_jax.fit(x, y, unlabelled=pile).predict_proba(pile)
    by_label = FewShotClassifier().fit(np.vstack([x, pile]), [*y, *[None] * 18])
    for estimator in (by_label, clone(FewShotClassifier(unlabelled=pile)).fit(x, y)):
        np.testing.assert_allclose(estimator.predict_proba(pile), expected, atol=1e-6)


@pytest.mark.parametrize("empty", [None, float("nan")])
def test_an_empty_label_is_no_class_and_is_not_scored(empty):
    x, y = clusters([8, 8], 0.3)
    labels = [empty if i % 4 == 3 else "ab"[label] for i, label in enumerate(y)]
    assert FewShotClassifier().fit(x, labels).classes_.tolist() == ["a", "b"]
    scores = cross_val_score(FewShotClassifier(), x, labels, groups=np.arange(16) % 2, cv=GroupKFold(2))
    assert scores.tolist() == [1, 1]


def test_it_works_in_a_pipeline_with_groups():
    x, y = clusters([12, 12, 12], 0.5)
    pipeline, groups = make_pipeline(PCA(8), FewShotClassifier()), np.arange(36) % 3
    assert cross_val_score(pipeline, x, y, groups=groups, cv=GroupKFold(3)).tolist() == [1, 1, 1]


@pytest.mark.usefixtures("dinov2_folder")
def test_paths_and_images_give_the_same_also_through_joblib(tmp_path):
    paths = fsl_jax.list_images(write_classes(tmp_path / "photos", ["cat", "dog"], images=4, signal=0.9))
    labels, images = [x.parent.name for x in paths], [Image.open(x).copy() for x in paths]
    expected = fsl_jax.fit(paths, labels).predict_proba(paths)
    joblib.dump(FewShotClassifier().fit(paths, labels), tmp_path / "saved")
    loaded, texts = joblib.load(tmp_path / "saved"), np.array(list(map(str, paths)))
    for x in (paths, texts, texts[:, None], images, np.stack(images)):
        np.testing.assert_allclose(loaded.predict_proba(x), expected, atol=1e-5)
        scores = cross_val_score(FewShotClassifier(), x, labels, groups=np.arange(8) % 2, cv=GroupKFold(2))
        assert scores.tolist() == [1, 1]
