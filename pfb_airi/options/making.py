"""Options of the commands that make data and denoisers."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.defaults import LAYOUTS, SKY_KINDS
from pfb_airi.options import parsers
from pfb_airi.options.common import Overwrite, Threads
from pfb_airi.options.declare import REQUIRED, option
from pfb_airi.options.parsers import between, non_negative, positive


@dataclass(frozen=True)
class SimulateOptions(Threads, Overwrite):
    ms: Path = option("output", "Measurement Set to write.", REQUIRED)
    prefix: Path | None = option(
        "prefix",
        "The true sky goes to PREFIX-truth.fits and PREFIX-truth.ecsv. Default: the set's name without .ms.",
    )
    sky: Path | None = option(
        "file", "FITS image in Jy/pixel; only its pixel values and size are used. Default: a procedural sky."
    )
    kind: str = option("str", "Kind of procedural sky.", "mixed", choices=SKY_KINDS)
    size: int = option("int", "Pixels on a side of a procedural sky.", 256, parse=between(32, 2**20))
    peak: float = option(
        "float",
        "Brightest compact source of a procedural sky, or else its brightest pixel, in Jy.",
        0.1,
        parse=non_negative,
    )
    lifelike: bool = option(
        "bool",
        "Put a procedural sky's sources between pixels, with spectra. With false, it lies on the pixels.",
        True,
    )
    points: int | None = option(
        "int",
        "Compact sources in a lifelike image. Default: one for every 1000 pixels, up to 1000; "
        "none with --kind galaxies.",
        parse=between(0, 10**6),
    )
    paired_share: float = option(
        "float",
        "Share of the compact sources that are the close companion of another.",
        0.06,
        parse=between(0, 0.5),
    )
    resolved_share: float = option(
        "float",
        "Share of the compact sources that are slightly resolved Gaussians.",
        0.12,
        parse=between(0, 1),
    )
    edge_share: float = option(
        "float", "Share of the compact sources that are at the image's edge.", 0.03, parse=between(0, 1)
    )
    outside: int = option("int", "Bright point sources outside a lifelike image.", 0, parse=between(0, 10**6))
    outside_distance: float = option(
        "float",
        "How far beyond the edge the farthest outside source is, in image widths.",
        0.5,
        parse=between(0.05, 100),
    )
    line: float = option(
        "float",
        "Flux in Jy of a spectral line from a rotating disc, in the middle of the band. "
        "The line also absorbs the brightest source.",
        0.0,
        parse=non_negative,
    )
    scale: float | None = option(
        "str",
        "Pixel size, such as 2.2arcsec. Default: the FITS image's, else a third of the finest fringe.",
        parse=parsers.angle,
    )
    antennas: Path | None = option(
        "file",
        "Text file of ITRF X Y Z in metres, then optionally diameter and name. Default: a generated array.",
    )
    layout: str = option("str", "Shape of a generated array.", "core", choices=LAYOUTS)
    antenna_count: int = option("int", "Antennas in a generated array.", 36, parse=between(2, 2048))
    max_baseline: float = option(
        "float", "Longest baseline of a generated array, in metres.", 6000.0, parse=positive
    )
    declination: float = option("str", "Declination of the field.", "-45deg", parse=parsers.signed_angle)
    hours: float = option(
        "float", "Length of the track, centred on transit, in hours.", 6.0, parse=between(1e-6, 24)
    )
    integrations: int = option("int", "Integrations over the track.", 120, parse=positive)
    frequency: float = option("str", "Frequency of the first channel.", "1GHz", parse=parsers.frequency)
    channel_width: float = option("str", "Width of a channel.", "4MHz", parse=parsers.frequency)
    channels: int = option("int", "Number of channels.", 4, parse=positive)
    bands: int = option(
        "int",
        "Bands to write the true sky for. A sky on the pixels is constant within each, and has "
        "spectral indices if there are several.",
        1,
        parse=positive,
        cab_name="nchan",
    )
    noise: float = option(
        "float", "Rms of the naturally weighted image of all the data, in Jy/beam.", 1e-4, parse=non_negative
    )
    gain_error: float = option(
        "float", "Rms of slow fractional errors in the antennas' amplitudes.", 0.0, parse=between(0, 1)
    )
    phase_error: float = option(
        "str", "Rms of slow errors in the antennas' phases.", "0deg", parse=parsers.signed_angle
    )
    sensitivity_ratio: float = option(
        "float",
        "Noise of the worst antenna over that of the best. The weights are true.",
        1.0,
        parse=between(1, 1e4),
    )
    outliers: float = option(
        "float", "Share of single samples with unflagged interference.", 0.0, parse=between(0, 1)
    )
    bursts: int = option(
        "int",
        "Unflagged bursts of interference, each over several baselines, times and channels.",
        0,
        parse=between(0, 10**4),
    )
    seed: int = option("int", "Seed of the random generators.", 0, parse=non_negative)


@dataclass(frozen=True)
class TrainOptions(Threads, Overwrite):
    output: Path = option(
        "output", "Denoiser to write, NAME.safetensors; its report goes to NAME.json.", REQUIRED
    )
    architecture: str | None = option(
        "str",
        "compact, the default, is trained inside the solver; dncnn is the published network, trained on "
        "white noise.",
        choices=("compact", "dncnn"),
    )
    width: int | None = option(
        "int", "Channels of the network. Default: 32 for compact, 64 for dncnn.", parse=between(2, 512)
    )
    depth: int | None = option("int", "Layers of a DnCNN. Default: 20.", parse=between(2, 64))
    noise_level: float = option(
        "float", "Noise level to train for, in images whose peak is 1.", 1e-6, parse=between(1e-8, 0.5)
    )
    images: Path | None = option("directory", "Folder of FITS images to train on. Default: procedural skies.")
    exponentiation: float = option(
        "float",
        "The a of x = (a^u - 1) / a, which gives those images their dynamic range; 1 leaves them alone.",
        1000.0,
        parse=between(1, 1e9),
    )
    initial: Path | None = option("file", "Denoiser to fine-tune; it sets the architecture.")
    faint_cases: bool = option(
        "bool",
        "For a last, short fine-tuning: add the highest peaks of the noise, faint emission that fills the "
        "field, and the solver's threshold against haze.",
        False,
    )
    steps: int = option("int", "Optimiser steps.", 26000, parse=positive)
    batch_pixels: int | None = option(
        "int",
        "Pixels in all the problems of one step of a compact network. Default: 65536, or 524288 on a GPU.",
        parse=between(2**12, 2**26),
    )
    learning_rate: float | None = option(
        "float", "Largest learning rate. Default: 2e-3 for compact, 1e-4 for dncnn.", parse=positive
    )
    jacobian_weight: float | None = option(
        "float",
        "Weight of the firm non-expansiveness penalty. Default: 0 for compact, 0.01 for dncnn.",
        parse=non_negative,
    )
    checkpoint_every: int = option(
        "int", "Steps between checkpoints; the same command resumes from the last.", 1000, parse=positive
    )
    seed: int = option("int", "Seed of the random generators.", 0, parse=non_negative)
    device: str = option("str", "auto, cpu or cuda[:N].", "auto")
