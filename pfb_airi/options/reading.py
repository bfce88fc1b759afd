"""Options that select data from Measurement Sets and read them."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.core import Direction, TimeRange
from pfb_airi.options import parsers
from pfb_airi.options.common import NUMBERS, Threads
from pfb_airi.options.declare import REQUIRED, option

CONVENTIONS = ("mean", "sum")


@dataclass(frozen=True)
class Selection:
    ms: list[Path] = option("ms", "Measurement Set; repeat for several.", REQUIRED, many=True)
    column: str | None = option(
        "str",
        "Data column, or several, such as CORRECTED_DATA,DATA, for the first that each set has filled. "
        "Default: CORRECTED_DATA if any set has values in it, else DATA.",
    )
    field: str | None = option(
        "str",
        "Field, by id or name; or several, such as 0,2~3 or all, for a mosaic. Needed when several targets "
        "or pointings have data.",
        cab_type="Union[int, str, List[int], List[str]]",
    )
    spws: list[range] | None = option(
        "str", "Spectral windows, such as 0,2~5. Default: all.", parse=parsers.indices, cab_type=NUMBERS
    )
    channels: list[range] | None = option(
        "str",
        "Channels of each window, from 0 and inclusive, such as 10~250. Default: all.",
        parse=parsers.indices,
        cab_type=NUMBERS,
    )
    min_frequency: float | None = option("str", "Lowest frequency, such as 856MHz.", parse=parsers.frequency)
    max_frequency: float | None = option("str", "Highest frequency, such as 1.4GHz.", parse=parsers.frequency)
    scans: list[range] | None = option(
        "str", "Scan numbers, such as 1,4~9. Default: all.", parse=parsers.indices, cab_type=NUMBERS
    )
    time_range: TimeRange | None = option(
        "str",
        "First and last UTC time, such as 10:00~11:30 or 2024-03-01T22:00:00~2024-03-02T01:00:00.",
        parse=parsers.time_range,
    )
    intervals: list[range] | None = option(
        "str",
        "Integrations of each set, in order of time, from 0 and inclusive, such as 0~99. Default: all.",
        parse=parsers.indices,
        cab_type=NUMBERS,
    )


@dataclass(frozen=True)
class Reading(Selection):
    bands: int | None = option(
        "str",
        "Split the channels into this many bands, with images of each; all makes a band of every channel. "
        "They are deconvolved together unless --join-bands decides otherwise.",
        1,
        parse=parsers.band_count,
        cab_name="nchan",
        cab_type="Union[int, str]",
    )
    rest_frequency: float | None = option(
        "str",
        "Rest frequency of the line, such as 1420.405752MHz. Default: the one in the SOURCE table.",
        parse=parsers.frequency,
    )
    min_velocity: float | None = option(
        "str",
        "Lowest velocity of the line, such as -250km/s, in the frame of the images.",
        parse=parsers.velocity,
    )
    max_velocity: float | None = option("str", "Highest velocity, such as 1400km/s.", parse=parsers.velocity)
    velocity_definition: str = option(
        "str",
        "What those velocities mean: c (1 - f / rest) (radio), or c (rest / f - 1) (optical).",
        "radio",
        choices=("radio", "optical"),
    )
    spectral_frame: str = option(
        "str",
        "Frame to resample the channels to; native leaves them as they are. auto takes lsrk if the sets' "
        "frames differ, if narrow bands drift or do not coincide, or if topocentric channels are chosen by "
        "velocity.",
        "auto",
        choices=("auto", "lsrk", "barycentric", "native"),
    )
    weight_column: str | None = option(
        "str", "Column of weights, or SIGMA or SIGMA_SPECTRUM. Default: the most detailed one that is filled."
    )
    centre: Direction | None = option(
        "str",
        "Image centre, such as 20h20m00s,-55d30m00s (J2000 unless B1950 or ICRS comes first). Default: "
        "the first set's, or the middle of a mosaic.",
        parse=parsers.direction,
    )
    stokes_convention: str | None = option(
        "str",
        "I = (XX + YY) / 2 (mean), or I = XX + YY (sum) for data that ASKAPsoft calibrated. Default: what "
        "each set records, else mean.",
        choices=CONVENTIONS,
    )
    keep_correlations: str = option(
        "str",
        "Correlations to store beside Stokes I: all, the parallel hands, or none for the smallest and "
        "quickest stores.",
        "all",
        choices=("all", "parallel", "none"),
    )
    measure_noise: bool = option(
        "bool",
        "Scale the weights to the noise in the data. If false, they are taken as 1 / variance of a real "
        "part.",
        True,
    )


@dataclass(frozen=True)
class InitOptions(Threads, Reading):
    vis: Path = option("output", "Visibility store to write, such as run/obs.vis.", REQUIRED)
