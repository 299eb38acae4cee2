"""The study: everything that the parties agree to before anyone releases."""

import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from eranos.errors import InputError
from eranos.files import PathLike, read_bytes, write_bytes
from eranos.study.columns import Feature, Target
from eranos.study.records import Count, Name, Number, Record, digest, validated
from eranos.tables.cells import Scalar
from eranos.tables.names import name_key

FORMAT = 1
MAX_COEFFICIENTS = 1000

Variance = Annotated[Number, Field(ge=1e-4, le=1e4)]
OffsetVariance = Annotated[Number, Field(ge=0, le=1e4)]


class Privacy(Record):
    """Who is protected. With no `unit` it is each row; with one, each person's first rows."""

    delta: Annotated[Number, Field(ge=1e-30, le=0.01)] = 1e-5
    unit: Name | None = None
    max_rows: Annotated[Count, Field(le=10_000)] = 1
    allow_non_private: StrictBool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_rows != 1 and self.unit is None:
            raise ValueError("has max_rows but no unit, the column that identifies a person")
        return self


class Model(Record):
    """Variances, in units of the target's declared scale. The slopes share their total."""

    inference: Literal["gaussian"] = "gaussian"
    noise_variance: Variance = 0.7
    prior_intercept_variance: Variance | None = None
    prior_slope_variance: Variance = 0.3
    offset_intercept_variance: OffsetVariance = 0.05
    offset_slope_variance: OffsetVariance = 0.02


class Rewards(Record):
    """How releases are valued and paid."""

    utility: Literal["surprise", "information-gain", "cmi"] = "surprise"
    given: Name | None = None
    valuation: Literal["shapley"] = "shapley"
    rho: Annotated[Number, Field(ge=0, le=1)] = 0.2
    control: Literal["temper", "thin"] = "temper"
    draws: Annotated[Count, Field(ge=2, le=100_000)] = 200
    publish: StrictBool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.utility == "cmi") != (self.given is not None):
            raise ValueError('needs utility = "cmi" and given = "a party\'s name" together')
        return self


class Study(Record):
    """The terms of a collaboration: columns and their public ranges, model, privacy and rewards.

    Nothing in a study may come from private rows.

    >>> study = Study.from_dict({
    ...     "name": "rents",
    ...     "target": {"column": "rent", "range": [0, 5000], "center": 1200, "scale": 500},
    ...     "features": {"area": {"range": [10, 300]}, "city": {"levels": ["Oslo", "Bergen"]}},
    ... })
    >>> study.rewards.rho
    0.2
    """

    format: Literal[1] = 1
    name: Name
    target: Target
    features: dict[Name, Feature] = Field(default_factory=dict)
    privacy: Privacy = Privacy()
    model: Model = Model()
    rewards: Rewards = Rewards()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        seen: dict[str, str] = {}
        for name in filter(None, (self.target.column, *self.features, self.privacy.unit)):
            if (key := name_key(name)) in seen:
                raise ValueError(
                    f"uses one column twice, as {seen[key]!r} and {name!r}; the target, the "
                    "features and the privacy unit must all differ"
                )
            seen[key] = name
        if (
            size := 1 + sum(feature.width for feature in self.features.values())
        ) > MAX_COEFFICIENTS:
            raise ValueError(f"has {size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}")
        return self

    @classmethod
    def from_dict(cls, terms: Mapping[str, Any]) -> "Study":
        """Build a study from the keys of a study file."""
        return _parsed(terms, "The study")

    @classmethod
    def load(cls, path: PathLike) -> "Study":
        """Read a study from a TOML file."""
        try:
            terms = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 text. Save the study as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(
                f"{path} is not a study in TOML: {error}. Mend it there, or check the path."
            ) from None
        return _parsed(terms, str(path))

    def to_dict(self) -> dict[str, Any]:
        """The keys of a study file, with the privacy and reward terms spelled out."""
        terms = self.model_dump(mode="json", exclude_defaults=True)
        terms["target"] = {"column": None, "type": self.target.type, **terms["target"]}
        terms["privacy"] = {"delta": self.privacy.delta, **terms.get("privacy", {})}
        terms["rewards"] = self.rewards.model_dump(mode="json", exclude_none=True)
        return {"format": self.format, **terms}

    def to_toml(self) -> str:
        import tomlkit

        return tomlkit.dumps(self.to_dict())

    def save(self, path: PathLike) -> None:
        write_bytes(path, self.to_toml().encode())

    @property
    def encoding_hash(self) -> str:
        """Names all that a release's numbers depend on: columns, model and privacy unit."""
        # Leaving defaults out means that a key added later changes no existing hash.
        apart = {"model": {"inference"}, "privacy": {"allow_non_private"}}
        parts = {
            key: getattr(self, key).model_dump(exclude_defaults=True, exclude=apart.get(key))
            for key in ("target", "model", "privacy")
        }
        features = [
            [name, f.model_dump(exclude_defaults=True)] for name, f in self.features.items()
        ]
        return digest({"format": self.format, "features": features, **parts})

    @property
    def terms_hash(self) -> str:
        """Names the terms that can be amended after a release, at no cost in privacy."""
        return digest(amendable_terms(self))


# The amendable terms outside [rewards], with their defaults.
_OTHER_TERMS = {"inference": "gaussian", "allow_non_private": False}


def amendable_terms(study: Study) -> dict[str, Scalar]:
    """The study's name, and whichever of its reward terms differ from their defaults."""
    return {
        "name": study.name,
        **study.model.model_dump(exclude_defaults=True, include={"inference"}),
        **study.privacy.model_dump(exclude_defaults=True, include={"allow_non_private"}),
        **study.rewards.model_dump(exclude_defaults=True),
    }


def amendments(agreed: Mapping[str, Scalar], study: Study) -> list[str]:
    """Say how the study's amendable terms differ from those that a party `agreed` to."""
    defaults = {**_OTHER_TERMS, **Rewards().model_dump()}
    before, after = {**defaults, **agreed}, {**defaults, **amendable_terms(study)}
    return [
        f"{key} from {before.get(key)!r} to {after.get(key)!r}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]


def checked_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise InputError(
            f"The study is a {type(study).__name__}. "
            "Use Study.load(path) or Study.from_dict(terms)."
        )
    return study


def _parsed(terms: Mapping[str, Any], subject: str) -> Study:
    version = terms.get("format") if isinstance(terms, Mapping) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{subject} has format {version}, and this eranos reads format {FORMAT}. "
            "Upgrade eranos."
        )
    return validated(Study, terms, subject, "Correct the study.")
