"""A run's whole sky as a list of sources, with spectra that are polynomials in frequency as WSClean's are."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial.polynomial import polyvander

from pfb_airi.core import Array, Geometry
from pfb_airi.io.names import MFS
from pfb_airi.io.points import Series
from pfb_airi.io.source_list import Sources
from pfb_airi.io.stores import GridStore
from pfb_airi.products import places
from pfb_airi.products.series_model import SeriesModel, combine, joined, with_spectra
from pfb_airi.sky import Components

FRAME = "fk5"
ACCURACY = 1e-5  # of the polynomial in frequency that replaces each power of ln(frequency)
MOST_TERMS = 10
TERMS_ACROSS_BANDS = 4  # of the spectrum that is fitted through bands that were imaged apart
BATCH_PIXELS = 2**15
COMPONENT_DIGITS = 11


def _own_polynomial(series: Series, reference: float) -> Array:
    """[power of (frequency / reference - 1), power of the series], with no more terms than are needed."""
    frequency = np.linspace(series.low, series.high, 64)
    wanted, scale = series.at(frequency), np.abs(frequency / reference - 1).max() or 1.0
    for terms in range(series.terms, max(series.terms, MOST_TERMS) + 1):
        powers = polyvander((frequency / reference - 1) / scale, terms - 1)
        matrix = np.linalg.lstsq(powers, wanted)[0]
        if np.abs(powers @ matrix - wanted).max() < ACCURACY:
            break
    return matrix / scale ** np.arange(terms)[:, None]


def _share_of_polynomial(store: GridStore, band: int, reference: float) -> Array:
    """What one band's sky adds to each term of the weighted least-squares fit through all bands."""
    offsets = np.array([item.frequency / reference - 1 for item in store.bands])
    weights, scale = np.sqrt([item.mfs_weight for item in store.bands]), np.abs(offsets).max()
    terms = min(TERMS_ACROSS_BANDS, int(np.count_nonzero(weights)))
    fit = np.linalg.pinv(weights[:, None] * polyvander(offsets / scale, terms - 1)) * weights
    return fit[:, band] / scale ** np.arange(terms)


@dataclass
class ListedSky:
    """A run's source list. Models are added one at a time, so memory does not grow with the bands."""

    store: GridStore
    reference: float
    _factors: Array | None = None  # [term of the list, plane]; None if the planes are those terms
    _planes: Array = field(default_factory=lambda: np.zeros((), np.float32))
    _components: list[Components] = field(default_factory=list)

    def add(self, model: SeriesModel) -> None:
        if model.series.band == MFS:
            factors = _own_polynomial(model.series, self.reference)
            self._factors, self._planes = factors[:, : len(model.planes)], model.planes
        else:
            share = _share_of_polynomial(self.store, model.series.band, self.reference)
            factors = np.outer(share, model.series.at(model.series.reference))
            self._planes = self._planes + combine(factors, model.planes[:1])
        self._components.append(with_spectra(model.components, factors))

    def sources(self) -> Iterator[Sources]:
        geometry, components = self.store.geometry, joined(self._components)
        components = components[np.argsort(-components.flux[:, 0], kind="stable")]
        wide = np.abs(components.covariance).sum(axis=1) > 0
        for some, shape in (
            (components[~wide], None),
            (components[wide], places.shapes(components.covariance[wide], geometry, FRAME)),
        ):
            ra, dec = places.sky_positions(some.position, geometry, FRAME)
            yield Sources("c", ra, dec, some.flux, shape, COMPONENT_DIGITS)
        yield from self._pixels(geometry)

    def _pixels(self, geometry: Geometry) -> Iterator[Sources]:
        lit, planes = np.flatnonzero(self._planes.any(axis=0)), self._planes.reshape(len(self._planes), -1)
        for start in range(0, len(lit), BATCH_PIXELS):
            pixels = lit[start : start + BATCH_PIXELS]
            position = np.stack(np.divmod(pixels, geometry.width)[::-1], axis=1)
            flux = planes[:, pixels] if self._factors is None else self._factors @ planes[:, pixels]
            yield Sources("p", *places.sky_positions(position, geometry, FRAME), flux.T)
