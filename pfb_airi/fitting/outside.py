"""Finding sources outside the image whose sidelobes cross it.

A wide, coarse image of the residual is made from the short baselines. Each peak in it is then looked
at in a small image of all the data, and becomes a component if it is there too.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage
from torch import Tensor

from pfb_airi.core import LIGHT_SPEED, Array, Geometry
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Prediction, residual_of
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.direct import DirectFit, beyond_pixels
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.drawing import in_image
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Components, Sky

# The search covers three primary beams, that is 3 wavelengths over the dish's diameter. It is kept between
# 3 and 16 times the image's width, and within the horizon.
PRIMARY_BEAMS, IMAGE_WIDTHS, WIDEST = 3.0, (3.0, 16.0), 1.2
# Its image has the first of these sizes at which the baselines that fit in it have enough of the weight.
SEARCH_SIZES, ENOUGH_WEIGHT = (256, 512, 1024, 2048), 0.05
DETECTED = 7.0  # times the rms of the residual
HARMLESS = 0.1  # a source is left alone if its sidelobes are under this share of the noise
QUIET = 1.01  # times the thermal noise: a residual with no more rms than this holds no sidelobes to remove
AT_ONCE = 8  # peaks that are looked at after one search
MOST_SEARCHES = 8  # at one major cycle
MOST_SUMMED = 2e8  # sources times samples, which bounds the time for their direct sums
FEWEST_ALLOWED, MOST_ALLOWED = 16, 200  # sources, whatever the number of samples


def _wide_residual(
    sky: Prediction, weights: Reweighting, wide: Geometry, samples: Samples, threads: int
) -> Array:
    short, rows = weights.of(samples).within(0.5 / wide.cell)
    return Gridder(wide, 1e-2, threads).adjoint(residual_of(samples, sky, threads)[rows], short)


def search_grid(data: VisibilityTerm, baselines: Baselines) -> Geometry | None:
    """None if the image already covers the sky that could be searched, as that of a mosaic should."""
    if data.measurement.mosaic:
        return None
    geometry, dish = data.geometry, data.measurement.store.observation.dish
    own = max(geometry.shape) * geometry.cell
    wavelength = LIGHT_SPEED / max(data.band.frequency - data.band.bandwidth / 2, data.band.frequency / 2)
    width = PRIMARY_BEAMS * wavelength / dish if dish > 0 else math.inf
    width = min(max(width, IMAGE_WIDTHS[0] * own), IMAGE_WIDTHS[1] * own, WIDEST)
    length = np.hypot(baselines.u, baselines.v) / geometry.cell
    while width > 1.2 * min(geometry.shape) * geometry.cell:
        for size in SEARCH_SIZES:
            if baselines.weight[length < 0.4 * size / width].sum() > ENOUGH_WEIGHT:
                return replace(geometry, width=size, height=size, cell=width / size)
        if width < 1.5 * own:
            return replace(geometry, width=size, height=size, cell=width / size)
        width /= 1.4
    return None


def brightest_beyond(data: VisibilityTerm, sky: Prediction, baselines: Baselines) -> bool:
    """Whether the residual has a clear peak outside the image, twice as high as any inside."""
    if not (wide := search_grid(data, baselines)):
        return False
    image = data.measurement.sum(partial(_wide_residual, sky, data.measurement.weights, wide))
    y, x = (np.abs(axis - wide.width // 2) for axis in np.ogrid[: wide.height, : wide.width])
    pixels = wide.cell / data.geometry.cell
    inside = (y * pixels <= data.geometry.height / 2) & (x * pixels <= data.geometry.width / 2)
    return bool(image.max() > max(DETECTED * robust_rms(image), 2 * image[inside].max()))


def _vertex(values: Array) -> float:
    """Where the parabola through three values has its peak."""
    return float((values[2] - values[0]) / max(2 * (2 * values[1] - values[0] - values[2]), 1e-30))


@dataclass(frozen=True)
class OutsideSources:
    """A `Refiner`. `sidelobes` is the rms of the PSF far from its peak."""

    direct: DirectFit
    wide: Geometry
    sidelobes: float

    def _candidates(self, data: VisibilityTerm, prediction: Prediction) -> Array:
        """Places (x, y) in the image's pixels, the brightest first."""
        geometry, measurement = data.geometry, data.measurement
        image = measurement.sum(partial(_wide_residual, prediction, measurement.weights, self.wide))
        # A peak far below the brightest may be one of its sidelobes, and must wait until that has gone.
        y, x = np.nonzero((image == ndimage.maximum_filter(image, 5)) & (image > self._lowest_peak(image)))
        factor, middle = self.wide.cell / geometry.cell, np.array(geometry.shape[::-1]) // 2
        places = (np.stack([x, y], axis=1) - self.wide.width // 2)[
            np.argsort(-image[y, x], kind="stable")
        ] * factor
        return places[(np.abs(places) > middle - factor).any(axis=1)][:AT_ONCE] + middle

    @staticmethod
    def _lowest_peak(image: Array) -> float:
        return max(DETECTED * robust_rms(image), 0.4 * float(np.abs(image).max()))

    def _located(self, data: VisibilityTerm, prediction: Prediction, place: Array) -> Components:
        """The peak near a place in an image of all the data; nothing if there is none."""
        geometry, centre = data.geometry, np.rint(place)
        size = 2 * max(16, math.ceil(2 * self.wide.cell / geometry.cell))
        offset = centre - np.array(geometry.shape[::-1]) // 2
        gridder = Gridder(replace(geometry, width=size, height=size), 1e-2, offset=(offset[0], offset[1]))
        image = data.measurement.residual_images(prediction, slice(1), gridder)[0]
        y, x = np.unravel_index(np.argmax(image), image.shape)
        flux = np.zeros((1, len(data.basis)))
        if min(x, y) == 0 or max(x, y) == size - 1:
            return Components.none(len(data.basis))
        flux[0, 0] = image[y, x] / data.band.noise_level
        peak = np.array([x + _vertex(image[y, x - 1 : x + 2]), y + _vertex(image[y - 1 : y + 2, x])])
        found = Components((centre + peak - size // 2)[None], np.zeros((1, 3)), flux)
        return found[~in_image(found, geometry.shape)]

    def _search(self, sky: Sky[Tensor], data: VisibilityTerm, lowest: float) -> Components:
        prediction, found = data.prediction(sky), Components.none(len(data.basis))
        for place in self._candidates(data, prediction):
            new = self._located(data, prediction, place)
            lowest = max(lowest, 0.4 * new.flux[:, 0].max(initial=0))
            apart = (
                np.linalg.norm(found.position[:, None] - new.position, axis=2) > self.direct.baselines.beam[1]
            )
            found += new[apart.all(axis=0)]
        return found[found.flux[:, 0] > lowest]

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        level, searched = fit.noise.excess * fit.noise.continuation, fit.notes.get("searched_at", math.inf)
        # A source is found long before the noise level comes down to its sidelobes, so searches can be rare.
        due = level < searched / np.clip(0.1 / self.sidelobes, 3, 30) or (
            fit.noise.continuation == 1 and level < searched
        )
        if not due:
            return None
        fit.notes["searched_at"] = level
        noise, norm, sky = data.flux_noise * fit.noise.excess, data.band.operator_norm, fit.sky
        residual = fit.residual[0].cpu().numpy() * norm
        allowed = np.clip(MOST_SUMMED // data.band.samples, FEWEST_ALLOWED, MOST_ALLOWED)
        for _ in range(MOST_SEARCHES):
            if robust_rms(residual) < QUIET * data.flux_noise:
                break
            lowest = max(HARMLESS * noise / self.sidelobes, DETECTED * max(robust_rms(residual), noise))
            found = self._search(sky, data, max(lowest, 0.5 * float(residual.max())))
            room = int(allowed - beyond_pixels(sky.components, data.geometry.shape).sum())
            if not len(found := found[: max(room, 0)]):
                break
            sky = self.direct.fitted(Sky(sky.planes, sky.components + found), data, noise * max(1, level / 4))
            residual = (
                data.measurement.quick_residuals(data.prediction(sky), slice(1))[0] / data.band.noise_level
            )
        return None if sky is fit.sky else (sky, data)
