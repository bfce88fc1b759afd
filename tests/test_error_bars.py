"""The errors that `uncertainty` states, against those of injected skies."""

import numpy as np
import pytest
from astropy.io import fits
from conftest import ARCSEC, CELL, header, read
from corrupting import with_errors
from fields import Source, observed
from test_lines import CUBE, with_lines
from test_mosaics import GRID as MOSAIC
from test_mosaics import POINTS, mosaic

import pfb_airi
from pfb_airi.core import Beam
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.products.beams import convolve_with_psf, restore
from pfb_airi.products.errors import hidden_emission, standard_error

CLOUDS = [Source(x, y, 0.15, width=2.0) for x in (12, 32, 52) for y in (12, 32, 52)]


def with_error_bars(imager, data, imaging=None, samples=4, **solving):
    prefix = imager.image(data, **imaging or {}, **solving)
    pfb_airi.uncertainty(grid=f"{prefix}.grid", prefix=prefix, threads=1, samples=samples, **solving)
    return prefix


def fluxes(prefix, sources, radius=8, **options):
    circles = [f"circle({source.x + 1},{source.y + 1},{radius})" for source in sources]
    (path := prefix.with_suffix(".reg")).write_text("\n".join(["image", *circles]))
    return pfb_airi.flux(prefix=prefix, regions=path, **options)["rows"]


def deviations(rows, sources):
    return np.array(
        [(row["flux"] - item.flux) / row["error"] for row, item in zip(rows, sources, strict=True)]
    )


def test_the_stated_errors_are_those_of_the_model_and_of_its_fluxes(imager):
    prefix = with_error_bars(imager, observed(CLOUDS), samples=8)
    error, (y, x) = Plane.open(imager.folder / f"{prefix.name}-error.fits"), np.indices((64, 64))
    sky = sum(0.15 / (8 * np.pi) * np.exp(-((x - item.x) ** 2 + (y - item.y) ** 2) / 8) for item in CLOUDS)
    truth, found = (restore(image, error.beam, CELL) for image in (sky, read(prefix, "model")))
    lit = truth > 2 * imager.summary["bands"][0]["thermal_rms"]
    assert 0.6 < np.sqrt(np.mean(((found - truth) / error.read())[lit] ** 2)) < 1.5
    assert error.header["BUNIT"] == "JY/BEAM" and error.header["BMAJ"] == header(prefix, "image")["BMAJ"]
    rows = fluxes(prefix, CLOUDS)
    assert {row["error_source"] for row in rows} == {"samples"}
    assert 0.5 < np.sqrt(np.mean(deviations(rows, CLOUDS) ** 2)) < 2
    pfb_airi.report(prefix=prefix)
    assert "Significant features" in (imager.folder / f"{prefix.name}-report.html").read_text()
    assert not list(imager.folder.glob(".*"))

    fits.setval(f"{prefix}-samples.fits", "SAMPLEV", value=2)
    with pytest.raises(InputError, match="needs a newer pfb-airi"):
        fluxes(prefix, CLOUDS)
    fits.setval(f"{prefix}-samples.fits", "SAMPLEV", value=1)
    fits.setval(f"{prefix}-samples.fits", "RUNID", value="of another run")
    assert fluxes(prefix, CLOUDS)[0]["error_source"] == "noise"
    pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, threads=1, max_iterations=8, overwrite=True)
    assert not [*imager.folder.glob("*-samples.fits"), *imager.folder.glob("*-error.fits")]


@pytest.mark.slow
def test_a_mosaics_errors_grow_as_its_sensitivity_falls(imager):
    prefix = with_error_bars(imager, mosaic(imager), MOSAIC)
    places = [Source(48, 20, 0), Source(48, 48, 0)]
    edge, middle = (row["error"] for row in fluxes(prefix, places, 3))
    sensitivity = read(prefix, "sensitivity")
    assert sensitivity[20, 48] < 0.4 * sensitivity[48, 48] and edge > 1.3 * middle
    assert np.abs(deviations(fluxes(prefix, POINTS), POINTS)).max() < 4


def test_gains_that_were_solved_for_are_no_part_of_the_error(imager):
    prefix = with_error_bars(imager, with_errors(), selfcal="complex")
    assert np.median(read(prefix, "error")) < imager.summary["bands"][0]["thermal_rms"]


@pytest.mark.slow
def test_a_line_is_a_part_of_the_sky_that_is_observed_again(imager):
    emission = np.array([0, 0, 0, 0.3, 0, 0])
    prefix = with_error_bars(
        imager, with_lines(emission=emission, absorption=0 * emission), CUBE, line_free="0~2"
    )
    assert read(prefix, "0003-error").max() < 4 * imager.summary["bands"][3]["thermal_rms"]


def test_spectral_indices_take_the_error_of_the_samples_where_it_is_larger(imager):
    sky = observed([Source(30.3, 33.6, 1.0, 0.8)], start=8e8, step=1e8)
    prefix = with_error_bars(imager, sky, {"bands": 2})

    def error_of_index():
        pfb_airi.spectral_index(prefix=prefix, beam=f"{4 * CELL / ARCSEC}arcsec", overwrite=True)
        return read(prefix, "alpha-error")[34, 30]

    assert abs(error_of_index()) < 0.02 and read(prefix, "alpha")[34, 30] == pytest.approx(0.8, abs=0.03)
    with fits.open(f"{prefix}-0001-samples.fits", "update") as file:
        file[0].data[0, :4] = 0.1 * read(prefix, "0001-model")
    low, high = (band["frequency"] for band in imager.summary["bands"])
    student = 2.869 / 2  # from tables: 95.45% of t with four degrees of freedom is within 2.869
    assert error_of_index() == pytest.approx(student * np.log(1.1) / np.log(high / low), rel=0.1)


def test_too_few_samples_are_refused(imager):
    prefix = imager.grid(observed(CLOUDS))
    with pytest.raises(InputError, match="at least 4"):
        pfb_airi.uncertainty(grid=f"{prefix}.grid", prefix=prefix, samples=1)


@pytest.mark.parametrize("count", [4, 10, 100])
def test_two_standard_errors_hold_as_often_as_for_a_gaussian(count):
    error, *samples = np.random.default_rng(count).standard_normal((count + 1, 40000))
    assert np.mean(np.abs(error) < 2 * standard_error(samples)) == pytest.approx(0.9545, abs=0.004)


def test_hidden_emission_counts_only_on_scales_that_are_not_measured():
    beam, rng, (y, x) = Beam(4, 4), np.random.default_rng(0), np.ogrid[-64:64, -64:64]
    skies = [hidden_emission(rng, (128, 128), 1.0, beam, 1.0) for _ in range(20)]
    assert np.sqrt(np.mean(restore(skies[0], beam, 1.0) ** 2)) == pytest.approx(0.15, rel=1e-3)
    whole, shortest = np.exp(-4 * np.log(2) * (x**2 + y**2) / 16), np.exp(-(x**2 + y**2) / 800)
    holed = whole - shortest * whole.sum() / shortest.sum()  # a PSF without its shortest baselines

    def lost(psf, radius):
        errors = [convolve_with_psf(sky, psf) / beam.area(1.0) - sky for sky in skies]
        return standard_error([error[np.hypot(x, y) < radius].sum() for error in errors])

    assert lost(holed, 25) > 10 * lost(whole, 25) and lost(holed, 25) > 10 * lost(holed, 5)
