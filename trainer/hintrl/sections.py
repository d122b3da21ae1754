"""What every section of the settings is made of."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def flat(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Stored settings, by `section.name`."""
    for key, value in settings.items():
        yield from ((f"{key}.{n}", v) for n, v in value.items()) if isinstance(value, dict) else [(key, value)]
