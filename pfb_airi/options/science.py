"""Options of the commands that analyse images."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.core import Beam
from pfb_airi.options import parsers
from pfb_airi.options.common import NUMBERS, Overwrite, Prefix, Threads
from pfb_airi.options.declare import REQUIRED, option
from pfb_airi.options.imaging import AiriOptions, PrimaryBeam
from pfb_airi.options.parsers import between


@dataclass(frozen=True)
class Measuring(PrimaryBeam):
    source: str = option(
        "str",
        "Images to read. With auto, our own runs are measured on the model, to which flux adds the "
        "residual's flux, and other imagers' runs on the restored image.",
        "auto",
        choices=("auto", "model", "image"),
    )


@dataclass(frozen=True)
class SpectralIndexOptions(Threads, Measuring, Prefix):
    beam: Beam | None = option(
        "str",
        "Common beam, as 5arcsec or 8arcsec,5arcsec,30deg. Default: a circle as wide as the widest "
        "restoring beam.",
        parse=parsers.beam,
    )
    use_bands: list[range] | None = option(
        "str", "Bands to fit, from 0, such as 0~5. Default: all.", parse=parsers.indices, cab_type=NUMBERS
    )
    threshold: float = option(
        "float",
        "Blank pixels whose mean over the bands is under this many times its noise.",
        5.0,
        parse=parsers.non_negative,
    )
    max_error: float = option(
        "float", "Blank pixels whose index is less certain than this.", 1.0, parse=parsers.positive
    )
    sign: str = option(
        "str", "S ~ nu^-alpha (minus) or S ~ nu^+alpha (plus).", "minus", choices=("minus", "plus")
    )


@dataclass(frozen=True)
class FluxOptions(Overwrite, Measuring):
    regions: Path = option("file", "DS9 or CRTF region file.", REQUIRED)
    prefix: Path | None = option("prefix", "Prefix of the images to measure.")
    image: list[Path] = option("file", "FITS image to measure instead; repeat for several.", many=True)
    stokes: str | None = option(
        "str",
        "Stokes parameters to measure, such as I or QU. Default: all that the prefix has; of a file, I.",
        parse=parsers.stokes,
    )
    output: Path | None = option("output", "Table to write, .ecsv or .csv. Default: PREFIX-flux.ecsv.")
    scale_error: float = option(
        "float", "Fractional error of the flux scale, added in quadrature.", 0.0, parse=parsers.between(0, 1)
    )


@dataclass(frozen=True)
class UncertaintyOptions(AiriOptions):
    samples: int = option(
        "int",
        "Times that the model is observed again and imaged, to find its error. With 0, only the denoisers "
        "are compared.",
        10,
        parse=between(0, 100),
    )
    ensemble: list[Path] = option(
        "file",
        "Denoiser for the mean and standard deviation; repeat for two or more. Default: the two that "
        "are compared.",
        many=True,
    )


@dataclass(frozen=True)
class ReportOptions(Overwrite):
    prefix: list[Path] = option(
        "prefix", "Prefix of a run, ours or WSClean's; repeat to compare.", REQUIRED, many=True
    )
    output: Path | None = option("output", "Page to write. Default: the first PREFIX-report.html.")
