"""ECSV tables of numbers. Astropy's tables are slow to import, and slow for many rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import yaml

from pfb_airi.core import Array

SIGNATURE = "# %ECSV"


@dataclass(frozen=True, eq=False)
class Column:
    values: Array
    description: str
    unit: str | None = None
    form: str = "%.6g"  # "%s" keeps every digit


class _Loader(yaml.SafeLoader):
    """It passes over the objects, such as units, that astropy may put in a header."""


_Loader.add_multi_constructor("!", lambda *_: None)


def format_rows(columns: dict[str, Column]) -> str:
    form = " ".join(column.form for column in columns.values()) + "\n"
    rows = zip(*(column.values.tolist() for column in columns.values()), strict=True)
    return " ".join(columns) + "\n" + "".join(form % row for row in rows)


def format_header(columns: dict[str, Column], meta: dict[str, Any]) -> str:
    types = [
        {"name": name, "datatype": column.values.dtype.name, "description": column.description}
        | ({"unit": column.unit} if column.unit else {})
        for name, column in columns.items()
    ]
    text = yaml.safe_dump(
        {"datatype": types, "meta": meta}, default_flow_style=None, sort_keys=False, width=200
    )
    return f"{SIGNATURE} 1.0\n# ---\n" + "".join(f"# {line}\n" for line in text.splitlines())


def parse_meta(lines: Iterable[str]) -> dict[str, Any]:
    """The metadata of any ECSV file. Raises ValueError if it is not one."""
    header = list(takewhile(lambda line: line.startswith("#"), lines))
    if not header or not header[0].startswith(SIGNATURE):
        raise ValueError("it is not an ECSV table")
    try:
        return dict(yaml.load("\n".join(line[2:].rstrip() for line in header[1:]), _Loader).get("meta", {}))
    except (yaml.YAMLError, AttributeError, TypeError) as error:
        raise ValueError("its header is damaged") from error


def parse_columns(rows: list[str], names: list[str]) -> Array:
    """[row, name], from the lines that `format_rows` made."""
    places = [rows[0].split().index(name) for name in names]
    return np.loadtxt(rows[1:], usecols=places, ndmin=2) if rows[1:] else np.zeros((0, len(names)))
