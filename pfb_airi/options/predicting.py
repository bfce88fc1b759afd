"""Options of `degrid`."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.options.common import Distributed
from pfb_airi.options.declare import REQUIRED, option
from pfb_airi.options.reading import CONVENTIONS, Selection


@dataclass(frozen=True)
class DegridOptions(Distributed, Selection):
    prefix: Path = option(
        "prefix", "Prefix of the model images, ours or WSClean's, or one FITS model.", REQUIRED
    )
    model_column: str = option("str", "Column to write the model to; made if it is missing.", "MODEL_DATA")
    regions: Path | None = option(
        "file", "DS9 or CRTF region file: predict only the part of the model that is inside its regions."
    )
    residual_column: str | None = option("str", "Also write the data minus the model to this column.")
    corrected_column: str | None = option(
        "str", "Also write the data, corrected with the gains of a run with --selfcal, to this column."
    )
    apply_gains: bool = option(
        "bool", "Multiply the model by the gains of a run with --selfcal, so that it matches the data.", False
    )
    overwrite_data: bool = option(
        "bool", "Allow writing over DATA, CORRECTED_DATA or the data column.", False
    )
    spectrum: str = option(
        "str",
        "Give each channel the fitted spectrum, or else the line between the bands' models (smooth); or hold "
        "each band's model, as WSClean does (steps). A cube or a line always takes steps.",
        "smooth",
        choices=("smooth", "steps"),
    )
    stokes_convention: str | None = option(
        "str",
        "Write XX = YY = I (mean) or I / 2 (sum). Default: what the model was imaged with, else what the "
        "set records, else mean.",
        choices=CONVENTIONS,
    )
