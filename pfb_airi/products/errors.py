"""The error of a model, from samples of it: as a map, and in the file that `flux` and others read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io.fits import Header
from scipy import fft, special

from pfb_airi.core import Array, Beam
from pfb_airi.errors import InputError
from pfb_airi.io.fits import MODEL_UNIT, Plane, read_cube, write_plane
from pfb_airi.io.names import image_path
from pfb_airi.products import beams

log = logging.getLogger(__name__)
SAMPLES_VERSION, VERSION_CARD = 1, "SAMPLEV"
# The samples start from the model, so they cannot show what it lacks altogether. Two amounts stand for that,
# in units of the image's noise: faint sources, and emission on every scale up to the image's.
HIDDEN, HIDDEN_DIFFUSE = 0.4, 0.15


def hidden_emission(
    rng: np.random.Generator, shape: tuple[int, int], noise: float, beam: Beam, cell: float
) -> Array:
    """A random sky in Jy/pixel that is too faint for any model, with equal power in each octave of scale.

    A residual shows the scales of it that the array measures, so only the others add to a flux's error.
    """
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])).clip(0.5 / max(shape))
    white = fft.rfft2(rng.standard_normal(shape, np.float32))
    sky = fft.irfft2(white / frequency.astype(np.float32), shape)
    return sky * np.float32(HIDDEN_DIFFUSE * noise / np.sqrt(np.mean(beams.restore(sky, beam, cell) ** 2)))


def standard_error(samples: Sequence[Array] | Array) -> Array:
    """The rms of samples of an error, widened because they are few.

    An error over the rms of n samples follows Student's t distribution, whose tails are long. The factor
    makes two standard errors hold as often as they do for a Gaussian.
    """
    widening = special.stdtrit(len(samples), special.ndtr(2)) / 2
    return np.sqrt(np.mean(np.square(samples), axis=0)) * float(widening)


def error_map(errors: Array, noise: float, beam: Beam, cell: float) -> Array:
    """One standard error in Jy/beam, from samples [sample, y, x] of the error in Jy/pixel."""
    sampled = standard_error([beams.restore(error, beam, cell) for error in errors])
    return np.hypot(sampled, np.float32(HIDDEN * noise))


def write_samples(path: Path, errors: Array, residuals: Array, header: Header) -> None:
    """Both are [sample, y, x], in Jy/pixel."""
    (header := header.copy()).update(CTYPE3="SAMPLE", CRVAL3=0.0, CDELT3=1.0, CUNIT3="")
    header[VERSION_CARD] = SAMPLES_VERSION, "version of this file's format"
    write_plane(path, np.concatenate([errors, residuals]), header, BUNIT=MODEL_UNIT)


@dataclass(frozen=True)
class SamplesFile:
    path: Path

    @staticmethod
    def find(prefix: Path, band: int, image: Plane) -> SamplesFile | None:
        """Those of one of a prefix's images, if `uncertainty` has made them."""
        path = image_path(prefix, "samples", band, image.header.get("NBANDS", 0))
        if image.stokes != "I" or "RUNID" not in image.header or not path.exists():
            return None
        header = Plane.open(path).header
        if header.get(VERSION_CARD, 0) > SAMPLES_VERSION:
            raise InputError(
                f"{path} has format version {header[VERSION_CARD]}, which needs a newer pfb-airi"
            )
        if header.get("RUNID") != image.header["RUNID"]:
            log.warning("%s is not used, since `uncertainty` had other options than the run", path.name)
            return None
        return SamplesFile(path)

    def errors(self, with_residual: bool) -> Array:
        """[sample, y, x]: those of the model alone, or of the model and its residual together."""
        model, residual = np.split(read_cube(self.path), 2)
        return model + residual if with_residual else model
