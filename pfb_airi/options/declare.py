"""How an option is declared, and how the value that a user gives is checked and parsed."""

import dataclasses
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pfb_airi.errors import InputError

REQUIRED: Any = dataclasses.MISSING
# Paths have kinds of their own because Stimela checks and mounts them.
Kind = Literal["str", "int", "float", "bool", "file", "ms", "directory", "output", "prefix"]


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    default: Any = None
    parse: Callable[[Any], Any] | None = None
    choices: tuple[str, ...] = ()
    many: bool = False
    cab_name: str | None = None  # what cult-cargo's WSClean cab calls it
    cab_type: str | None = None  # if a recipe may also give it as a number or a list
    may_be_file: bool = False  # its cab then has a second input, which Stimela mounts

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    def convert(self, value: Any) -> Any:
        if self.kind == "bool":
            if value not in (True, False):
                raise ValueError("expected true or false")
            value = bool(value)
        elif self.kind in ("int", "float"):
            number = float(value)
            if not math.isfinite(number) or (self.kind == "int" and not number.is_integer()):
                raise ValueError(
                    "expected a whole number" if self.kind == "int" else "expected a finite number"
                )
            value = int(value) if self.kind == "int" else number
        elif self.kind == "str":
            value = str(value)
        else:
            value = self._path(os.fspath(value))
        if self.choices and value not in self.choices:
            raise ValueError(f"expected one of {', '.join(self.choices)}")
        return self.parse(value) if self.parse else value

    def _path(self, text: str) -> Path:
        if not text or (self.kind == "prefix" and text.rpartition("/")[2] in ("", ".", "..")):
            raise ValueError("expected a path that ends in a name, such as run/obs")
        path = Path(text).expanduser().absolute()  # dask workers may have another working folder
        if self.kind in ("file", "ms", "directory") and not path.exists():
            raise ValueError("no such file or folder")
        return path


def option(kind: Kind, help: str, default: Any = None, **details: Any) -> Any:
    """A field of an options class. Its annotation is the type after parsing."""
    return dataclasses.field(metadata={"option": Option(kind, help, default, **details)})


def declared(options: type) -> dict[str, Option]:
    """The options of a class by name, required ones first."""
    found = {field.name: field.metadata["option"] for field in dataclasses.fields(options)}
    return dict(sorted(found.items(), key=lambda item: not item[1].required))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def build[T](options: type[T], given: dict[str, Any]) -> T:
    """Check and parse values as the user gave them; None means unset."""
    declarations = declared(options)
    if unknown := given.keys() - declarations.keys():
        raise InputError(f"no such option: {', '.join(sorted(unknown))}")
    values: dict[str, Any] = {}
    for name, declaration in declarations.items():
        value = given.get(name)
        if value is None or (isinstance(value, list | tuple) and not value):
            value = declaration.default
        if value is REQUIRED:
            raise InputError(f"{flag(name)} is required")
        try:
            if declaration.many:
                items = _as_list(value)
                values[name] = [declaration.convert(value := item) for item in items]
            else:
                values[name] = None if value is None else declaration.convert(value)
        except (ValueError, TypeError) as error:
            raise InputError(f"{flag(name)} {value}: {error}") from error
    return options(**values)


def as_typed(given: dict[str, Any]) -> list[str]:
    """The words of a command line that gives these values."""
    words = []
    for name, value in given.items():
        texts = [str(item).lower() if isinstance(item, bool) else str(item) for item in _as_list(value)]
        words += [flag(name), *texts] if texts else []
    return words


def paths(options: Any, *kinds: Kind) -> list[tuple[str, Path]]:
    """The paths that were given to options of these kinds, each with its option's name."""
    found = []
    for name, declaration in declared(type(options)).items():
        if declaration.kind in kinds or (declaration.may_be_file and "file" in kinds):
            values = getattr(options, name) if declaration.many else [getattr(options, name)]
            found += [(name, Path(value).expanduser()) for value in values if value]
    return found


def narrow[T](source: Any, options: type[T], **changes: Any) -> T:
    """The options of one step, out of those of a command that runs several."""
    return options(
        **{name: getattr(source, name) for name in declared(options).keys() - changes.keys()}, **changes
    )


def recorded(options: Any) -> dict[str, Any]:
    """Parsed options as JSON can hold them, for outputs to record."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, range):
            return f"{value.start}~{value.stop - 1}"
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return str(value) if isinstance(value, Path) else value

    return plain(dataclasses.asdict(options))
