"""Few-shot image classification with graph networks, in JAX.

Each name is imported on first use, so that a program loads only the layers that it needs.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from fsl_jax.errors import UserError
from fsl_jax.runtime.version import __version__

if TYPE_CHECKING:
    from fsl_jax.api import run
    from fsl_jax.classifier.classifier import Classifier
    from fsl_jax.classifier.examples import list_images
    from fsl_jax.estimator import FewShotClassifier as FewShotClassifier
    from fsl_jax.loading import fit, load, suggest
    from fsl_jax.model import Model
    from fsl_jax.storage.configs import load_config

# `import *` leaves out FewShotClassifier, which would load scikit-learn.
__all__ = [
    "Classifier",
    "Model",
    "UserError",
    "__version__",
    "fit",
    "list_images",
    "load",
    "load_config",
    "run",
    "suggest",
]

_MODULES = {
    "Classifier": "classifier.classifier",
    "FewShotClassifier": "estimator",
    "Model": "model",
    "fit": "loading",
    "list_images": "classifier.examples",
    "load": "loading",
    "load_config": "storage.configs",
    "run": "api",
    "suggest": "loading",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
