"""Validates a client's JSON, and says what is wrong with it in the Realtime API's terms."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError, model_validator

from sayline_core.errors import ApiError
from signaling.http.bodies import RequestModel

Json = dict[str, Any]

# Each unknown field would become an error of its own, and all calls would wait for those.
_MAX_FIELDS = 64


class RealtimeModel(RequestModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, given: Any) -> Any:
        if isinstance(given, dict) and len(given) > _MAX_FIELDS:
            raise ValueError("has too many fields")
        return given


_Model = TypeVar("_Model", bound=RealtimeModel)


def read(model: type[_Model], fields: Json) -> _Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    path = _path(fields, first["loc"])
    code, problem = "invalid_value", first["msg"].removeprefix("Value error, ")[:300]
    if first["type"] == "missing":
        code, problem, path = "missing_required_parameter", "is required", [*path, first["loc"][-1]]
    elif first["type"] == "extra_forbidden":
        code, problem = "unknown_parameter", "is unknown, or not supported here"
    param = ".".join(map(str, path))[:128]
    raise ApiError(code, f"{param or 'this'}: {problem}", param or None)


def _path(value: Any, location: Sequence[str | int]) -> list[str | int]:
    """Without the names that pydantic gives to the members of a union."""
    path = []
    for step in location:
        in_list = isinstance(value, list) and isinstance(step, int)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return path
