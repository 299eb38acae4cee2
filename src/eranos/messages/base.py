"""What every message has: a kind, a format version, and one way to be read and written."""

import json
from typing import Annotated, Any, ClassVar, Final, Literal, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from eranos.arrays import Floats, frozen
from eranos.errors import InputError
from eranos.files import PathLike, read_bytes, write_bytes
from eranos.study.records import Number, Record, validated

FORMAT: Final = 1
# Far above any honest figure, and low enough that squares and products stay finite.
LARGEST = 1e18

PrivacyLabel = Literal["dp", "none", "simulated"]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def _matrix(rows: Any) -> Floats:
    try:
        matrix = np.array(rows)
    except ValueError:
        raise ValueError("must have rows of equal length") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "if" or not (np.abs(matrix) < LARGEST).all():
        raise ValueError(f"must be a matrix of numbers smaller than {LARGEST:g}")
    return frozen(matrix)


Matrix = Annotated[
    Floats,
    PlainValidator(_matrix),
    PlainSerializer(lambda matrix: matrix.tolist()),
    WithJsonSchema({"type": "array", "items": {"type": "array", "items": {"type": "number"}}}),
]


Bounded = Annotated[Number, Field(gt=-LARGEST, lt=LARGEST)]
# For a key that most files have no use for: it is left out unless it holds something.
WHERE_USED = Field(exclude_if=lambda value: value is None)


class Message(Record):
    _remedy: ClassVar[str] = "Check the path, or ask its sender for the file again."

    kind: str
    format: Literal[1]

    def to_bytes(self) -> bytes:
        return (json.dumps(self.model_dump(mode="json"), indent=1) + "\n").encode()

    def save(self, path: PathLike) -> None:
        write_bytes(path, self.to_bytes())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_bytes(read_bytes(path), name=str(path))

    @classmethod
    def from_bytes(cls, content: bytes, *, name: str = "The message") -> Self:
        (kind,) = cls.model_fields["kind"].annotation.__args__  # type: ignore[union-attr]
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            raise InputError(
                f"{name} is cut short, damaged or not a {kind}. {cls._remedy}"
            ) from None
        found = fields.get("kind") if isinstance(fields, dict) else None
        if found != kind:
            article = "an" if kind[0] in "aeiou" else "a"
            actual = f": its kind is {found!r:.40}" if found else ""
            raise InputError(f"{name} is not {article} {kind}{actual}. {cls._remedy}")
        if isinstance(version := fields.get("format"), int) and version > FORMAT:
            raise InputError(
                f"{name} has format {version}, and this eranos reads format {FORMAT}. "
                "Upgrade eranos."
            )
        return validated(cls, fields, f"{name} is not a valid {kind}", cls._remedy)

    def __eq__(self, other: object) -> bool:
        # Comparing field by field would ask an array for a single truth value.
        return isinstance(other, Message) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())
