"""Options of the imaging steps."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.core import Beam
from pfb_airi.defaults import MOST_SPECTRAL_TERMS
from pfb_airi.options import parsers
from pfb_airi.options.common import NUMBERS, Budgeted, Prefix, Threads
from pfb_airi.options.declare import REQUIRED, option
from pfb_airi.options.parsers import between, non_negative, positive
from pfb_airi.options.reading import Reading


@dataclass(frozen=True)
class GridInput(Prefix):
    grid: Path = option("file", "Store that `grid` wrote.", REQUIRED)


@dataclass(frozen=True)
class BeamChoice:
    primary_beam: str | None = option(
        "str",
        "The primary beam: auto (by the telescope's name), alma, askap, atca, meerkat, vla, gaussian, none, "
        "or for one pointing a FITS image or cube of its power. Default: auto for a mosaic, else none.",
        may_be_file=True,
    )


@dataclass(frozen=True)
class Gridding(BeamChoice):
    size: tuple[int, int] | None = option(
        "str",
        "Pixels on a side, or WIDTHxHEIGHT. Default: enough for the primary beam, up to 4096.",
        parse=parsers.size,
        cab_type=NUMBERS,
    )
    scale: float | None = option(
        "str", "Pixel size, such as 2.2arcsec. Default: 4 to 5 pixels across the beam.", parse=parsers.angle
    )
    weight: tuple[str, float | None] = option(
        "str",
        "Imaging weights: natural, uniform or briggs. WSClean's `briggs -0.5` also sets --robust.",
        "briggs",
        parse=parsers.weighting,
        cab_type="Union[str, Tuple[str, float]]",
    )
    robust: float = option(
        "float", "Briggs parameter, from about -2 (uniform) to 2 (natural).", 0.0, parse=parsers.robustness
    )
    taper: float | None = option(
        "str",
        "Gaussian taper, as the FWHM of its beam, such as 15arcsec.",
        parse=parsers.angle,
        cab_name="taper-gaussian",
    )
    min_uv: tuple[float, bool] | None = option(
        "str", "Shortest projected baseline, such as 60m or 200lambda.", parse=parsers.baseline
    )
    max_uv: tuple[float, bool] | None = option(
        "str", "Longest projected baseline, such as 4km or 20klambda.", parse=parsers.baseline
    )
    stokes: str = option(
        "str",
        "Stokes parameters to image, such as I, IQUV, QU or V.",
        "I",
        parse=parsers.stokes,
        cab_name="pol",
    )
    cube: bool = option(
        "bool", "Write the bands' images of each kind as one cube, such as PREFIX-cube-image.fits.", False
    )


@dataclass(frozen=True)
class GridOptions(Budgeted, Gridding, Prefix):
    vis: Path = option("file", "Store that `init` wrote.", REQUIRED)
    grid: Path = option("output", "Grid store to write, such as run/obs.grid.", REQUIRED)


@dataclass(frozen=True)
class Solving(Budgeted):
    noise_level: float | None = option(
        "float",
        "The solver's noise level in Jy/pixel, which is then not revised. Default: measured from the data, "
        "and revised to match the residual.",
        parse=positive,
    )
    regularisation: float = option(
        "float",
        "Factor on the noise level, whether measured or given. A larger one gives a smoother and emptier "
        "model.",
        1.0,
        parse=positive,
    )
    spectral_terms: int | None = option(
        "int",
        "Terms of the smooth spectrum; 1 is flat. Default: as many as the data need.",
        parse=between(1, MOST_SPECTRAL_TERMS),
    )
    join_bands: str = option(
        "str",
        "Image all bands together with a smooth spectrum (true), or each alone (false). auto joins them "
        "unless it finds a spectral line.",
        "auto",
        parse=parsers.auto_or_boolean,
        cab_type="Union[bool, str]",
    )
    line_free: list[range] | None = option(
        "str",
        "Bands without a line, from 0 and inclusive, such as 0~9,54~63. The continuum is fitted to these. "
        "Default: those in which no line is found.",
        parse=parsers.indices,
        cab_type=NUMBERS,
    )
    subtract_continuum: bool = option(
        "bool", "Leave the continuum out of the bands' models and images, which then show only lines.", False
    )
    positivity: str = option(
        "str",
        "Hold the Stokes I continuum positive (true), or allow both signs (false). auto allows both if the "
        "dirty image is mostly negative. Lines may always be negative.",
        "auto",
        parse=parsers.auto_or_boolean,
        cab_type="Union[bool, str]",
    )
    fit_points: bool = option(
        "bool",
        "Fit bright compact sources as points or small Gaussians, which may lie between pixels or outside "
        "the image.",
        True,
    )
    drop_outliers: bool = option(
        "bool", "Give no weight to samples far from the model, such as interference.", True
    )
    weigh_errors: bool = option(
        "bool",
        "Lower the weight of antennas and baselines that fit badly, and keep gain errors out of the model.",
        True,
    )
    selfcal: str = option(
        "str",
        "Solve for the antennas' phases, or their complex gains, together with the image. The Measurement "
        "Set is not changed.",
        "none",
        choices=("none", "phase", "complex"),
    )
    solution_interval: tuple[float, float] | None = option(
        "str",
        "For --selfcal: a time such as 60s, 5min, int (each integration) or inf, and optionally a bandwidth, "
        "as in 60s,16MHz. Default: chosen from the signal to noise.",
        parse=parsers.solution_interval,
    )
    max_iterations: int = option("int", "Stop after this many iterations.", 3000, parse=positive)
    tolerance: float | None = option(
        "float",
        "The run may stop once the model changes by less than this fraction in an iteration; 0 runs every "
        "iteration. Default: 1e-3 for AIRI and 1e-4 for uSARA, or up to 2.5 times less if the weights are "
        "very uneven; 1e-5 with --plain.",
        parse=non_negative,
    )
    mask: Path | None = option(
        "file",
        "DS9 or CRTF regions (.reg, .crtf), or a FITS image on the same grid. Within the image, emission is "
        "allowed only inside the regions, or where that image is positive.",
        cab_name="fits-mask",
    )
    initial_model: Path | None = option(
        "prefix",
        "Start from this model on the same grid: a FITS file in Jy/pixel, or an earlier run's prefix.",
    )
    plain: bool = option(
        "bool",
        "Use the papers' slow iteration: each band alone with a flat spectrum, no fitted sources or dropped "
        "outliers, no momentum, and the exact operator at every step. For the published AIRI, also give a "
        "shelf of DnCNNs as --denoiser.",
        False,
    )
    device: str = option(
        "str", "auto, cpu or cuda[:N]. A list such as cuda:0,cuda:1 spreads AIRI's facets.", "auto"
    )


@dataclass(frozen=True)
class Denoising:
    denoiser: str = option(
        "str",
        "shelf or universal, which both name the shipped network; a .safetensors file from `train`; or a "
        "CSV shelf of `noise level,path` rows.",
        "shelf",
        may_be_file=True,
    )
    facet_size: int | None = option(
        "int",
        "Side in pixels of the largest facet that is denoised at once. Default: automatic.",
        parse=between(16, 2**20),
    )
    precision: str = option(
        "str",
        "Arithmetic inside the network; auto takes bfloat16 where the processor has it.",
        "auto",
        choices=("auto", "float32", "bfloat16"),
    )


@dataclass(frozen=True)
class UsaraOptions(Solving, GridInput):
    pass


@dataclass(frozen=True)
class AiriOptions(Denoising, UsaraOptions):
    pass


@dataclass(frozen=True)
class PrimaryBeam(BeamChoice):
    beam_cutoff: float = option(
        "float", "Blank pixels where the primary beam is below this.", 0.1, parse=between(1e-4, 1)
    )


@dataclass(frozen=True)
class Restoring(PrimaryBeam):
    beam: Beam | None = option(
        "str",
        "Restoring beam, as 5arcsec or 8arcsec,5arcsec,30deg. Default: fitted to the PSF.",
        parse=parsers.beam,
    )
    circular_beam: bool = option("bool", "Use a circular beam of the fitted beam's area.", False)


@dataclass(frozen=True)
class RestoreOptions(Threads, Restoring, GridInput):
    pass


@dataclass(frozen=True)
class ImageOptions(Restoring, Denoising, Solving, Gridding, Reading, Prefix):
    algorithm: str = option("str", "Imaging algorithm.", "airi", choices=("airi", "usara"))
    vis: Path | None = option("output", "Visibility store to write. Default: PREFIX.vis.")
    grid: Path | None = option("output", "Grid store to write. Default: PREFIX.grid.")
