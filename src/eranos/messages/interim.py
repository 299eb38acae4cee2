"""The model that every party is shown between the two rounds of a logistic regression."""

from pathlib import Path
from typing import Literal, Self

from eranos.errors import InputError
from eranos.files import PathLike
from eranos.messages.base import Hash, Message
from eranos.messages.release import Anchor
from eranos.messages.reward import FILE_NAME as REWARD
from eranos.study.records import Name

FILE_NAME = "interim.json"


class Interim(Message):
    """The estimate from everyone's first release. A refining release starts from it."""

    _remedy = f"Give the {FILE_NAME} that the mediator sent after the first round."

    kind: Literal["interim"]
    study: Name
    encoding_hash: Hash
    anchor: Anchor

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read it from its file, from the folder that holds it, or from beside a reward."""
        given = Path(path)
        if not (given.is_dir() or (given.name == REWARD and given.exists())):
            return super().load(path)
        folder = given if given.is_dir() else given.parent
        if not (folder / FILE_NAME).exists():
            raise InputError(
                f"{folder} holds no {FILE_NAME}. The mediator writes one only if the study has "
                "rounds = 2 under [model]; check the study and the path."
            )
        return super().load(folder / FILE_NAME)
