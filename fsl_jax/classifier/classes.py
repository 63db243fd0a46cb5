"""The order of a classifier's classes, and how their names must differ."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Any

from natsort import natsort_key

from fsl_jax.classifier.examples import Label
from fsl_jax.errors import UserError

SortKey = Callable[[Label], Any]


def sorted_classes(labels: Iterable[Label | None], key: SortKey) -> tuple[Any, ...]:
    classes = tuple(sorted({label for label in labels if label is not None}, key=key))
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no class"
        raise UserError(f"The support has {found}.\nGive at least two, as in support/cat/1.jpg and support/dog/1.jpg.")
    return classes


def check_spelling(labels: Iterable[Label | None], classes: Collection[Label | None]) -> None:
    """Refuses a new class that differs from one of these only in case, spaces or the like."""
    spellings = {_spelling(label): label for label in classes if label is not None}
    for label in dict.fromkeys(labels):
        if label is not None and label not in classes and _spelling(label) in spellings:
            raise UserError(
                f"The label {label!r} is nearly the class {spellings[_spelling(label)]!r}.\n"
                "Spell it as the class is spelt or, for a new class, choose a name that differs more."
            )


def plain_order(label: Label) -> Any:
    """Numbers first, then text by its characters: "1", "10", "2"."""
    return isinstance(label, str), label


def natural_order(label: Label) -> Any:
    """Numbers first, then text as people count: "1", "2", "10"."""
    # Escaped, since natsort would take accents apart and so order such classes unlike a saved classifier's.
    escaped = str(label).encode(errors="surrogatepass").decode("ascii", "surrogateescape")
    return (True, natsort_key(escaped), label) if isinstance(label, str) else (False, label)


def _spelling(label: Label) -> str:
    text = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFC", str(label)).strip())
    return text if len(text) <= 2 else text.casefold()  # Case tells characters and chemical symbols apart.
