"""Public Measurement Sets, where they are present beside the checkout."""

import shutil

import numpy as np
import pytest
from casacore import tables
from conftest import needs_wsclean, peak, read, wsclean

from pfb_airi.errors import InputError
from pfb_airi.products.beams import convolve_with_psf

# Size, scale, selection, and the peak of WSClean's naturally weighted dirty image with its place.
SETS = {
    "askap-vela-2020": (1024, "5asec", {}, 1.5205, (512, 512)),
    "vla-sgra-b1950": (256, "3asec", {}, 10.750, (118, 129)),
    "alma-hd142527-b9": (256, "0.04asec", {}, 0.33281, (129, 147)),
    "alma-antennae-mosaic": (256, "0.2asec", {"field": 11}, 0.93133, (124, 136)),
    "vlba-m87-mojave": (256, "0.15masec", {}, 1.5261, (128, 128)),
    "wsrt-3c343": (256, "15asec", {}, 2.9087, (128, 128)),
    "eht-m87-release": (128, "0.002masec", {}, 0.32170, (52, 40)),
    "lofar-hba": (256, "5asec", {"column": "DATA"}, 1.3290e-4, (3, 186)),
    "vla-ragged-spw": (128, "5asec", {}, 0.077902, (109, 2)),
    "askap-emu-3rows": (128, "5asec", {}, 0.20036, None),
}


@needs_wsclean
@pytest.mark.parametrize("name", SETS)
def test_dirty_image_is_wscleans_given_the_same_weights(imager, real_ms, name):
    size, scale, selection, top, place = SETS[name]
    ms, theirs = shutil.copytree(real_ms(name), imager.folder / "copy.ms"), imager.name()
    with tables.table(str(ms), readonly=False, ack=False) as table:
        # WSClean gives Stokes I the smaller of the hands' weights; we add their variances.
        column = "WEIGHT_SPECTRUM" if "WEIGHT_SPECTRUM" in table.colnames() else "WEIGHT"
        weights = table.getcol(column)
        table.putcol(
            column, np.broadcast_to(np.minimum(weights[..., :1], weights[..., -1:]), weights.shape).copy()
        )
    ours = imager.dirty(
        ms, selection | {"measure_noise": False, "weight_column": column}, size=size, scale=scale
    )
    assert ours.max() == pytest.approx(top, rel=2e-4) and place in (None, peak(ours))
    if not name.startswith("eht"):  # too small a field for WSClean's gridder
        extra = ["-reorder", "-field", selection.get("field", "all"), "-data-column", "DATA"]
        wsclean("-size", size, size, "-scale", scale, "-weight", "natural", *extra, "-name", theirs, ms)
        np.testing.assert_allclose(ours, read(theirs, "dirty"), atol=1e-4 * top)


def imaged(imager, real_ms, name, **options):
    size, scale, selection, *_ = SETS[name]
    prefix = imager.image(real_ms(name), size=min(size, 256), scale=scale, **selection | options)
    assert np.isfinite(image := read(prefix, "image")).all()
    return image, read(prefix, "residual"), read(prefix, "dirty")


# The most of the dirty image's rms that the residual may keep. ALMA's set has large calibration errors.
RESIDUALS = {
    "askap-vela-2020": 0.25,
    "vla-sgra-b1950": 0.05,
    "alma-hd142527-b9": 0.33,
    "vlba-m87-mojave": 0.03,
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_calibrated_sets_are_deconvolved(imager, real_ms, name):
    """Weighing leaves gain errors in the residual on purpose, so it is off where those are large."""
    weighed = name != "askap-vela-2020"
    image, residual, dirty = imaged(imager, real_ms, name, max_iterations=600, weigh_errors=weighed)
    assert residual.std() < RESIDUALS[name] * dirty.std() and residual.max() < 0.2 * dirty.max()
    assert 0.5 * dirty.max() < image.max() < 3 * dirty.max()


@pytest.mark.parametrize(
    ("name", "algorithm", "count"), [("eht-m87-release", "airi", 600), ("wsrt-3c343", "usara", 300)]
)
def test_sparse_sets_are_fitted(imager, real_ms, name, algorithm, count):
    """Eight antennas, or a snapshot with a linear array, do not settle what the sky is."""
    _, residual, dirty = imaged(
        imager,
        real_ms,
        name,
        algorithm=algorithm,
        max_iterations=count,
        fit_points=False,
        drop_outliers=False,
        weigh_errors=False,
    )
    assert residual.std() < 0.05 * dirty.std()


def test_real_gain_errors_are_left_in_the_residual(imager, real_ms):
    """The self-calibrated model stands for the true sky. A model that fits much better has taken in errors."""
    size, scale, selection, *_ = SETS[name := "alma-antennae-mosaic"]
    options = {"size": size, "scale": scale, "weigh_errors": False} | selection
    prefix, calibrated = (
        imager.image(real_ms(name), selfcal=kind, **options) for kind in ("none", "complex")
    )
    dirty, psf, model = (read(prefix, kind) for kind in ("dirty", "psf", "model"))
    misfits = [np.std(dirty - convolve_with_psf(sky, psf)) for sky in (model, read(calibrated, "model"))]
    assert misfits[0] == pytest.approx(misfits[1], rel=0.1)
    assert read(calibrated, "residual").std() < 0.25 * dirty.std()
    assert 0.5 * dirty.max() < read(prefix, "image").max() < 3 * dirty.max()
    outside = np.hypot(*(np.indices(model.shape) - size // 2)) > 40  # 8 arcsec
    assert model[outside].sum() < 0.03 * model.sum()


def test_real_phase_errors_are_named_and_then_removed(imager, real_ms):
    _, before, _ = imaged(imager, real_ms, "alma-antennae-mosaic")
    assert (imager.summary["verdict"], imager.summary["cause"]) == ("bad", "gains")
    _, after, _ = imaged(imager, real_ms, "alma-antennae-mosaic", selfcal="phase")
    assert after.std() < 0.7 * before.std()


@pytest.mark.parametrize("name", ["lofar-hba", "vla-ragged-spw", "askap-emu-3rows"])
def test_uncalibrated_fragments_still_run(imager, real_ms, name):
    _, residual, dirty = imaged(imager, real_ms, name, max_iterations=600)
    assert residual.std() < 1.01 * dirty.std()


def test_a_ring_with_calibration_errors_stands_on_nothing(imager, real_ms):
    size, scale, *_ = SETS[name := "alma-hd142527-b9"]
    model = read(imager.image(real_ms(name), size=size, scale=scale), "model")
    outside = np.hypot(*(np.indices(model.shape) - size // 2)) > 50  # 2 arcsec; the ring is within 1.5
    assert model[outside].sum() < 0.03 * model.sum()


@pytest.mark.parametrize(
    ("name", "cause"), [("meerkat-allflagged", "flagged"), ("alma-antennae-mosaic", "several fields")]
)
def test_refusals(imager, real_ms, name, cause):
    with pytest.raises(InputError, match=cause):
        imager.image(real_ms(name))
