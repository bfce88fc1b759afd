"""Keywords that would make CASA pass over a column that we wrote."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

_LINK = "definedmodel_field_"  # with a field's id; its value names the keyword that holds the model


def source_table(table: Any) -> Path | None:
    """The SOURCE subtable, where CASA keeps virtual models unless it is missing or empty."""
    if "SOURCE" not in table.keywordnames():
        return None
    path = Path(str(table.getkeyword("SOURCE")).removeprefix("Table: "))
    return path.resolve() if (path / "table.dat").exists() else None


def virtual_fields(table: Any, fields: Collection[int]) -> list[int]:
    """Those of the fields that have a virtual model in this main or SOURCE table."""
    return [field for field in sorted(fields) if f"{_LINK}{field}" in table.keywordnames()]


def remove_virtual_models(table: Any, fields: Collection[int]) -> None:
    """CASA prefers a field's virtual model to MODEL_DATA. A model that other fields share stays theirs."""
    for field in virtual_fields(table, fields):
        model = table.getkeyword(f"{_LINK}{field}")
        table.removekeyword(f"{_LINK}{field}")
        names = table.keywordnames()
        if model in names and not any(table.getkeyword(n) == model for n in names if n.startswith(_LINK)):
            table.removekeyword(model)


def forget_sorted_table(table: Any) -> None:
    """CASA may keep a sorted view of the set, which lacks any newer column. It makes one again as needed."""
    for name in {"SORT_COLUMNS", "SORTED_TABLE"} & set(table.keywordnames()):
        table.removekeyword(name)
