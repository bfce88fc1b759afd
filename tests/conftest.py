"""Small Measurement Sets made by a direct Fourier sum, which shares no code with the imager."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from hypothesis import HealthCheck, settings

import pfb_airi

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
C = 299792458.0
ARCSEC = np.pi / 648000
SIZE, CELL = 64, 8 * ARCSEC
GRID = {"size": SIZE, "scale": "8arcsec", "weight": "natural", "threads": 1}
SOURCES = ((40, 22, 1.0), (15, 45, 0.4))  # x, y, Jy
CODES = {"I": 1, "RR": 5, "RL": 6, "LR": 7, "LL": 8, "XX": 9, "XY": 10, "YX": 11, "YY": 12}
PROGRAM = str(Path(sys.executable).with_name("pfb-airi"))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=8,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
needs_wsclean = pytest.mark.skipif(not shutil.which("wsclean"), reason="WSClean is not installed")


def direct_sum(uvw, frequency, sources):
    """Visibilities [row, channel] of sources (l, m, Jy)."""
    total = np.zeros((len(uvw), len(frequency)), complex)
    for east, north, flux in sources:
        delay = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
        total += flux * np.exp(2j * np.pi * np.outer(delay, frequency) / C)
    return total


def cosines(sources, size=SIZE, cell=CELL):
    return [((size // 2 - x) * cell, (y - size // 2) * cell, flux) for x, y, flux in sources]


@dataclass
class Window:
    """The main table's columns for one spectral window."""

    frequency: np.ndarray
    columns: dict
    correlations: tuple = ("XX", "YY")

    def __getitem__(self, name):
        return self.columns[name]

    def __setitem__(self, name, value):
        self.columns[name] = value

    def rows(self, index):
        return replace(self, columns={name: value[index].copy() for name, value in self.columns.items()})

    def channels(self, index):
        columns = {
            name: (value[:, index] if value.ndim == 3 else value).copy()
            for name, value in self.columns.items()
        }
        return replace(self, frequency=self.frequency[index], columns=columns)

    def hands(self, index, names=None):
        columns = {
            name: (value[..., index] if value.ndim > 1 and name != "UVW" else value).copy()
            for name, value in self.columns.items()
        }
        return replace(
            self, correlations=names or tuple(self.correlations[i] for i in index), columns=columns
        )


def observe(
    sources=None,
    noise=0.05,
    channels=4,
    antennas=12,
    times=16,
    seed=0,
    start=1e9,
    step=1e7,
    correlations=("XX", "YY"),
    extent=1000.0,
):
    """`noise` is that of the real part of one correlation; the weights are all 1."""
    rng = np.random.default_rng(seed)
    positions = np.random.default_rng(7).uniform(-1, 1, (antennas, 3)) * [extent, extent, extent / 3]
    first, second = np.triu_indices(antennas, 1)
    x, y, z = (positions[first] - positions[second]).T
    angle = np.linspace(-1.2, 1.2, times)[:, None]
    u, v = x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)
    uvw = np.stack([u, 0.9 * v + 0.436 * z, 0.9 * z - 0.436 * v], axis=-1).reshape(-1, 3)
    frequency = start + step * np.arange(channels)
    sky = direct_sum(uvw, frequency, cosines(SOURCES) if sources is None else sources)
    data = sky[..., None] * [name[0] == name[-1] for name in correlations]
    data = data + noise * (rng.standard_normal((*data.shape, 2)) @ [1, 1j])
    columns = {
        "UVW": uvw,
        "DATA": data.astype(np.complex64),
        "FLAG": np.zeros(data.shape, bool),
        "FLAG_ROW": np.zeros(len(uvw), bool),
        "WEIGHT": np.ones((len(uvw), len(correlations)), np.float32),
        "SIGMA": np.ones((len(uvw), len(correlations)), np.float32),
        "ANTENNA1": np.tile(first, times),
        "ANTENNA2": np.tile(second, times),
        "TIME": np.repeat(5e9 + 60.0 * np.arange(times), len(first)),
        "FIELD_ID": np.zeros(len(uvw), np.int32),
        "SCAN_NUMBER": np.repeat(1 + np.arange(times) // 8, len(first)),
    }
    return Window(frequency, columns, tuple(correlations))


@dataclass
class Sky:
    directions: list = field(default_factory=lambda: [(5.3, -0.9)])
    frame: str = "J2000"
    telescope: str = "TEST"
    name: str = "target"


def add_row(ms, subtable, **cells):
    with tables.table(f"{ms}/{subtable}", readonly=False, ack=False) as table:
        table.addrows(1)
        for name, value in cells.items():
            table.putcell(name, table.nrows() - 1, value)


def write_ms(path, *windows, sky=None, unfilled=()):
    """Window n has DATA_DESC_ID n, and the spectral windows are stored in the opposite order."""
    sky = sky or Sky()
    names = {name for window in windows for name, value in window.columns.items() if value.ndim == 3} - {
        "FLAG"
    }
    kinds = {name: (0j, "complex") if "DATA" in name else (0.0, "float") for name in (*names, *unfilled)}
    description = [
        tables.makearrcoldesc(name, value, 2, valuetype=kind) for name, (value, kind) in kinds.items()
    ]
    with tables.default_ms(str(path), tables.maketabdesc(description)) as main:
        for index, window in enumerate(windows):
            start, count = main.nrows(), len(window["UVW"])
            main.addrows(count)
            for name, value in (
                window.columns | {"DATA_DESC_ID": np.full(count, index), "INTERVAL": np.full(count, 60.0)}
            ).items():
                main.putcol(name, np.ascontiguousarray(value), start, count)
    for index, (window, mirror) in enumerate(zip(windows, windows[::-1], strict=True)):
        frequency, codes = mirror.frequency, [CODES[name] for name in window.correlations]
        widths = np.gradient(frequency) if len(frequency) > 1 else np.array([1e7])
        add_row(
            path,
            "SPECTRAL_WINDOW",
            CHAN_FREQ=frequency,
            CHAN_WIDTH=widths,
            EFFECTIVE_BW=abs(widths),
            RESOLUTION=abs(widths),
            NUM_CHAN=len(frequency),
            REF_FREQUENCY=frequency[0],
            MEAS_FREQ_REF=5,
        )
        add_row(
            path,
            "POLARIZATION",
            CORR_TYPE=np.array(codes),
            NUM_CORR=len(codes),
            CORR_PRODUCT=np.zeros((len(codes), 2), np.int32),
        )
        add_row(path, "DATA_DESCRIPTION", SPECTRAL_WINDOW_ID=len(windows) - 1 - index, POLARIZATION_ID=index)
    for index, direction in enumerate(sky.directions):
        add_row(
            path,
            "FIELD",
            NAME=f"{sky.name}{index}",
            **dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), np.array([direction])),
        )
    with tables.table(f"{path}/FIELD", readonly=False, ack=False) as table:
        table.putcolkeyword("PHASE_DIR", "MEASINFO", {"type": "direction", "Ref": sky.frame})
    for index in range(max(window["ANTENNA2"].max() for window in windows) + 1):
        add_row(
            path,
            "ANTENNA",
            NAME=f"a{index}",
            DISH_DIAMETER=25.0,
            POSITION=np.array([5109243.0, 2006797.0 + 50 * index, -3239112.0]),
        )
    add_row(path, "OBSERVATION", TELESCOPE_NAME=sky.telescope, TIME_RANGE=np.array([5e9, 5e9 + 1e3]))
    return path


def read(prefix, kind):
    return np.squeeze(fits.getdata(f"{prefix}-{kind}.fits")).astype(float)


def header(prefix, kind):
    return fits.getheader(f"{prefix}-{kind}.fits")


def peak(image):
    """x, y."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(image), image.shape)[::-1])


def flux_near(model, x, y, reach=3):
    return model[y - reach : y + reach + 1, x - reach : x + reach + 1].sum()


def command(*words, **settings):
    return subprocess.run(
        [PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=300, **settings
    )


def wsclean(*words):
    exact = (
        "-use-wgridder",
        "-wgridder-accuracy",
        "1e-6",
        "-no-small-inversion",
        "-weighting-rank-filter",
        "0",
    )
    subprocess.run(
        ["env", "OPENBLAS_NUM_THREADS=1", "wsclean", "-quiet", "-j", "1", *exact, *map(str, words)],
        check=True,
        capture_output=True,
    )


def with_phase_errors(window, radians=0.1):
    """An independent error for each antenna at each time."""
    times = np.unique(window["TIME"], return_inverse=True)[1]
    gains = np.exp(
        1j
        * radians
        * np.random.default_rng(0).standard_normal((times.max() + 1, window["ANTENNA2"].max() + 1))
    )
    window["DATA"] *= (gains[times, window["ANTENNA1"]] / gains[times, window["ANTENNA2"]])[:, None, None]
    return window


class Imager:
    """Runs the steps in a test's folder, under a new name each time."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def name(self):
        self.count += 1
        return self.folder / f"run{self.count}"

    def ms(self, *windows, **details):
        return write_ms(self.name().with_suffix(".ms"), *windows, **details)

    def _sets(self, data):
        return self.ms(data) if isinstance(data, Window) else data

    def grid(self, data, reading=None, **options):
        prefix = self.name()
        self.read = pfb_airi.init(ms=self._sets(data), vis=f"{prefix}.vis", **reading or {})
        self.gridded = pfb_airi.grid(
            vis=f"{prefix}.vis", grid=f"{prefix}.grid", prefix=prefix, **GRID | options
        )
        return prefix

    def dirty(self, data, reading=None, **options):
        return read(self.grid(data, reading, **options), "dirty")

    def image(self, data, **options):
        prefix = self.name()
        self.summary = pfb_airi.image(
            ms=self._sets(data), prefix=prefix, **GRID | {"weight": "briggs"} | options
        )
        return prefix


@pytest.fixture
def imager(tmp_path):
    return Imager(tmp_path)


@pytest.fixture(scope="session")
def clean_ms(tmp_path_factory):
    return write_ms(tmp_path_factory.mktemp("clean") / "clean.ms", observe())


@pytest.fixture(scope="session")
def clean_dirty(tmp_path_factory, clean_ms):
    return Imager(tmp_path_factory.mktemp("dirty")).dirty(clean_ms)


@pytest.fixture(scope="session")
def real_ms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")

    def unpack(name):
        if not (archive := SHARED / "data" / "ms" / f"{name}.ms.tar.xz").exists():
            pytest.skip("the public Measurement Sets are absent")
        if not (folder / f"{name}.ms").exists():
            subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        return folder / f"{name}.ms"

    return unpack
