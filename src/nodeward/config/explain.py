"""Checks a table against its model, and says what is wrong in the file's own terms."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from nodeward.core.problem import BadInput

Model = TypeVar("Model", bound=BaseModel)
_SHOWN = 8
_EXAMINED = 100
_LONGEST_LINE = 500
_WORDING = {
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "list_type": "must be a list in [square brackets]",
    "string_type": "must be text in quotes",
    "path_type": "must be a path in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "too_short": "must not be empty",
}


def checked(model: type[Model], table: Mapping[str, Any], where: tuple[str, ...] = ()) -> Model:
    try:
        return model.model_validate(table, extra="forbid")
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False, include_input=False)
    errors, unexamined = errors[:_EXAMINED], errors[_EXAMINED:]
    # A misspelt key is also a missing one. Saying both would hide the fix.
    meant = {(*e["loc"][:-1], _meant(model, e["loc"])) for e in errors if e["type"] == "extra_forbidden"}
    lines = [_line(model, error, where) for error in errors if error["type"] != "missing" or error["loc"] not in meant]
    hidden = len(lines[_SHOWN:]) + len(unexamined)
    more = [f"and {hidden} more"] if hidden else []
    raise BadInput("\n  ".join([*map(_legible, lines[:_SHOWN]), *more]))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100].lower(), list(choices), n=1, cutoff=0.5)), None)


def choice_error(what: str, word: object, choices: Iterable[str]) -> BadInput:
    known = sorted(choices)
    guess = nearest(str(word), known)
    hint = f"did you mean {guess!r}? The" if guess else "the"
    return BadInput(f"{what} {_legible(repr(word))} is unknown; {hint} choices are: {', '.join(known) or 'none'}")


def _legible(line: str) -> str:
    """Return the line printable and shortened. Both ends stay: the key is at one, and the fix at the other."""
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 2]} ... {line[-_LONGEST_LINE // 2 :]}"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _line(model: type[BaseModel], error: Any, where: tuple[str, ...]) -> str:
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in (*where, *error["loc"]))
    path = path.removeprefix(".").removesuffix(".[key]")
    if error["type"] == "extra_forbidden":
        guess = _meant(model, error["loc"])
        keys = ", ".join(_keys_at(model, error["loc"][:-1]))
        return f"{path}: unknown key; " + (f"did you mean {guess!r}?" if guess else f"the keys here are: {keys}")
    if error["type"] == "missing":
        about = _keys_at(model, error["loc"][:-1]).get(error["loc"][-1], FieldInfo()).description
        return f"{path}: missing; add it." + (f" {' '.join(about.split())}" if about else "")
    message = _WORDING.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{path}: {message}" if path else message


def _meant(model: type[BaseModel], location: tuple[int | str, ...]) -> str | None:
    return nearest(str(location[-1]), _keys_at(model, location[:-1]))


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> dict[str, FieldInfo]:
    """Return the keys of the table at this location, passing over pools' names and places in lists."""
    current: Any = model
    for part in location:
        if keys := _keys(current):
            current = keys[str(part)].annotation if part in keys else None
        else:
            current = next(reversed(_inner(current)), None)
        # An optional table adds nothing to the location.
        if type(None) in get_args(current):
            current = _inner(current)[0]
    return _keys(current)


def _inner(kind: Any) -> list[Any]:
    return [inner for inner in get_args(kind) if inner not in (type(None), ...)]


def _keys(kind: Any) -> dict[str, FieldInfo]:
    fields = kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}
    return {field.alias or name: field for name, field in fields.items()}
