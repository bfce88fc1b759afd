"""A fitted model as its files hold it: a power series in ln(frequency), which needs no basis to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from pfb_airi.core import Array, Band
from pfb_airi.io.points import Series
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.sky import Components


def combine(factors: Array, planes: Array) -> Array:
    """Sums of planes, with the factors along their last axis. Factors without a plane are left out."""
    return np.tensordot(factors[..., : len(planes)].astype(np.float32), planes, 1)


def with_spectra(components: Components, factors: Array) -> Components:
    """The components with one new column of fluxes for each row of factors on their old ones."""
    return replace(components, flux=components.flux @ np.atleast_2d(factors).T)


def joined(lists: Sequence[Components]) -> Components:
    return Components(*(np.concatenate([vars(item)[name] for item in lists]) for name in vars(lists[0])))


def frequency_range(bands: Sequence[Band]) -> tuple[float, float]:
    """Bounds on the unflagged channels. A band's frequency is their weighted mean, and not their middle."""
    low = min(max(band.lowest, band.frequency - band.bandwidth, band.frequency / 100) for band in bands)
    return low, max(min(band.highest or np.inf, band.frequency + band.bandwidth) for band in bands)


def series_matrix(basis: SpectralBasis, reference: float) -> Array:
    """[power of ln(frequency / reference), term of the basis]."""
    variable = Polynomial([np.log(reference / basis.reference), 1]) / basis.spread
    columns = [Polynomial(column)(variable).coef for column in basis.coefficients.T]
    return np.stack([np.pad(column, (0, len(basis) - len(column))) for column in columns], axis=1)


def terms_in_use(model: FittedModel) -> int:
    """The basis may have further terms, which neither the planes nor any component needed."""
    return max(len(model.planes), int(np.flatnonzero(model.components.flux.any(axis=0)).max(initial=0)) + 1)


def never_negative(model: FittedModel, frequencies: Sequence[float]) -> FittedModel:
    """The model with the spectrum of each pixel flattened just enough to be positive at these frequencies.

    Unlike clipping, this keeps the pixel's mean over the band, and its spectrum stays a polynomial.
    """
    if model.signed:
        return model
    mean = model.planes[0].clip(0)
    if len(model.planes) == 1:
        return replace(model, planes=mean[None])
    dip = np.zeros_like(mean)
    for factors in model.basis.at(np.array(frequencies)):
        np.maximum(dip, -combine(factors[1:], model.planes[1:]), out=dip)
    planes = model.planes * np.divide(mean, dip, out=np.ones_like(mean), where=dip > mean)
    planes[0] = mean
    return replace(model, planes=planes)


@dataclass(frozen=True, eq=False)
class SeriesModel:
    series: Series
    planes: Array  # [power, y, x], Jy/pixel; there may be fewer than the series has powers
    components: Components  # with a column of fluxes for each power

    @staticmethod
    def of(model: FittedModel, series: Series) -> SeriesModel:
        matrix = series_matrix(model.basis, series.reference)[: series.terms]
        components = model.components if len(model.components) else Components.none(len(model.basis))
        planes = combine(matrix[: len(model.planes)], model.planes)
        return SeriesModel(series, planes, with_spectra(components, matrix))

    def diffuse(self, frequency: float) -> Array:
        image = combine(self.series.at(frequency), self.planes)
        return image.clip(0) if len(self.planes) > 1 else image  # a polynomial may dip below zero
