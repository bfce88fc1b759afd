"""Runs whose files are written from a model that is made by hand, with that sky worked out independently."""

from dataclasses import dataclass, field

import numpy as np
from conftest import CELL, C

from pfb_airi.data.reweighting import Reweighting
from pfb_airi.io import images
from pfb_airi.io.claims import Claim, claiming
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.runs import results
from pfb_airi.runs.grades import Verdict
from pfb_airi.runs.solution import Solution
from pfb_airi.sky import Components

REFERENCE = 1.2e9
# x, y; xx, xy, yy; the factors on 1, t and t^2, where t = ln(frequency / REFERENCE).
POINTS = (
    (40.3, 22.6, 0, 0, 0, 1.0, -0.7, 0.3),
    (15.5, 45.2, 1.1, 0.4, 0.6, 0.4, 0.2, 0.0),
    (1.4, 30.7, 0, 0, 0, 0.05, -0.05, 0.0),
    (90.2, -14.5, 0, 0, 0, 0.3, -0.3, 0.1),
)


def blob(size=64):
    y, x = np.mgrid[:size, :size]
    image = np.exp(-((x - 30) ** 2 + (y - 40) ** 2) / 8)
    return np.where(image > 0.02, 0.01 * image, 0)


@dataclass
class HandSky:
    points: np.ndarray = field(default_factory=lambda: np.array(POINTS))
    planes: np.ndarray = field(default_factory=lambda: np.stack([blob(), -0.8 * blob()]))

    def flux(self, frequency):
        """[..., point]."""
        return (np.log(np.asarray(frequency) / REFERENCE)[..., None] ** [0, 1, 2]) @ self.points[:, 5:].T

    def diffuse(self, frequency):
        return sum(plane * np.log(frequency / REFERENCE) ** k for k, plane in enumerate(self.planes))

    def visibilities(self, uvw, frequency, at=None, inside=False):
        """[row, channel]. The spectra are taken `at` other frequencies, if those are given."""
        size, total = self.planes.shape[-1], np.zeros((len(uvw), len(frequency)), complex)
        y, x = np.nonzero(self.planes[0])
        x, y = np.r_[self.points[:, 0], x], np.r_[self.points[:, 1], y]
        east, north = (size // 2 - x) * CELL, (y - size // 2) * CELL
        xx, xy, yy = np.pad(self.points[:, 2:5], ((0, len(x) - len(self.points)), (0, 0))).T
        kept = ~np.full(len(x), inside) | ((np.minimum(x, y) > -1) & (np.maximum(x, y) < size))
        for channel, (nu, held) in enumerate(zip(frequency, frequency if at is None else at, strict=True)):
            u, v, w = uvw.T[..., None] * nu / C
            phase = u * east + v * north + w * (np.sqrt(1 - east**2 - north**2) - 1)
            taper = CELL**2 * (xx * u**2 - 2 * xy * u * v + yy * v**2)
            flux = np.r_[self.flux(held), self.diffuse(held)[self.planes[0] != 0]]
            total[:, channel] = np.exp(2j * np.pi * phase - 2 * np.pi**2 * taper) @ (flux * kept)
        return total

    def fitted(self, store, bands, terms, noise, highest):
        edges = [
            store.bands[band].frequency + s * store.bands[band].bandwidth / 2
            for band in bands
            for s in (-1, 1)
        ]
        frequency = np.linspace(min(edges), max(edges), 20)
        basis = SpectralBasis.orthonormal(frequency, np.linspace(1, 2, 20), terms)
        basis = basis.scaled(0.5 ** np.arange(terms))
        if terms == 1:
            frequency = np.array([store.bands[bands[0]].frequency])
        fit = np.linalg.pinv(basis.at(frequency))
        planes = np.tensordot(fit, [self.diffuse(nu) for nu in frequency], 1)[: len(self.planes)]
        components = Components(self.points[:, :2], self.points[:, 2:5], (fit @ self.flux(frequency)).T)
        errors = Components(
            np.tile([0.01, 0.02], (len(self.points), 1)),
            0 * components.covariance,
            np.tile(noise * 2.0 ** np.arange(terms), (len(self.points), 1)),
        )
        return FittedModel(
            store.geometry, tuple(bands), basis, planes.astype("f4"), components, errors, highest, noise
        )


class Named:
    """It stands in for the job, of which the writer needs little more than names."""

    def __init__(self, store, prefix, run_id):
        self.store, self.prefix, self.name = store, prefix, "airi"
        self.options = self.algorithm = self
        self.run_id = run_id


def write_run(grid, prefix, sky=None, joint=True, terms=3, noise=1e-4, highest=0.36, run_id="a" * 16):
    """The files of a solver that found `sky` and left no residual. Returns the summary's figures."""
    store, sky = GridStore.open(grid), sky or HandSky()
    bands = [index for index, band in enumerate(store.bands) if band.samples]
    models = [sky.fitted(store, group, terms, noise, highest) for group in ([bands] if joint else zip(bands))]
    summary = {"converged": True, "iterations": 1, "noise_level": noise} | vars(Verdict("good", 1.0))
    residual = np.zeros(store.geometry.shape, "f4")
    solved = (
        Solution(model, residual, summary | {"band": band}, None, Reweighting({}))
        for model in models
        for band in model.bands
    )
    with claiming(Claim(prefix)), images.replacing(prefix, results.KINDS) as stage:
        return results.write_results(stage, Named(store, prefix, run_id), solved)
