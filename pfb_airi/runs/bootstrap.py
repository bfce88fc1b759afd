"""Samples of a run's error: its model is taken for the sky, observed again with new noise, and imaged."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.data.resampling import Fitted, resample, working_copy
from pfb_airi.io.spool import Spool, spooling
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.gains import Calibration
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.products.model_image import whole_image
from pfb_airi.runs.job import Job
from pfb_airi.runs.solution import Solution
from pfb_airi.runs.solving import intensities

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ErrorSamples:
    """Flat-noise images of each band, which wait on disk."""

    count: int
    images: Spool

    def of(self, band: int) -> Array:
        """[the model's error in Jy/pixel or the residual in Jy/beam, sample, y, x]."""
        parts = ("error", "residual")
        return np.array([[self.images[part, band, seed] for seed in range(self.count)] for part in parts])


def _model_image(job: Job, solution: Solution) -> Array:
    """As `PREFIX-model.fits` has it."""
    store, line = job.store, solution.line
    if line is not None and job.options.subtract_continuum:
        return line
    image = whole_image(solution.model, store.bands[solution.band].frequency)
    image = image * store.sensitivity(solution.band)
    return image if line is None else image + line


def _prediction(
    store: GridStore, cluster: Cluster, model: FittedModel, gains: Calibration | None
) -> Prediction:
    empty = Measurement.of(store, model.bands, cluster).empty_sky(gains)
    planes, components = model.planes, model.components
    if mosaic := empty.mosaic:
        planes = planes * mosaic.sensitivity
        components = components.scaled(mosaic.sensitivity_at(components)[:, None])
    return replace(empty, planes=planes, components=components, basis=model.basis)


class _Surrogate:
    """The run's own sky, which stands for the true one."""

    def __init__(self, job: Job, cluster: Cluster, images: Spool) -> None:
        self.store, self.cluster, self.images = job.store, cluster, images
        self.skies: dict[tuple[int, ...], Prediction] = {}  # by the bands that were imaged together
        for solution in intensities(job, cluster):
            images["model", solution.band] = _model_image(job, solution)
            if solution.line is not None:
                images["line", solution.band] = solution.line
            if (bands := tuple(solution.model.bands)) not in self.skies:
                self.skies[bands] = _prediction(job.store, cluster, solution.model, solution.calibration)
        job.remove_checkpoints()

    def models(self) -> Iterator[Fitted]:
        for bands, sky in self.skies.items():
            if ("line", bands[0]) not in self.images.places:
                yield Fitted(bands, sky)
                continue
            for band in bands:
                empty = Measurement.of(self.store, [band], self.cluster).empty_sky(None)
                yield Fitted([band], sky, replace(empty, planes=self.images["line", band][None]))


@contextmanager
def _quiet() -> Iterator[None]:
    """What the solver would say of data that were made up is of no use to anyone."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def error_samples(job: Job, cluster: Cluster, count: int) -> Iterator[ErrorSamples]:
    prefix = job.options.prefix
    with (
        spooling(prefix.parent, job.store.geometry.shape) as images,
        tempfile.TemporaryDirectory(dir=prefix.parent, prefix=f".{prefix.name}-samples-") as folder,
    ):
        job = replace(job, options=replace(job.options, prefix=Path(folder) / prefix.name))
        surrogate = _Surrogate(job, cluster, images)
        # The new data are already corrected for any gains that the run found.
        options = replace(job.options, selfcal="none", solution_interval=None)
        again = replace(job, store=working_copy(job.store, Path(folder)), options=options)
        for seed in range(count):
            log.info("imaging sample %d of %d", seed + 1, count)
            resample(job.store, again.store, surrogate.models(), cluster, seed)
            with _quiet():
                for solution in intensities(again, cluster):
                    band = solution.band
                    images["error", band, seed] = _model_image(again, solution) - images["model", band]
                    images["residual", band, seed] = solution.residual
            again.remove_checkpoints()
        yield ErrorSamples(count, images)
