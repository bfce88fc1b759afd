"""Mosaics of injected skies. Each pointing's data are a direct sum, times a Gaussian beam written out here."""

import numpy as np
import pytest
from casacore import tables
from conftest import CELL, C, Sky, cosines, direct_sum, flux_near, header, observe, read
from fields import BOTH, Source, assert_measured

import pfb_airi
from pfb_airi.cluster import Cluster
from pfb_airi.core import Direction
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.errors import InputError
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components

CENTRE, DISH, SIZE = Direction(5.3, 0.0), 250.0, 96  # at 1 GHz the beam is 35 pixels wide
OFFSETS = (-22, 0, 22)  # pixels east
POINTS = [Source(70.4, 50.3, 1.0), Source(37.2, 39.6, 0.5), Source(15.5, 58.2, 0.7)]
GRID = {"field": "all", "size": SIZE, "primary_beam": "gaussian"}


def mosaic(imager, sources=POINTS, correlations=("XX", "YY"), response=(1, 1), **observation):
    window = observe([], correlations=correlations, **{"antennas": 14, "times": 18} | observation)
    window["FIELD_ID"][:] = np.unique(window["TIME"], return_inverse=True)[1] % len(OFFSETS)
    pointings = [Direction(CENTRE.ra + offset * CELL, 0.0) for offset in OFFSETS]
    for field, pointing in enumerate(pointings):
        rows = window["FIELD_ID"] == field
        for source in sources:
            ((east, north, _),) = cosines([(source.x, source.y, 1)], SIZE)
            own = pointing.axes() @ CENTRE.axes().T @ [east, north, np.sqrt(1 - east**2 - north**2)]
            power = 0.5 ** ((2 * np.hypot(*own[:2]) * DISH * window.frequency / (1.13 * C)) ** 2)
            values = direct_sum(window["UVW"][rows], window.frequency, [(*own[:2], 1)])
            window["DATA"][rows] += (values * power * source.at(window.frequency))[..., None] * response
    ms = imager.ms(window, sky=Sky([(item.ra, item.dec) for item in pointings]))
    with tables.table(f"{ms}/ANTENNA", readonly=False, ack=False) as table:
        table.putcol("DISH_DIAMETER", np.full(table.nrows(), DISH))
    return ms


@BOTH
def test_the_sky_is_recovered_without_the_beams_and_degrid_leaves_noise(imager, algorithm):
    prefix = imager.image(ms := mosaic(imager), algorithm=algorithm, **GRID)
    assert_measured(prefix, POINTS)
    sensitivity, corrected = read(prefix, "sensitivity"), read(prefix, "image-pb")
    seen, thermal = np.isfinite(corrected), imager.summary["bands"][0]["thermal_rms"]
    assert np.array_equal(seen, sensitivity >= 0.1) and sensitivity.max() == pytest.approx(1)
    np.testing.assert_allclose((corrected * sensitivity)[seen], read(prefix, "image")[seen], atol=1e-5)
    for low, high in ((0.1, 0.4), (0.7, 1)):  # the noise is flat
        ring = (sensitivity > low) & (sensitivity < high)
        assert read(prefix, "residual")[ring].std() == pytest.approx(thermal, rel=0.15)
    pfb_airi.degrid(ms=ms, prefix=prefix, field="all", residual_column="LEFT")
    with tables.table(str(ms), ack=False) as table:
        assert table.getcol("LEFT").real.std() == pytest.approx(0.05, rel=0.02)


def test_the_beams_change_across_a_wide_band_and_leave_the_true_spectra(imager):
    sources = [Source(70.4, 50.3, 1.0, 0.8), Source(37.2, 62.6, 1.0, -0.3)]
    prefix = imager.image(
        mosaic(imager, sources, start=8e8, step=6e7, channels=8, extent=800), bands=2, **GRID
    )
    for band in imager.summary["bands"]:
        assert band["residual_rms"] < 1.15 * band["thermal_rms"]
        for source in sources:
            found = flux_near(
                read(prefix, f"{band['band']:04d}-model-pb"), round(source.x), round(source.y), 8
            )
            assert found == pytest.approx(source.at(band["frequency"]), rel=0.02)


@pytest.mark.slow
def test_a_polarised_mosaic_keeps_its_fractions_on_workers(imager):
    ms = mosaic(imager, correlations=("RR", "LL"), response=(0.8, 1.2))
    model = read(imager.image(ms, stokes="IV", workers=2, **GRID), "V-model-pb")
    for source in POINTS:
        assert flux_near(model, round(source.x), round(source.y), 8) == pytest.approx(
            -0.2 * source.flux, rel=0.05
        )


def test_the_operator_is_its_own_adjoint_and_a_point_has_one_response_everywhere(imager):
    prefix = imager.grid(mosaic(imager, step=4e7), {"field": "all"}, size=SIZE, primary_beam="gaussian")
    operator = Measurement.of(store := GridStore.open(prefix.with_suffix(".grid")), [0], Cluster(1, 1))
    basis = SpectralBasis.orthonormal(1e9 + 4e7 * np.arange(4), np.ones(4), 2)
    one, other = np.random.default_rng(0).standard_normal((2, 2, SIZE, SIZE)).astype(np.float32)

    def normal(planes):
        return operator.normal(
            Prediction(planes, Components.none(2), basis, Gridder(store.geometry), None, operator.mosaic)
        )

    assert np.vdot(one, normal(other)) == pytest.approx(np.vdot(normal(one), other), rel=1e-3)
    for x, y in ((48, 48), (59, 40), (12, 60)):
        point = np.zeros((SIZE, SIZE), np.float32)
        point[y, x] = 1
        assert operator.image_of(point)[y, x] == pytest.approx(1, abs=0.02)


def test_the_default_grid_holds_every_pointing_and_an_unknown_telescope_gets_a_gaussian(imager):
    prefix = imager.grid(ms := mosaic(imager, times=6), {"field": "all"}, size=None, scale="4arcsec")
    sensitivity = read(prefix, "sensitivity")
    assert sensitivity.shape[1] > sensitivity.shape[0]
    assert max(sensitivity[[0, -1]].max(), sensitivity[:, [0, -1]].max()) < 0.12
    assert (
        header(prefix, "dirty")["NPOINTNG"] == 3
        and GridStore.open(prefix.with_suffix(".grid")).primary_beam == "auto"
    )
    with pytest.raises(InputError, match="--field all"):
        imager.grid(ms)
