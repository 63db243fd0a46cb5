"""What every layout yields."""

import dataclasses

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Sample:
    """One image of a data set, not yet decoded.

    Attributes:
        origin: where it is in the source, for messages.
        label: the name of its class.
        split: one of `SPLITS`, or None where the source does not say.
    """

    origin: str
    content: bytes
    label: str
    split: str | None = None
