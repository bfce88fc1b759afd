"""`--initial-model`: an earlier result, of any imager, in the terms of the run that starts from it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pfb_airi.core import Array, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.finding import find_bands
from pfb_airi.io.fits import Plane
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.saved_model import BAND_CARD, SavedModel, open_saved
from pfb_airi.products.series_model import SeriesModel, combine, frequency_range, joined, with_spectra
from pfb_airi.sky import Components

SAME_SOURCE = 0.7  # pixels: components of different bands that are closer than this are one source
SAMPLES = 16  # frequencies in each band at which a spectrum is compared


def open_starting_model(source: Path, geometry: Geometry, bands: int) -> list[Plane]:
    """The model images, band by band. Those that cannot start a run of this many bands are refused."""
    planes = [Plane.open(source)] if source.is_file() else find_bands(source, "model")
    if len(planes) not in (1, bands) and not (planes[0].ours and BAND_CARD in planes[0].header):
        raise InputError(f"the starting model {source} has {len(planes)} bands, not 1 or {bands}")
    for plane in planes:
        plane.require_grid(geometry)
    _read(planes[0])
    return planes


def _read(plane: Plane) -> Array:
    if plane.per_beam or not np.isfinite(pixels := plane.read()).all():
        raise InputError(f"the starting model {plane.path} must be finite and in Jy/pixel")
    return pixels


def _fit(basis: SpectralBasis, frequency: Array, weight: Array, terms: int) -> Array:
    """[term of the basis, frequency]: the least-squares fit of its first `terms`; the others are zero."""
    root = np.sqrt(weight / weight.sum())
    fit = np.linalg.pinv(root[:, None] * basis.at(frequency)[:, :terms]) * root
    return np.pad(fit, ((0, len(basis) - len(fit)), (0, 0)))


def _from_series(
    model: SeriesModel, store: GridStore, bands: Sequence[int], basis: SpectralBasis
) -> tuple[Array, Components]:
    facts = [store.bands[band] for band in bands]
    offsets = (np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5
    frequency = np.concatenate([band.frequency + band.bandwidth * offsets for band in facts])
    frequency = frequency.clip(*frequency_range(facts))
    weight = np.repeat([band.mfs_weight for band in facts], SAMPLES)
    factors = _fit(basis, frequency, weight, len(basis)) @ model.series.at(frequency)
    return combine(factors[: len(model.planes)], model.planes), with_spectra(model.components, factors)


def _merged(components: Components) -> Components:
    """Each group of nearly coincident components as one, whose fluxes are their sums."""
    from scipy.spatial import KDTree

    weight = np.abs(components.flux[:, :1]).clip(1e-30)
    tree, owner = KDTree(components.position), np.full(len(components), -1)
    for index in np.argsort(-weight[:, 0], kind="stable"):
        if owner[index] < 0:
            near = np.array(tree.query_ball_point(components.position[index], SAME_SOURCE))
            owner[near[owner[near] < 0]] = index
    leaders, group = np.unique(owner, return_inverse=True)

    def sums(values: Array) -> Array:
        return np.stack([np.bincount(group, column, len(leaders)) for column in values.T], axis=1)

    position, covariance = (
        sums(values * weight) / sums(weight) for values in (components.position, components.covariance)
    )
    return Components(position, covariance, sums(components.flux))


def _from_bands(
    planes: list[Plane], saved: SavedModel | None, fit: Array, terms: int
) -> tuple[Array, Components]:
    total, lists = np.zeros((terms, *planes[0].shape), np.float32), [Components.none(len(fit))]
    for plane, factors in zip(planes, fit.T[:, :, None], strict=True):
        total += combine(factors[:terms], (saved.diffuse(plane) if saved else _read(plane))[None])
        if saved:
            lists.append(with_spectra(saved.components(plane), factors))
    return total, joined(lists)


def _chosen(planes: list[Plane], store: GridStore, bands: Sequence[int]) -> tuple[list[Plane], Array, Array]:
    """The images that describe these bands, with a frequency and a weight for each."""
    facts = [store.bands[band] for band in bands]
    if len(planes) == len(store.bands):
        if paired := [(planes[band], store.bands[band]) for band in bands if not planes[band].empty]:
            frequency, weight = np.array([(band.frequency, band.mfs_weight) for _, band in paired]).T
            return [plane for plane, _ in paired], frequency, weight
        return [planes[bands[0]]], np.array([facts[0].frequency]), np.ones(1)
    (low, high), middle = frequency_range(facts), np.mean([band.frequency for band in facts])
    usable = [plane for plane in planes if not plane.empty] or planes
    chosen = [plane for plane in usable if low <= plane.frequency <= high]
    if len(chosen) < 2:
        return [min(usable, key=lambda plane: abs(plane.frequency - middle))], np.array([middle]), np.ones(1)
    frequency, weight = np.array([(plane.frequency, plane.header["IMGWT"]) for plane in chosen]).T
    return chosen, frequency, weight


def read_starting_model(
    source: Path, store: GridStore, bands: Sequence[int], basis: SpectralBasis
) -> tuple[Array, Components]:
    """Planes [term, y, x] in Jy/pixel, and components in Jy, for these bands of the store together.

    There are as many planes as the source has terms and the basis allows. The components have a column of
    fluxes for every term of the basis.
    """
    planes, frequency, weight = _chosen(
        open_starting_model(source, store.geometry, len(store.bands)), store, bands
    )
    saved = open_saved([plane for plane in planes if not plane.empty])
    if saved:
        saved = replace(saved, table=replace(saved.table, components=saved.table.sources))
    if saved and (saved.joint or len(planes) == 1):
        pixels, components = _from_series(saved.whole(planes[0]), store, bands, basis)
        if saved.joint or planes[0].header[BAND_CARD] >= 0:
            return pixels, components
    else:
        terms = min(len(planes), len(basis))
        pixels, components = _from_bands(planes, saved, _fit(basis, frequency, weight, terms), terms)
    return pixels, _merged(components) if len(components) else components
