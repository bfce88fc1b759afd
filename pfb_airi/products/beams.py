"""Gaussian beams: fitting one to a PSF, and convolving with one."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft

from pfb_airi.core import FWHM, Array, Beam
from pfb_airi.sky import Components

MAIN_LOBE = 0.35  # the PSF is fitted down to this fraction of its peak
WINGS = 6  # standard deviations, at which a Gaussian has fallen to 1.5e-8 of its peak


def covariance(beam: Beam, cell: float) -> Array:
    """In pixels squared, along x and y. East is towards smaller x."""
    major = np.array([-math.sin(beam.angle), math.cos(beam.angle)])
    minor = np.array([major[1], -major[0]])
    return (beam.major**2 * np.outer(major, major) + beam.minor**2 * np.outer(minor, minor)) / (
        FWHM * cell
    ) ** 2


def _position_angle(axis: Array) -> float:
    """Of a line along this vector in x and y: east of north, and within a right angle of it."""
    return (math.atan2(-axis[0], axis[1]) + math.pi / 2) % math.pi - math.pi / 2


def _main_lobe(psf: Array) -> tuple[Array, Array, Array]:
    """Offsets and values of the pixels that slope down from the middle one, as far as `MAIN_LOBE`.

    The lobe is grown downhill, because a plain threshold would take in sidelobes that touch it.
    """
    row, column = (side // 2 for side in psf.shape)
    reach = 8
    while True:
        reach = min(2 * reach, row - 1, column - 1)
        patch = psf[row - reach : row + reach + 1, column - reach : column + reach + 1] / psf[row, column]
        lobe = np.zeros(patch.shape, bool)
        lobe[reach - 1 : reach + 2, reach - 1 : reach + 2] = True
        for _ in range(reach - 1):
            for shift, axis in ((1, 0), (-1, 0), (1, 1), (-1, 1)):
                above = np.roll(np.where(lobe, patch, 0), shift, axis)
                lobe |= (patch > MAIN_LOBE) & (patch <= above * 1.02)
        if not (lobe[[0, -1]].any() or lobe[:, [0, -1]].any()) or reach >= min(row - 1, column - 1, 128):
            y, x = np.nonzero(lobe)
            return x - reach, y - reach, patch[lobe].astype(float)


def fit_beam(psf: Array, cell: float) -> Beam:
    """The Gaussian of peak 1 that fits the PSF's main lobe in least squares."""
    x, y, values = _main_lobe(psf)
    terms = np.stack([x * x, 2 * x * y, y * y], axis=1) / -2
    model = values.clip(0.01, 1)
    target = np.log(model)
    for _ in range(8):  # Gauss-Newton, from the fit to the logarithm
        xx, xy, yy = solution = np.linalg.lstsq(terms * model[:, None], target * model)[0]
        model = np.exp((terms @ solution).clip(-5, 1))
        target = np.log(model) + (values.clip(0.01) / model - 1).clip(-1, 1)
    curvatures, axes = np.linalg.eigh([[xx, xy], [xy, yy]])
    # With one baseline or a linear array the lobe is a ridge, as long as the image.
    major, minor = FWHM * cell / np.sqrt(curvatures.clip((2 * FWHM / min(psf.shape)) ** 2))
    return Beam(float(major), float(minor), _position_angle(axes[:, 0]))


def _filter(
    image: Array, spectrum_of: Callable[[tuple[int, int]], Array], spread: Array, threads: int
) -> Array:
    height, width = image.shape
    margins = WINGS * np.sqrt(np.diag(spread).clip(0)[::-1]) + 2
    rows, columns = (
        fft.next_fast_len(side + int(min(margin, 2 * side)), True)
        for side, margin in zip(image.shape, margins, strict=True)
    )
    spectrum = fft.rfft2(image, (rows, columns), workers=threads)
    spectrum *= spectrum_of((rows, columns))
    return fft.irfft2(spectrum, (rows, columns), workers=threads)[:height, :width].astype(np.float32)


def _gaussian(form: Array, x: Array, y: Array) -> Array:
    x, y, form = (values.astype(np.float32) for values in (x, y[:, None], form / -2))
    return np.exp(np.maximum(form[0, 0] * x**2 + 2 * form[0, 1] * x * y + form[1, 1] * y**2, -60))


def restore(model: Array, beam: Beam, cell: float, threads: int = 1) -> Array:
    """A model in Jy/pixel as Jy/beam: convolved with the beam, whose peak is 1."""
    spread = covariance(beam, cell)

    def spectrum(shape: tuple[int, int]) -> Array:
        y, x = (fft.fftfreq(side) * side for side in shape)
        return fft.rfft2(_gaussian(np.linalg.inv(spread), x, y), workers=threads).real

    return _filter(model, spectrum, spread, threads)


def restore_components(components: Components, beam: Beam, cell: float, shape: tuple[int, ...]) -> Array:
    """Components with one flux each, in Jy/beam. They are convolved exactly, wherever their centres are."""
    spread, image = covariance(beam, cell), np.zeros(shape)
    widths = spread + components.covariance[:, [[0, 1], [1, 2]]]
    peaks = components.flux[:, 0] * np.sqrt(np.linalg.det(spread) / np.linalg.det(widths))
    reaches = WINGS * np.sqrt(widths[:, [0, 1], [0, 1]])
    first, last = (
        np.ceil(components.position + side * reaches).clip(0, shape[::-1]).astype(int) for side in (-1, 1)
    )
    for (x0, y0), (x1, y1), (x, y), form, peak in zip(
        first.tolist(), last.tolist(), components.position.tolist(), np.linalg.inv(widths), peaks, strict=True
    ):
        image[y0:y1, x0:x1] += peak * _gaussian(form, np.arange(x0, x1) - x, np.arange(y0, y1) - y)
    return image.astype(np.float32)


def convolve_with_psf(model: Array, psf: Array) -> Array:
    """A model in Jy/pixel as a dirty image, as far as a PSF of the image's own size reaches."""
    (height, width), (row, column) = model.shape, (side // 2 for side in psf.shape)
    padded = [fft.next_fast_len(side + side // 2 + 1, True) for side in model.shape]
    dirty = fft.irfft2(fft.rfft2(model, padded) * fft.rfft2(psf, padded), padded)
    return dirty[row : row + height, column : column + width]


def can_smooth(old: Beam, new: Beam) -> bool:
    """Whether `new` is at least as wide as `old` in every direction."""
    return bool(np.linalg.eigvalsh(covariance(new, new.major) - covariance(old, new.major))[0] > -1e-5)


def enclosing(beams: Sequence[Beam]) -> Beam:
    """A small beam to which all of these can be smoothed."""
    unit = beams[0].major
    shapes = np.array([covariance(beam, unit) for beam in beams])
    common = shapes[np.linalg.det(shapes).argmax()]
    while True:
        # Seen so that the common beam is a circle, it is stretched along the beam that sticks out most.
        inverse = np.linalg.inv(root := np.linalg.cholesky(common))
        variances, axes = np.linalg.eigh(inverse @ shapes @ inverse.T)
        if variances[worst := variances[:, 1].argmax(), 1] < 1 + 1e-9:
            break
        common = root @ (axes[worst] * variances[worst].clip(1)) @ axes[worst].T @ root.T
    variances, axes = np.linalg.eigh(common)
    minor, major = (FWHM * unit * np.sqrt(variances)).tolist()
    return Beam(major, minor, _position_angle(axes[:, 1]))


def _kernel(old: Beam, new: Beam, cell: float) -> Array:
    """The covariance that widens `old` to `new`, with no width in a direction where `new` is narrower."""
    variances, axes = np.linalg.eigh(covariance(new, cell) - covariance(old, cell))
    return axes * variances.clip(0) @ axes.T


def smooth(image: Array, old: Beam, new: Beam, cell: float, threads: int = 1) -> Array:
    """An image in Jy per `old` beam as Jy per `new` beam, with every flux kept.

    Noise cannot be sharpened, so in a direction where `new` is narrower the resolution stays as it is.
    """
    spread = _kernel(old, new, cell)

    def spectrum(shape: tuple[int, int]) -> Array:
        gain = np.float32(new.area(cell) / old.area(cell))
        return gain * _gaussian(math.tau**2 * spread, fft.rfftfreq(shape[1]), fft.fftfreq(shape[0]))

    return _filter(image, spectrum, spread, threads)


def noise_area(old: Beam, new: Beam) -> float:
    """The area, in `new` beams, over which noise is correlated after `smooth`.

    A dirty image's noise is correlated as its PSF is. Smoothing convolves that with the kernel twice.
    """
    correlation = covariance(old, old.major) + 2 * _kernel(old, new, old.major)
    return math.sqrt(np.linalg.det(correlation) / np.linalg.det(covariance(new, old.major)))
