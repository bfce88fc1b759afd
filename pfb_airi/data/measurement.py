"""The measurement operator of a grid store, applied block by block, here or on workers."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.data import blocks
from pfb_airi.data.blocks import Block, Samples
from pfb_airi.data.mosaic import Cutout, Mosaic
from pfb_airi.data.reweighting import Reweighting, band_of
from pfb_airi.io.stores import GridStore, band_group
from pfb_airi.operators import direct_sum
from pfb_airi.operators.gains import Calibration
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components

Images = tuple[Cutout | None, Array]  # a stack of them, and the part of the grid that they cover if not all
FLAT = SpectralBasis(1.0, 1.0, np.ones((1, 1)), np.ones(1))
MOST_KEPT_SAMPLES = 2**27  # of residuals that a thread keeps, so that it need not predict one sky twice
BAND_PIXELS = 2**26  # of the bands' residual images that are made in one pass over the data
RESIDUAL_ACCURACY = 3e-3  # at which the gridder errs by a thousandth of a residual image's rms
_kept = threading.local()


@dataclass(frozen=True, eq=False)
class Prediction:
    """A sky in Jy, as the operator takes it. Plane k, and column k of the fluxes, have the spectrum k."""

    planes: Array  # predicted by the gridder
    components: Components  # predicted by a direct sum
    basis: SpectralBasis
    gridder: Gridder
    calibration: Calibration | None = None  # the gains that are taken out of the data before it is subtracted
    mosaic: Mosaic | None = None  # if it is the flat-noise sky of one

    @property
    def is_empty(self) -> bool:
        return not self.planes.any() and not len(self.components)

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes with the planes, so that their visibilities can be kept from one call to the next."""
        return hashlib.sha1(np.ascontiguousarray(self.planes).data, usedforsecurity=False).digest()

    def of_planes(self, samples: Samples, threads: int) -> Array:
        gridder, planes = replace(self.gridder, threads=threads), self.planes
        if self.mosaic:
            view = self.mosaic.view(self.mosaic.pointings.of_set[samples.block.set_index], len(planes))
            planes = view.seen(planes, self.basis.at(view.nodes)[:, : len(planes)])
            gridder, spectra = view.cutout.gridder(gridder), view.shares(samples.frequency)
        else:
            spectra = self.basis.at(samples.frequency)
        total = np.zeros(samples.weighted.weight.shape, np.complex64)
        for plane, spectrum in zip(planes, np.moveaxis(spectra.astype(np.float32), -1, 0), strict=False):
            if plane.any():
                predicted = gridder.predict(plane, samples.weighted)
                total += predicted if (spectrum == 1).all() else predicted * spectrum
        return total

    def of_components(self, samples: Samples, threads: int) -> Array:
        components, spectra = self.components, self.basis.at(samples.frequency)
        if self.mosaic:
            pointing = self.mosaic.pointings.of_set[samples.block.set_index]
            components, spectra = self.mosaic.seen(pointing, components, self.basis, samples.frequency)
        return direct_sum.predict(components, samples.weighted, spectra, self.gridder.geometry, threads)


@dataclass(frozen=True, eq=False)
class _Imager:
    """Makes an image of a block's values for some terms of a spectrum, on the whole grid or a cut-out."""

    gridder: Gridder
    weights: Reweighting
    basis: SpectralBasis
    terms: slice
    mosaic: Mosaic | None

    def _images(self, values: Array, samples: Samples, spectra: Array, gridder: Gridder, long: bool) -> Array:
        weighted, factors = self.weights.of(samples), np.moveaxis(spectra.astype(np.float32), -1, 0)
        images = np.empty((len(factors), *gridder.geometry.shape), np.float32)
        for image, factor in zip(images, factors, strict=True):
            image[:] = gridder.adjoint(values if (factor == 1).all() else values * factor, weighted, long)
        return images

    def __call__(self, values: Array, samples: Samples, threads: int, long_sums: bool = False) -> Images:
        gridder, mosaic = replace(self.gridder, threads=threads), self.mosaic
        if mosaic is None:
            spectra = self.basis.at(samples.frequency)[..., self.terms]
            return None, self._images(values, samples, spectra, gridder, long_sums)
        view = mosaic.view(mosaic.pointings.of_set[samples.block.set_index], self.terms.stop)
        shares, gridder = view.shares(samples.frequency), view.cutout.gridder(gridder)
        images = self._images(values, samples, shares, gridder, long_sums)
        return view.cutout, view.gathered(images, self.basis.at(view.nodes)[:, self.terms] / mosaic.depth)


def release() -> None:
    """Free the samples and residuals that this thread holds."""
    blocks.release()
    vars(_kept).clear()


def residual_of(samples: Samples, sky: Prediction, threads: int) -> Array:
    """The calibrated data less the sky's visibilities. It may be kept, so it must not be changed."""
    residual = _uncalibrated_residual(samples, sky, threads)
    return residual + samples.correction(sky.calibration) if sky.calibration else residual


def _uncalibrated_residual(samples: Samples, sky: Prediction, threads: int) -> Array:
    if getattr(_kept, "fingerprint", None) != sky.fingerprint:
        _kept.fingerprint, _kept.less_planes, _kept.last = sky.fingerprint, {}, (None, None)
    if (residual := _kept.less_planes.get(samples.block)) is None:
        residual = sky.of_planes(samples, threads)
        np.subtract(samples.data, residual, out=residual)
        most = blocks.HELD_SAMPLES if samples.block.of_cube else MOST_KEPT_SAMPLES
        if sum(kept.size for kept in _kept.less_planes.values()) < most:
            _kept.less_planes[samples.block] = residual
    if not len(sky.components):
        return residual
    key = samples.block, *(values.tobytes() for values in vars(sky.components).values())
    if _kept.last[0] != key:
        _kept.last = key, residual - sky.of_components(samples, threads)
    return _kept.last[1]


def _on_block[T](task: Callable[[Samples, int], T], block: Block, threads: int) -> T:
    return task(block.load(), threads)


def _residual_images(sky: Prediction, imager: _Imager, samples: Samples, threads: int) -> Images:
    return imager(residual_of(samples, sky, threads), samples, threads, long_sums=not sky.planes.any())


def _band_residuals(
    sky: Prediction, weights: Reweighting, bands: Sequence[str], samples: Samples, threads: int
) -> dict[str, Array]:
    """The residual image of each of these bands that has samples in the block."""
    members = np.full(samples.weighted.weight.shape, -1, np.int32)
    for rows, values in samples.split(members):
        values[:] = bands.index(band) if (band := band_of(rows.part)) in bands else -1
    residual, images = residual_of(samples, sky, threads), {}
    gridder = replace(sky.gridder, threads=threads)
    weighted = replace(weights, shares=dict.fromkeys(weights.shares, 1.0)).of(samples)
    for index in np.setdiff1d(members[: len(samples.frequency)], -1):
        # A band has some of a strip's channels, or some of the rows of strips that lie end to end.
        own = members[: len(samples.frequency)] == index
        some = own[:, 0] if len(own) > 1 else slice(None)
        channels = slice(None) if len(own) > 1 else own[0]
        chosen = some, channels
        part = Visibilities(weighted.uvw[some], weighted.frequency[channels], weighted.weight[chosen])
        images[bands[index]] = gridder.adjoint(residual[chosen], part)
    return images


def _normal(sky: Prediction, imager: _Imager, samples: Samples, threads: int) -> Images:
    predicted = sky.of_planes(samples, threads)
    if len(sky.components):
        predicted += sky.of_components(samples, threads)
    return imager(predicted, samples, threads)


def _band_weights(weights: Reweighting, samples: Samples, _: int) -> list[tuple[str, float]]:
    parts = samples.split(weights.of(samples).weight)
    return [(band_of(rows.part), float(values.sum(dtype=float))) for rows, values in parts]


def _uvw_moments(weights: Reweighting, samples: Samples, _: int) -> Array:
    weighted = weights.of(samples)
    of_rows = weighted.weight @ ((weighted.frequency / LIGHT_SPEED) ** 2).astype(np.float32)
    return (weighted.uvw.T * of_rows) @ weighted.uvw


def _dirty(imager: _Imager, samples: Samples, threads: int) -> Images:
    return imager(samples.data, samples, threads, long_sums=True)


def _psf(
    gridder: Gridder,
    weights: Reweighting,
    spectrum: Callable[[Array], Array] | None,
    cell: float,
    flat_cell: float | None,
    slope: tuple[float, float],
    samples: Samples,
    threads: int,
) -> Array:
    weighted = weights.of(samples)
    values = np.broadcast_to(
        np.complex64(spectrum(samples.frequency) if spectrum else 1), weighted.weight.shape
    )
    if flat_cell:
        if flat_cell > cell:
            weighted, rows = weighted.within(0.5 / flat_cell)
            values = values[rows]
        stretch = flat_cell / gridder.geometry.cell
        flat = weighted.uvw - weighted.uvw[:, 2:] * [*slope, 1]
        weighted = replace(weighted, uvw=flat * stretch)
    return replace(gridder, threads=threads).adjoint(values, weighted, long_sums=True)


@dataclass(frozen=True)
class Measurement:
    """Some bands of a store, combined by their inverse variances. Its images are in Jy/beam."""

    store: GridStore
    bands: tuple[int, ...]
    cluster: Cluster
    weights: Reweighting
    mosaic: Mosaic | None = None  # with one, the images are those of the flat-noise sky
    pointing: int | None = None  # the only one of the mosaic whose data are used
    _blocks: dict[int, list[Block]] = field(default_factory=dict)  # for each size that the cluster has had

    @staticmethod
    def of(
        store: GridStore, bands: Sequence[int], cluster: Cluster, like: Reweighting | None = None
    ) -> Measurement:
        """`like` gives the weights that a solver has changed, on any bands."""
        total = sum(store.bands[band].mfs_weight for band in bands)
        shares = {band_group(band): store.bands[band].mfs_weight / total for band in bands}
        weights = like.for_bands(shares) if like else Reweighting(shares)
        return Measurement(store, tuple(bands), cluster, weights, Mosaic.of(store, bands))

    def map[T](self, task: Callable[[Samples, int], T]) -> Iterator[T]:
        """`task(samples, threads)` for each block."""
        of_set = self.mosaic.pointings.of_set if self.mosaic else ()
        if (workers := self.cluster.size) not in self._blocks:
            self._blocks[workers] = blocks.divide(self.store, self.bands, workers, of_set)
        chosen = self._blocks[workers]
        if self.pointing is not None:
            chosen = [block for block in chosen if of_set[block.set_index] == self.pointing]
        return self.cluster.map(partial(_on_block, task), chosen)

    def sum(self, task: Callable[[Samples, int], Array]) -> Array:
        results = self.map(task)
        total = np.require(next(results), requirements="W")
        for result in results:
            total += result
        return total

    def _imaged(
        self, task: Callable[..., Images], gridder: Gridder, basis: SpectralBasis, terms: slice
    ) -> Array:
        """The sum of `task(imager, samples, threads)` over the blocks."""
        total = np.zeros((len(range(len(basis))[terms]), *gridder.geometry.shape), np.float32)
        for cutout, images in self.map(
            partial(task, _Imager(gridder, self.weights, basis, terms, self.mosaic))
        ):
            (cutout.of(total) if cutout else total)[...] += images
        return total

    def for_display(self) -> Measurement:
        """With the weights of the images that are written: every scale as the user chose, and a sum of 1."""
        if not self.weights.changes_psf:
            return self
        weights, lost = replace(self.weights, rings=None, lost={}), dict.fromkeys(self.weights.shares, 1.0)
        for block in self.map(partial(_band_weights, weights)):
            for band, weight in block:
                lost[band] -= weight / weights.shares[band]
        return replace(self, weights=replace(weights, lost=lost))

    def residual_images(self, sky: Prediction, terms: slice, gridder: Gridder | None = None) -> Array:
        """A' W (y - A sky) for these terms of the spectrum, on the sky's own grid or on the `gridder`'s."""
        return self._imaged(partial(_residual_images, sky), gridder or sky.gridder, sky.basis, terms)

    def quick_residuals(self, sky: Prediction, terms: slice) -> Array:
        """The same, but only as accurate as a major cycle needs.

        The gridder's errors are a share of the residual, and so fall with it from one cycle to the next.
        """
        return self.residual_images(sky, terms, replace(sky.gridder, accuracy=RESIDUAL_ACCURACY))

    def band_residuals(self, sky: Prediction) -> Iterator[tuple[int, Array]]:
        """Each band and its own residual image, with few of those in memory at once."""
        # In a mosaic, each band has a sensitivity of its own.
        step = 1 if self.mosaic else min(max(1, BAND_PIXELS // self.store.geometry.pixels), blocks.MOST_BANDS)
        # If all the residuals can be kept, the sky is predicted once. Otherwise each pass has its own blocks.
        samples = sum(self.store.bands[band].samples for band in self.bands)
        kept = not self.mosaic and len(self.bands) <= blocks.MOST_BANDS and samples <= MOST_KEPT_SAMPLES
        for start in range(0, len(self.bands), step):
            some, chosen = self, self.bands[start : start + step]
            if len(self.bands) > step and not kept:
                release()
                some = Measurement.of(self.store, chosen, self.cluster, self.weights)
            if some.mosaic:
                yield chosen[0], some.residual_images(sky, slice(1))[0]
                continue
            bands, totals = {band_group(band): band for band in chosen}, dict[str, Array]()
            for images in some.map(partial(_band_residuals, sky, some.weights, list(bands))):
                totals |= {name: totals.get(name, 0) + image for name, image in images.items()}
            yield from ((band, totals[name]) for name, band in bands.items())

    def empty_sky(self, calibration: Calibration | None) -> Prediction:
        """Its residual is the calibrated data."""
        geometry, accuracy = self.store.geometry, min(self.store.bands[band].accuracy for band in self.bands)
        planes = np.zeros((1, *geometry.shape), np.float32)
        return Prediction(
            planes, Components.none(), FLAT, Gridder(geometry, accuracy), calibration, self.mosaic
        )

    def normal(self, sky: Prediction) -> Array:
        """A' W A sky, for each of its planes."""
        return self._imaged(partial(_normal, sky), sky.gridder, sky.basis, slice(len(sky.planes)))

    def image_of(self, model: Array) -> Array:
        """The dirty image of a model with a flat spectrum."""
        return self.normal(replace(self.empty_sky(None), planes=model[None]))[0] if model.any() else model * 0

    def dirty(self) -> Array:
        accuracy = min(1e-5, *(self.store.bands[band].accuracy for band in self.bands))
        return self._imaged(_dirty, Gridder(self.store.geometry, accuracy), FLAT, slice(1))[0]

    def array_plane(self) -> tuple[Array, float]:
        """The (a, b) that best fit w = a u + b v, and the share of w's mean square that this leaves."""
        moments = self.sum(partial(_uvw_moments, self.weights))
        tilt = np.linalg.lstsq(moments[:2, :2], moments[:2, 2])[0]
        return tilt, 1 - float(tilt @ moments[:2, 2]) / max(moments[2, 2], 1e-30)

    def psf(
        self, accuracy: float, geometry: Geometry, spectrum: Callable[[Array], Array] | None = None
    ) -> Array:
        """The image of a point at the centre, whose flux at each frequency is `spectrum`, or 1."""
        # No beam is applied, so a mosaic's pointings can share their blocks and the cost of the image's FFTs.
        together = replace(self, mosaic=None, _blocks={}) if self.mosaic else self
        return together.sum(
            partial(_psf, Gridder(geometry, accuracy), self.weights, spectrum, geometry.cell, None, (0, 0))
        )

    def flat_psf(
        self,
        accuracy: float,
        shape: tuple[int, int],
        pixels: int = 1,
        spectrum: Callable[[Array], Array] | None = None,
    ) -> Array:
        """The PSF with no w-term, of the baselines that cells of so many `pixels` can hold.

        It is made on a flat sky, so it may be wider than the real one. That of one pointing is as it is
        at that pointing, where the plane of the image is tilted against the sky.
        """
        flat = Gridder(Geometry(shape[1], shape[0], 0.1 / max(shape)), accuracy)
        cell, slope = self.store.geometry.cell, (0.0, 0.0)
        if self.mosaic and self.pointing is not None:
            east, north, towards = self.mosaic.pointings.place(self.pointing, self.store.geometry)
            slope = east / towards, north / towards
        return self.sum(partial(_psf, flat, self.weights, spectrum, cell, pixels * cell, slope))
