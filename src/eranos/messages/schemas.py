"""JSON Schemas of the stored formats: `python -m eranos.messages.schemas FOLDER`."""

import json
import sys
from pathlib import Path

from eranos.files import write_bytes
from eranos.messages.addition import Addition
from eranos.messages.release import Interim, Release
from eranos.messages.reward import Reward
from eranos.messages.shared import SharedWeights
from eranos.messages.signing import Entry, KeyFile, Manifest, Signature
from eranos.messages.statement import ClientStatement, Secret, Statement, Summary, Validation
from eranos.messages.vertical import CountingKey, Counts, EmbeddingRelease, HashedIds
from eranos.records import Record
from eranos.study.terms import Study

_FORMATS: dict[str, type[Record]] = {
    "study": Study,
    "release": Release,
    "interim": Interim,
    "weights": SharedWeights,
    "addition": Addition,
    "reward": Reward,
    "statement": Statement,
    "settlement": Summary,
    "secret": Secret,
    "validation": Validation,
    "client-statement": ClientStatement,
    "counting-key": CountingKey,
    "hashed-ids": HashedIds,
    "counts": Counts,
    "embedding-release": EmbeddingRelease,
    "key": KeyFile,
    "signature": Signature,
    "entry": Entry,
    "manifest": Manifest,
}


def schemas() -> dict[str, bytes]:
    """Each schema's file name and contents."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    documents = {name: dialect | model.model_json_schema() for name, model in _FORMATS.items()}
    return {
        f"{name}.schema.json": f"{json.dumps(document, indent=2)}\n".encode()
        for name, document in documents.items()
    }


if __name__ == "__main__":
    for name, content in schemas().items():
        write_bytes(Path(sys.argv[1], name), content)
