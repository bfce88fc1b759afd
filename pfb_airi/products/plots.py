"""Figures for reports. Images are reduced before they are drawn, so their size costs little."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import FuncFormatter
from scipy import ndimage

from pfb_airi.core import Array, Beam
from pfb_airi.io.fits import Plane

SHOWN_PIXELS = 600
TICK_SPACING = 0.05  # the least between two labels of a colour bar, as a share of its length
MOST_VECTORS = 48  # along a side
Cutout = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True)
class ColourScale:
    """Linear between the limits, or, with a `knee`, linear below that and logarithmic above."""

    low: float
    high: float
    knee: float | None = None
    colours: str = "inferno"

    def norm(self) -> Normalize:
        high = max(self.high, self.low + 1e-30)
        return AsinhNorm(self.knee, self.low, high) if self.knee else Normalize(self.low, high)

    def ticks(self) -> list[float] | None:
        """Round values that keep apart, on a scale with a knee. Other scales leave them to the bar."""
        if not self.knee:
            return None
        norm, top = self.norm(), math.floor(math.log10(max(self.high, self.knee)))
        steps, kept = (1,) if self.high > 100 * self.knee else (1, 2, 5), [0.0]
        for value in (step * 10.0**power for power in range(top - 7, top + 1) for step in steps):
            if value <= self.high and norm(value) - norm(kept[-1]) >= TICK_SPACING:
                kept.append(value)
        return [*(-value for value in kept[:0:-1] if -value >= self.low), *kept]


def reduce(image: Array, factor: int, how: Any) -> Array:
    """Combine blocks of pixels with a ufunc such as `np.fmax`."""
    rows, columns = (side // factor for side in image.shape)
    strips = how.reduce(image[: rows * factor, : columns * factor].reshape(rows, factor, -1), axis=1)
    return how.reduce(strips.reshape(rows, columns, factor), axis=2)


def data_uri(figure: Figure, kind: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=100, pil_kwargs={"quality": 80} if kind == "jpeg" else {})
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def around(mask: Array) -> Cutout | None:
    """A square that holds the true pixels, with a margin."""
    if not mask.any():
        return None
    spans = [np.flatnonzero(mask.any(axis=axis))[[0, -1]] for axis in (1, 0)]
    reach = int(0.55 * np.ptp(spans, axis=1).max()) + 10
    rows, columns = (
        slice(max(int(span.mean()) - reach, 0), min(int(span.mean()) + reach + 1, side))
        for span, side in zip(spans, mask.shape, strict=True)
    )
    return rows, columns


def _draw_vectors(axes: Any, intensity: Array, angle: Array, cutout: Cutout) -> None:
    """Lines along the electric field, whose lengths grow as the square root of the intensity."""
    step = max(2, -(-max(angle[cutout].shape) // MOST_VECTORS))
    y, x = (values[::step, ::step] for values in np.mgrid[cutout])
    if not (known := np.isfinite(angle[y, x])).any():
        return
    y, x = y[known], x[known]
    reach = step * np.sqrt(intensity[y, x] / intensity[y, x].max()).clip(0.25)
    east, north = reach * np.sin(np.radians(angle[y, x])), reach * np.cos(np.radians(angle[y, x]))
    ends = np.array([(x - east, y + north), (x + east, y - north)]).transpose(2, 0, 1)
    axes.add_collection(LineCollection(list(ends), colors="cyan", linewidths=0.9), autolim=False)


def axis_labels(wcs: Any) -> tuple[str, str]:
    """With the name of the coordinates' frame."""
    own = wcs.wcs
    if own.lngtyp != "RA":
        system = "Galactic " if own.lngtyp == "GLON" else ""
        return f"{system}longitude".capitalize(), f"{system}latitude".capitalize()
    frame = {"FK4": f"B{own.equinox:g}", "FK5": f"J{own.equinox:g}"}.get(own.radesys, own.radesys)
    return f"Right ascension ({frame})", f"Declination ({frame})"


def beam_patch(beam: Beam, plane: Plane, extent: tuple[float, float, float, float]) -> Ellipse:
    """The beam at half power, in the lower left corner. North is up and east is left."""
    major, minor = (width / math.sqrt(plane.pixel_area) for width in (beam.major, beam.minor))
    margin = major / 2 + 0.03 * (extent[1] - extent[0])
    centre, angle = (extent[0] + margin, extent[2] + margin), math.degrees(beam.angle)
    return Ellipse(centre, minor, major, angle=angle, facecolor="white", edgecolor="black", linewidth=0.5)


def sky_panel(
    image: Array,
    plane: Plane,
    scale: ColourScale,
    unit: str,
    cutout: Cutout | None = None,
    vectors: tuple[Array, Array] | None = None,
) -> str:
    """`vectors` are the polarised intensity and its angle in degrees, on the image's pixels."""
    cutout = cutout or (slice(0, image.shape[0]), slice(0, image.shape[1]))
    image = image[cutout]
    factor = min(-(-max(image.shape) // SHOWN_PIXELS), min(image.shape))
    # Each block of pixels shows its peak, so that compact sources do not fade. A residual is sampled
    # instead, so that its noise keeps its spread.
    noise_like = scale.low == -scale.high and not scale.knee
    shown = image[::factor, ::factor] if noise_like else reduce(image, factor, np.fmax)
    if scale.low == -scale.high and scale.knee:  # a signed image shows its negative peaks too
        shown = np.where(-(lowest := reduce(image, factor, np.fmin)) > shown, lowest, shown)
    figure = Figure(figsize=(6.4, 5.2))
    axes: Any = figure.add_axes((0.15, 0.1, 0.7, 0.87), projection=plane.wcs)
    y, x = cutout[0].start - 0.5, cutout[1].start - 0.5
    extent = (x, x + shown.shape[1] * factor, y, y + shown.shape[0] * factor)
    drawn = axes.imshow(
        shown,
        origin="lower",
        extent=extent,
        norm=scale.norm(),
        cmap=scale.colours,
        interpolation="nearest",
    )
    if (beam := plane.beam_if_any) and unit != "Jy/pixel":
        axes.add_artist(beam_patch(beam, plane, extent))
    if vectors:
        _draw_vectors(axes, *vectors, cutout)
    for coordinate, label in zip(axes.coords, axis_labels(plane.wcs), strict=False):
        coordinate.set_axislabel(label, size=9)
        coordinate.set_ticklabel(size=8, exclude_overlapping=True)
    bar = figure.colorbar(
        drawn,
        figure.add_axes((0.865, 0.12, 0.02, 0.83)),
        ticks=scale.ticks(),
        format=FuncFormatter(lambda value, _: f"{value:.5g}"),
    )
    bar.ax.tick_params(labelsize=8)
    bar.set_label(unit, size=9)
    return data_uri(figure, "jpeg")


def _chart(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6.4, 4))
    axes = figure.add_axes((0.13, 0.13, 0.84, 0.83), xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return figure, axes


def spectrum(places: Array, flux: Array, label: str) -> str:
    figure, axes = _chart(label, "Flux density (Jy)")
    axes.plot(places, flux, drawstyle="steps-mid")
    axes.ticklabel_format(useOffset=False)
    return data_uri(figure, "png")


def convergence(histories: list[list[dict[str, float]]]) -> str:
    figure, axes = _chart("Iteration", "")
    for number, history in enumerate(histories):
        for key, label, colour in (
            ("relative_change", "Relative change", "C0"),
            ("residual_rms", "Residual rms (Jy/beam)", "C1"),
        ):
            points = [(entry["iteration"], max(entry[key], 1e-12)) for entry in history]
            axes.semilogy(*zip(*points, strict=True), ".-", color=colour, label=None if number else label)
    axes.legend()
    return data_uri(figure, "png")


def gains(values: Array, seconds: Array, antennas: Sequence[str], label: str, middle: float) -> str:
    """`values` are [time, antenna], and NaN where there were no data. Times are drawn without their gaps."""
    shown = np.isfinite(values).any(axis=0)
    figure, axes = _chart("Hours from the first solution", "")
    reach = float(np.percentile(np.abs(values[np.isfinite(values)] - middle), 99.5)) or 1e-3
    drawn = axes.imshow(
        values[:, shown].T,
        cmap="RdBu_r",
        vmin=middle - reach,
        vmax=middle + reach,
        aspect="auto",
        interpolation="nearest",
    )
    axes.set_facecolor("0.6")
    axes.grid(False)
    columns = np.unique(np.linspace(0, len(seconds) - 1, 6).astype(int))
    axes.set_xticks(columns, [f"{hours:.3g}" for hours in (seconds[columns] - seconds[0]) / 3600])
    rows = np.arange(shown.sum())[:: -(-shown.sum() // 32)]
    axes.set_yticks(rows, np.array(antennas)[shown][rows], size=7, parse_math=False)
    figure.colorbar(drawn, label=label)
    return data_uri(figure, "png")


def histogram(residual: Array, rms: float) -> str:
    stride = max(1, max(residual.shape) // 1500)
    values = residual[::stride, ::stride] / rms
    counts, edges = np.histogram(
        values[np.isfinite(values)].clip(-8, 8), 129, (-8.0625, 8.0625), density=True
    )
    figure, axes = _chart(f"Residual / {rms:.3g} Jy/beam (clipped at 8)", "Density")
    axes.stairs(counts, edges, label="Residual")
    axes.semilogy(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), "--", label="Gaussian")
    axes.set_ylim(1e-6, max(1, counts.max()))
    axes.legend()
    return data_uri(figure, "png")


def uv_coverage(density: Array, cell: float) -> str:
    """`density` is in FFT order, for an image with pixels of `cell` radians."""
    figure, axes = _chart("u (kilowavelengths)", "v (kilowavelengths)")
    edge, shown = 0.5e-3 / cell, np.fft.fftshift(density) / density.max()
    drawn = axes.imshow(
        np.ma.masked_less(shown, 1e-4),
        origin="lower",
        extent=(-edge, edge, -edge, edge),
        norm="log",
        vmin=1e-4,
        vmax=1,
    )
    figure.colorbar(drawn, label="Relative weight")
    return data_uri(figure, "png")


def zoom_cutouts(restored: Array, rms: float) -> dict[str, Cutout]:
    """Around the brightest pixel, and around the largest island of emission."""

    def around(y: float, x: float, extent: float) -> Cutout:
        side = int(min(max(extent, 48), *restored.shape))
        top, left = (
            int(np.clip(middle - side / 2, 0, length - side))
            for middle, length in zip((y, x), restored.shape, strict=True)
        )
        return slice(top, top + side), slice(left, left + side)

    restored = np.nan_to_num(restored)
    y, x = np.unravel_index(restored.argmax(), restored.shape)
    cutouts = {"Brightest source": around(float(y), float(x), 64)}
    factor = -(-max(restored.shape) // 1500)
    islands, count = ndimage.label(reduce(restored, factor, np.add) > 4 * rms * factor**2)
    if count:
        rows, columns = ndimage.find_objects(islands)[np.bincount(islands.ravel())[1:].argmax()]
        extent = 1.4 * factor * max(rows.stop - rows.start, columns.stop - columns.start)
        cutouts["Most extended source"] = around(
            factor * (rows.start + rows.stop) / 2, factor * (columns.start + columns.stop) / 2, extent
        )
    return cutouts


def comparison(panels: dict[str, tuple[Array, ColourScale]], columns: int) -> Figure:
    """Images side by side, with titles and no axes."""
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.6 * columns, 3.85 * rows), layout="constrained")
    for index, (title, (image, scale)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=title, xticks=[], yticks=[])
        axes.imshow(image, origin="lower", norm=scale.norm(), cmap=scale.colours)
    return figure
