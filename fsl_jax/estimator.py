"""`fsl_jax.fit` as a scikit-learn estimator."""

import os
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fsl_jax.data import inputs
from fsl_jax.errors import UserError
from fsl_jax.loading import ModelSource, fit


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies paths, images or features [N, D]. The label None marks an unlabelled one.

    Args:
        model, unlabelled: as in `fsl_jax.fit`.

    Attributes:
        classes_: the order of the probabilities.
        classifier_: the `Classifier`. Labels that are neither text nor whole numbers are there by their place.
    """

    def __init__(self, model: ModelSource = None, unlabelled: Any = None) -> None:
        self.model, self.unlabelled = model, unlabelled

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        items, (known, labelled) = self._read(X, reset=True), _given_labels(y)
        check_classification_targets(labelled)
        self.classes_, places = np.unique(labelled, return_inverse=True)
        if len(self.classes_) == 1:  # In the words that scikit-learn expects.
            raise UserError("y has one class.\nGive at least two.")
        self._labels = self.classes_.tolist() if self.classes_.dtype.kind in "Uiu" else list(range(len(self.classes_)))
        labels = np.full(len(known), None)
        labels[known] = [self._labels[i] for i in places]
        self.classifier_ = fit(items, labels, unlabelled=self.unlabelled, model=self.model, groups=groups)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "items classes"]:
        check_is_fitted(self)
        probabilities = self.classifier_.predict_proba(self._read(X, reset=False))
        return probabilities[:, [self.classifier_.support.places[label] for label in self._labels]]

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled items."""
        known, labelled = _given_labels(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return accuracy_score(labelled, self.predict(X)[known], sample_weight=weights)

    def _read(self, X: Any, reset: bool) -> Any:
        """Features as a matrix, or a list of images. A pipeline may give paths as a table's only column."""
        if isinstance(X, str | os.PathLike):
            raise UserError("X is one path.\nGive a list of paths or images, such as fsl_jax.list_images(folder).")
        rows = X if isinstance(X, list | tuple) else np.atleast_1d(np.asarray(X))
        if len(rows) and not issparse(X) and inputs.is_one(_only_cell(rows[0])):
            return list(map(_only_cell, rows))
        return validate_data(self, X, reset=reset, dtype=np.float32)


def _given_labels(y: Any) -> tuple[Bool[np.ndarray, " items"], np.ndarray]:
    """Which items have a label, and those labels. Among objects, a table's empty cell is NaN."""
    y = column_or_1d(np.array(y, object) if isinstance(y, list | tuple) else y, warn=True)
    known = np.array([y.dtype != object or not (x is None or (isinstance(x, float) and np.isnan(x))) for x in y], bool)
    return known, np.array(y[known].tolist())


def _only_cell(row: Any) -> Any:
    return row[0] if isinstance(row, list | np.ndarray) and np.shape(row) == (1,) else row
