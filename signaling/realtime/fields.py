"""Reads a client's JSON, and says what is wrong with it in the Realtime API's terms."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError
from pydantic_core import from_json

from sayline_core.errors import ApiError
from signaling.http.bodies import RequestModel, parse_object

Json = dict[str, Any]

# The parser holds up every call while it runs. It is quick over a long string, such as audio, but
# not over a multitude of small values.
_MAX_COMMAS = 50_000


class RealtimeModel(RequestModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


_Model = TypeVar("_Model", bound=RealtimeModel)


def parse_json(text: str | bytes) -> Json:
    commas = text.count(",") if isinstance(text, str) else text.count(b",")
    if commas > _MAX_COMMAS:
        raise ApiError("invalid_json", "this holds too many values")
    return parse_object(text, "invalid_json", partial(from_json, allow_inf_nan=False))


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
    raise ApiError(code, f"{param}: {problem}", param)


def _path(value: Any, location: Sequence[str | int]) -> list[str | int]:
    """Without the names that pydantic gives to the members of a union."""
    path = []
    for step in location:
        in_list = isinstance(value, list) and isinstance(step, int)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return path
