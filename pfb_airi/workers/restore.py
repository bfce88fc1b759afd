"""`restore`: the model at the resolution of a Gaussian beam plus the residual, and maps made from that."""

import logging
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array, Beam
from pfb_airi.io import images
from pfb_airi.io.cubes import frequency_axis
from pfb_airi.io.finding import require_same_solution
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, NOISE_AREA, beam_cards
from pfb_airi.io.image_writer import ImageWriter
from pfb_airi.io.names import ANGLE, MFS, POLARISED, band_numbers
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.doppler import velocity_at
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.imaging import RestoreOptions
from pfb_airi.products import beams
from pfb_airi.products.moments import Moments
from pfb_airi.products.polarisation import linear_polarisation
from pfb_airi.products.primary_beam import beam_power, blank_below, check_choice, check_pointings, corrects
from pfb_airi.products.psf_beams import common_beam, psf_beams
from pfb_airi.products.saved_model import SavedModel, open_saved
from pfb_airi.products.solved_images import CONTINUUM_CARD, Solved, SolvedImages
from pfb_airi.progress import MOST_LOGGED
from pfb_airi.resources import available_threads

log = logging.getLogger(__name__)
MOMENT_CARDS = (
    {"BUNIT": "Jy/beam km/s", "BTYPE": "Integrated intensity"},
    {"BUNIT": "km/s", "BTYPE": "Mean radio velocity"},
    {"BUNIT": "km/s", "BTYPE": "Velocity dispersion"},
)


def _log_beam(name: str, beam: Beam) -> None:
    sizes = beam.major / ARCSEC, beam.minor / ARCSEC
    log.info("%s: beam %.4g x %.4g arcsec at %.1f deg", name, *sizes, math.degrees(beam.angle))


def _log_peak(image: Array, rms: float, stokes: str) -> None:
    peak = float(image.flat[np.abs(image).argmax()])
    ratio = f", {abs(peak) / rms:,.0f} times the residual's rms of {rms:.3g} Jy/beam" if rms else ""
    log.info("Stokes %s: peak %.5g Jy/beam%s", stokes, peak, ratio)


def _restoring_beams(options: RestoreOptions, store: GridStore, fitted: dict[int, Beam]) -> dict[int, Beam]:
    common, chosen = common_beam(store, fitted) if store.cube else None, {}
    for band in band_numbers(len(store.bands)):
        beam = options.beam or (common if common and band != MFS else fitted[band])
        chosen[band] = Beam(*[math.sqrt(beam.major * beam.minor)] * 2) if options.circular_beam else beam
        if band == MFS or (not store.cube and len(store.bands) <= MOST_LOGGED):
            _log_beam("MFS" if band == MFS else f"band {band}", chosen[band])
    if common:
        _log_beam("every channel", chosen[0])
        wider = sum(
            bool(band.samples) and not beams.can_smooth(fitted[index], common)
            for index, band in enumerate(store.bands)
        )
        if wider and not options.beam:
            log.warning("%d channel(s) have far wider beams, so their residuals are only rescaled", wider)
    return chosen


def _powers(options: RestoreOptions, store: GridStore) -> Iterator[tuple[int, Array | None]]:
    """Each band's primary beam, or a mosaic's sensitivity; None if the images are not to be corrected."""
    if store.primary_beam:
        yield from images.with_mfs(store, partial(store.image, name="sensitivity"))
        return
    for band in band_numbers(len(store.bands)):
        if corrects(choice := options.primary_beam):
            frequency = images.band_frequency(store, band)
            yield band, beam_power(str(choice), store.geometry, store.observation, frequency)
        else:
            yield band, None


class _Restorer:
    def __init__(self, options: RestoreOptions, store: GridStore, writer: ImageWriter) -> None:
        self.options, self.store, self.writer = options, store, writer
        self.solved, self.threads = (
            SolvedImages(options.prefix, store),
            options.threads or available_threads(),
        )
        self.fitted = psf_beams(store)
        self.beams = _restoring_beams(options, store, self.fitted)
        self.choice = store.primary_beam or options.primary_beam
        self.saved: SavedModel | None = None
        self.moments = self._start_moments()

    def _start_moments(self) -> Moments | None:
        store, rest = self.store, self.store.observation.rest_frequency
        if not store.cube or "I" not in store.stokes or len(store.bands) == 1:
            return None
        if not rest:
            log.info("no moment maps are made, as the line's rest frequency is unknown: see --rest-frequency")
            return None
        if CONTINUUM_CARD not in self.solved.open("model", 0, "I").plane.header:
            log.info("the run has no separate model of the continuum, so the moment maps include any")
        width = LIGHT_SPEED / 1e3 * abs(frequency_axis(store.bands)[1]) / rest
        return Moments(store.geometry.shape, self.beams[0], store.geometry.cell, width)

    def _convolved(self, model: Solved, band: int) -> Array:
        beam, cell = self.beams[band], self.store.geometry.cell
        if not (saved := open_saved([model.plane], self.saved)):
            return beams.restore(model.read(), beam, cell, self.threads)
        self.saved, image = saved, beams.restore(saved.diffuse(model.plane), beam, cell, self.threads)
        return image + beams.restore_components(saved.components(model.plane), beam, cell, image.shape)

    def _residual(self, model: Solved, band: int) -> Array:
        residual = self.solved.open("residual", band, model.plane.stokes)
        require_same_solution(model.plane, residual.plane)
        if (beam := self.beams[band]) == self.fitted[band]:
            return residual.read()
        return beams.smooth(residual.read(), self.fitted[band], beam, self.store.geometry.cell, self.threads)

    def _write(self, band: int, image: Array, tag: str, power: Array | None, **cards: Any) -> None:
        self.writer.write("image", band, image, tag, **cards)
        if power is not None:
            self.writer.write("image-pb", band, image / power, tag, **cards, PBMODEL=self.choice)

    def _add_to_moments(self, band: int, model: Solved, image: Array, power: Array | None) -> None:
        assert self.moments
        if model.plane.header.get(CONTINUUM_CARD) is False:
            image = image - self._convolved(self.solved.open("continuum", band, "I"), band)
        frequency = np.array(self.store.bands[band].frequency)
        velocity = float(velocity_at(frequency, self.store.observation.rest_frequency, "radio")) / 1e3
        self.moments.add(velocity, image, 1.0 if power is None else power)

    def restore(self, band: int, power: Array | None) -> None:
        store, beam, linear = self.store, self.beams[band], []
        has_data = band == MFS or bool(store.bands[band].samples)
        if power is not None and store.primary_beam:
            self.writer.write("sensitivity", band, power, None, BUNIT="", BTYPE="Sensitivity")
        if power is not None:
            cutoff = self.options.beam_cutoff
            power = blank_below(power, cutoff, str(self.choice)) if has_data else np.ones_like(power)
        cards: dict[str, Any] = {"BUNIT": BEAM_UNIT, **beam_cards(beam)}
        if beam != self.fitted[band] or store.cube:
            cards[NOISE_AREA] = beams.noise_area(self.fitted[band], beam), "[beams] of correlated noise"
        for stokes in store.stokes:
            model = self.solved.open("model", band, stokes)
            image = self._convolved(model, band) + (residual := self._residual(model, band))
            self._write(band, image, stokes, power, **model.notes | cards)
            if band == band_numbers(len(store.bands))[-1]:
                _log_peak(image, robust_rms(residual), stokes)
            if power is not None and not store.primary_beam:
                # Other programs cannot predict from a model with blank pixels, so those are zero.
                sky, own = np.nan_to_num(model.read() / power), {"BUNIT": MODEL_UNIT, "PBMODEL": self.choice}
                self.writer.write("model-pb", band, sky, stokes, **model.notes | own)
            if stokes == "I" and self.moments and band != MFS and has_data:
                self._add_to_moments(band, model, image, power)
            if stokes in "QU":
                linear.append((image, robust_rms(residual)))
        if len(linear) == 2:
            (q, q_noise), (u, u_noise) = linear
            intensity, angle = linear_polarisation(q, u, math.hypot(q_noise, u_noise) / math.sqrt(2))
            cards = model.notes | cards
            self._write(band, intensity, POLARISED, power, **cards, BTYPE="Polarised intensity")
            self._write(band, angle, ANGLE, None, **cards | {"BUNIT": "deg", "BTYPE": "Polarisation angle"})

    def write_moments(self) -> None:
        if not self.moments:
            return
        cards = self.solved.open("model", 0, "I").notes | beam_cards(self.beams[0])
        cards |= {"PBMODEL": self.choice} if corrects(self.choice) else {}
        for kind, image, own in zip(images.MOMENTS, self.moments.maps(), MOMENT_CARDS, strict=True):
            path = images.after(self.options.prefix, f"{kind}.fits")
            self.writer.write_file(path, image, images.band_header(self.store, MFS), **cards | own)


def run(options: RestoreOptions) -> dict[str, Any]:
    started, store = time.perf_counter(), GridStore.open(options.grid)
    check_choice(options.primary_beam)
    check_pointings(options.primary_beam, store.observation, with_beams=bool(store.primary_beam))
    if store.primary_beam and (options.primary_beam or "auto").lower() not in (
        "auto",
        store.primary_beam.lower(),
    ):
        log.warning("--primary-beam is not used: this mosaic was gridded with %s", store.primary_beam)
    # A mosaic's model-pb is the solver's.
    kinds = [kind for kind in images.RESTORED if not (store.primary_beam and kind == "model-pb")]
    with (
        images.replacing(options.prefix, [*kinds, "sensitivity"]) as stage,
        ImageWriter(stage, options.prefix, store) as writer,
    ):
        restorer = _Restorer(options, store, writer)
        for band, power in _powers(options, store):
            restorer.restore(band, power)
        restorer.write_moments()
    used = [beam_cards(beam) for beam in restorer.beams.values()]
    return {"beams": used, "seconds": time.perf_counter() - started}
