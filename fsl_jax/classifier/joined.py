"""Several networks whose features lie side by side. The last is a SigLIP, which also reads the classes' names."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from fsl_jax.backbones.features import Features
from fsl_jax.classifier.encoder import Embedder, Encoder, check_width
from fsl_jax.classifier.examples import FeatureRows
from fsl_jax.classifier.neighbours import Vectors, unit
from fsl_jax.data.decoding import digest
from fsl_jax.network import Variables
from fsl_jax.runtime.hub import Source
from fsl_jax.runtime.progress import say


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Joined(Embedder):
    """The model of `fsl_jax.fit(model="accurate")`. Its features are unit vectors.

    Attributes:
        shares: each part's weight in the cosine of two images. They add up to 1.
        text_tower: the last part's files, which are read only for a name that is new.
    """

    parts: Sequence[Encoder]
    shares: Sequence[float]
    text_tower: Source

    def __repr__(self) -> str:
        return f"KernelRidge on {' and '.join(part.settings.backbone.title for part in self.parts)}"

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def batch_size(self) -> int:
        return max(part.batch_size for part in self.parts)

    @property
    def cache_key(self) -> str:
        return digest([ascii((self.shares, [part.cache_key for part in self.parts])).encode()]).hex()

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Vectors whose product with an image's features is SigLIP's cosine of the text and the image."""
        from fsl_jax.pretrained.text import text_features  # A saved classifier answers without its tokenizer.

        say(f"Reading {len(texts):,} classes' names.")
        vectors = unit(text_features(texts, self.text_tower)) / self.shares[-1] ** 0.5
        return np.pad(vectors, [(0, 0), (self.width - vectors.shape[1], 0)])

    def resized(self, image: Image.Image) -> list[Any]:
        return [part.resized(image) for part in self.parts]

    def embed_resized(self, images: Sequence[Any]) -> Features:
        each = zip(self.parts, self.shares, zip(*images, strict=True), strict=True)
        return Features(np.hstack([share**0.5 * unit(part.embed_resized(x).last) for part, share, x in each]))  # type: ignore[arg-type]

    def embed_rows(self, rows: FeatureRows) -> Float[np.ndarray, "rows dim"]:
        check_width(rows.values.shape[1], self.width)
        return rows.values

    def stored(self, with_weights: bool) -> tuple[Variables, dict[str, str]]:
        variables, described = zip(*(part.stored(with_weights) for part in self.parts), strict=True)
        metadata = {"parts": json.dumps(described), "shares": json.dumps(self.shares)}
        return {str(i): x for i, x in enumerate(variables)}, metadata
