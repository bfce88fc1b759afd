"""Measurement Sets as they really come give the image of the clean one, or a clear error."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from casacore import tables
from conftest import (
    ARCSEC,
    GRID,
    SOURCES,
    Imager,
    Sky,
    Window,
    add_row,
    command,
    cosines,
    header,
    observe,
    peak,
    read,
    write_ms,
)
from hypothesis import given
from hypothesis import strategies as st

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io import ms_read


def same(image, expected, tolerance=3e-5):
    np.testing.assert_allclose(image, expected, atol=tolerance, rtol=0)


def edit(ms, subtable=""):
    return tables.table(f"{ms}/{subtable}", readonly=False, ack=False)


def joined(*windows):
    return Window(
        windows[0].frequency,
        {name: np.concatenate([w[name] for w in windows]) for name in windows[0].columns},
    )


def position(prefix, kind="dirty"):
    return WCS(header(prefix, kind), fix=False).celestial.pixel_to_world(*peak(read(prefix, kind)))


def seen_from(centre, source):
    """The direction cosines of `source`, by the textbook formula."""
    source = source.transform_to(centre.frame)
    angle, dec, dec0 = (source.ra - centre.ra).rad, source.dec.rad, centre.dec.rad
    return (
        np.cos(dec) * np.sin(angle),
        np.sin(dec) * np.cos(dec0) - np.cos(dec) * np.sin(dec0) * np.cos(angle),
        1.0,
    )


def test_sources_are_where_they_were_put(clean_dirty):
    assert peak(clean_dirty) == SOURCES[0][:2]
    assert clean_dirty.max() == pytest.approx(1, abs=0.03)


@given(seed=st.integers(0, 999), what=st.sampled_from(["rows", "channels", "correlations"]))
def test_order_does_not_matter(tmp_path_factory, clean_dirty, seed, what):
    rng, window = np.random.default_rng(seed), observe()
    window = {
        "rows": window.rows(rng.permutation(len(window["UVW"]))),
        "channels": window.channels(rng.permutation(4)),
        "correlations": window.hands([1, 0]),
    }[what]
    same(Imager(tmp_path_factory.mktemp("order")).dirty(window), clean_dirty)


@given(cut=st.integers(1, 1055), by_channel=st.booleans())
def test_splitting_a_set_does_not_matter(tmp_path_factory, clean_dirty, cut, by_channel):
    imager, window = Imager(tmp_path_factory.mktemp("split")), observe()
    part, cut = (window.channels, cut % 3 + 1) if by_channel else (window.rows, cut)
    same(imager.dirty([imager.ms(part(slice(cut))), imager.ms(part(slice(cut, None)))]), clean_dirty)


@given(power=st.floats(-12, 12))
def test_the_scale_of_the_weights_does_not_matter(tmp_path_factory, clean_dirty, power):
    imager, window = Imager(tmp_path_factory.mktemp("scale")), observe()
    window["WEIGHT"] *= 10**power
    same(imager.dirty(window), clean_dirty)
    assert imager.gridded["bands"][0]["image_noise"] == pytest.approx(0.05 / np.sqrt(2 * 4224), rel=0.05)


def test_chunks_do_not_matter(imager, clean_ms, clean_dirty, monkeypatch):
    monkeypatch.setattr(ms_read, "CHUNK_VALUES", 1500)
    monkeypatch.setattr("pfb_airi.data.weights.CHUNK_SAMPLES", 900)
    monkeypatch.setattr("pfb_airi.data.blocks.block_samples", lambda _: 1100)
    same(imager.dirty(clean_ms), clean_dirty)


def test_descending_jittered_channels_in_baseline_order(imager, clean_dirty):
    window = observe().channels(slice(None, None, -1))
    window.frequency = window.frequency + [0.3, -0.2, 0.1, 0.4]
    same(imager.dirty(window.rows(np.lexsort((window["ANTENNA2"], window["ANTENNA1"])))), clean_dirty)


def test_other_correlations(imager):
    full = observe(correlations=("XX", "XY", "YX", "YY"))
    full["FLAG"][::2, :, 1], full["WEIGHT"][:, 2] = True, np.inf
    lone = full.hands([0], ("I",))
    lone["DATA"][..., 0] = (full["DATA"][..., 0] + full["DATA"][..., 3]) / 2
    expected = imager.dirty(full.hands([0, 3]))
    for window in (full.hands([0, 3, 1, 2]), full.hands([3, 0], ("LL", "RR")), lone):
        same(imager.dirty(window), expected)
    with pytest.raises(InputError, match="cannot give Stokes I"):
        imager.dirty(full.hands([1, 2]))


def test_windows_of_different_sizes(imager, clean_dirty):
    window = observe()
    ms = imager.ms(window.channels(slice(1)), window.channels(slice(1, 4)))
    same(imager.dirty(ms), clean_dirty)
    same(imager.dirty(ms, {"spws": 0}), imager.dirty(window.channels(slice(1, 4))))


@pytest.mark.parametrize(
    "reading",
    [{"channels": "1~2"}, {"channels": [1, 2]}, {"min_frequency": "1.005GHz", "max_frequency": "1025 MHz"}],
)
def test_choice_of_channels(imager, clean_ms, reading):
    same(imager.dirty(clean_ms, reading), imager.dirty(observe().channels([1, 2])))


def test_choice_of_scans_and_columns(imager):
    window = observe()
    expected = imager.dirty(window.rows(window["SCAN_NUMBER"] == 2))
    window["CORRECTED_DATA"] = 3 * window["DATA"]
    ms = imager.ms(window)
    same(imager.dirty(ms, {"scans": "2"}), 3 * expected, 1e-4)
    same(imager.dirty(ms, {"scans": "2", "column": "DATA"}), expected)


def test_unfilled_columns_are_passed_over(imager, clean_dirty):
    same(imager.dirty(imager.ms(observe(), unfilled=("WEIGHT_SPECTRUM", "CORRECTED_DATA"))), clean_dirty)
    window = observe()
    window["WEIGHT_SPECTRUM"] = np.zeros(window["DATA"].shape, np.float32)
    same(imager.dirty(window), clean_dirty)


def test_sigma_spectrum_is_used_where_it_is_all_there_is(imager):
    sigma, weighted, bare = (
        np.random.default_rng(0).uniform(1, 5, (1056, 4, 2)).astype(np.float32),
        observe(),
        observe(),
    )
    weighted["WEIGHT_SPECTRUM"], bare["SIGMA_SPECTRUM"] = sigma**-2, sigma
    weighted["FLAG"][:50], bare["SIGMA_SPECTRUM"][:50] = True, -1
    same(imager.dirty(bare), (expected := imager.dirty(weighted)))
    assert np.abs(imager.dirty(imager.ms(bare), {"weight_column": "WEIGHT"}) - expected).max() > 1e-3


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("FLAG_ROW", True, "flagged"),
        ("UVW", 0, "with zero or invalid UVW"),
        ("UVW", np.nan, "with zero or invalid UVW"),
        ("UVW", 1e12, "with zero or invalid UVW"),
        ("DATA", np.nan, "not finite"),
        ("DATA", np.inf, "not finite"),
        ("DATA", 0, "exactly zero"),
        ("WEIGHT", np.nan, "with invalid weights"),
        ("WEIGHT", np.inf, "with invalid weights"),
        ("WEIGHT", -1, "with invalid weights"),
    ],
)
def test_bad_samples_are_dropped_and_counted(imager, column, value, reason):
    window = observe()
    expected = imager.grid(window.rows(slice(1, None, 2)))
    window[column][::2] = value
    prefix = imager.grid(window)
    assert imager.read["dropped"] == {reason: 528 * 4}
    for kind in ("dirty", "psf"):
        same(read(prefix, kind), read(expected, kind))


def test_autocorrelations_and_flagged_nans(imager, clean_dirty):
    autos, flagged = observe().rows(slice(40)), observe().rows(slice(30))
    autos["ANTENNA2"], autos["DATA"] = autos["ANTENNA1"], autos["DATA"] + 1e6
    flagged["DATA"][:], flagged["FLAG"][..., 1] = np.nan, True
    same(imager.dirty(joined(autos, observe(), flagged)), clean_dirty)
    assert imager.read["dropped"] == {"autocorrelations": 160, "flagged": 120}


@pytest.mark.parametrize("as_windows", [False, True])
def test_each_set_is_weighted_by_its_measured_noise(imager, as_windows):
    quiet, loud = observe(cosines([(40, 22, 1.0)])), observe(cosines([(40, 22, 2.0)]), noise=0.25, seed=1)
    dirty = imager.dirty(imager.ms(quiet, loud) if as_windows else [imager.ms(quiet), imager.ms(loud)])
    assert dirty.max() == pytest.approx((25 + 2) / 26, abs=0.005)


@pytest.mark.parametrize(
    ("correlations", "channels", "times"),
    [(("XX", "XY", "YX", "YY"), 1, 16), (("RR", "LL"), 1, 16), (("I",), 1, 300), (("I",), 32, 1)],
)
def test_noise_is_measured_from_whatever_there_is(imager, correlations, channels, times):
    window = observe(
        cosines([(34, 31, 1.0)]), correlations=correlations, channels=channels, times=times, step=1e5
    )
    if len(correlations) == 4:
        window["DATA"][..., 0] *= 1.5  # strong linear polarisation
    imager.grid(window)
    samples = window["DATA"][..., 0].size * min(2, len(correlations))
    assert imager.gridded["bands"][0]["image_noise"] == pytest.approx(0.05 / np.sqrt(samples), rel=0.1)


def test_awkward_paths_and_read_only_sets(imager, clean_ms, clean_dirty):
    copy = shutil.copytree(clean_ms, imager.folder / "my data [1] é.ms")
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o555)
    same(imager.dirty(f"{copy}/"), clean_dirty)


def test_dysco_compression(imager, clean_ms, clean_dirty):
    copy = shutil.copytree(clean_ms, imager.folder / "dysco.ms")
    specification = {
        "dataBitCount": 16,
        "weightBitCount": 12,
        "distribution": "TruncatedGaussian",
        "normalization": "AF",
        "distributionTruncation": 2.5,
        "studentTNu": 0.0,
    }
    with tables.table(str(copy), readonly=False, ack=False) as table:
        column = tables.makearrcoldesc("PACKED", 0j, 2, [4, 2], "DyscoStMan", options=5, valuetype="complex")
        table.addcols(
            tables.maketabdesc(column), {"TYPE": "DyscoStMan", "NAME": "dysco", "SPEC": specification}
        )
        table.putcol("PACKED", table.getcol("DATA"))
    same(imager.dirty(copy, {"column": "PACKED"}), clean_dirty, 1e-3)


def test_fields(imager, clean_dirty):
    sky, other = Sky([(1.0, 0.2), (5.3, -0.9)]), observe(sources=[])
    (wanted := observe())["FIELD_ID"][:] = 1
    same(imager.dirty(imager.ms(wanted, sky=sky)), clean_dirty)
    both = imager.ms(joined(other, wanted), sky=sky)
    for choice in (1, "target1"):
        same(imager.dirty(both, {"field": choice}), clean_dirty)
    with pytest.raises(InputError, match=r"0 \(target0\), 1 \(target1\)"):
        imager.dirty(both)


def test_negative_right_ascension(imager, clean_dirty):
    window = observe()
    sets = [
        imager.ms(window.rows(slice(500))),
        imager.ms(window.rows(slice(500, None)), sky=Sky([(5.3 - 2 * np.pi, -0.9)])),
    ]
    same(imager.dirty(sets), clean_dirty)


@pytest.mark.parametrize(("label", "frame"), [("J2000", "fk5"), ("ICRS", "icrs"), ("B1950", "fk4")])
def test_other_centres_and_frames_put_a_source_at_its_position(imager, label, frame):
    source = SkyCoord(5.3 - 80 * ARCSEC / np.cos(0.9), -0.9 + 160 * ARCSEC, unit="rad", frame="fk5")
    first = SkyCoord(5.3, -0.9, unit="rad", frame="fk5")
    second = SkyCoord(5.3005, -0.8992, unit="rad", frame="fk5").transform_to(frame)
    sets = [
        imager.ms(observe([seen_from(centre, source)]), sky=Sky([(centre.ra.rad, centre.dec.rad)], name))
        for centre, name in ((first, "J2000"), (second, label))
    ]
    assert position(imager.grid(sets[1], size=128)).separation(source).arcsec < 6
    # Both sets saw the source at its full flux, so their dishes must have pointed the same way.
    with edit(sets[1], "FIELD") as table:
        table.putcell("REFERENCE_DIR", 0, np.array([[first.ra.rad, first.dec.rad]]))
    assert position(prefix := imager.grid(sets)).separation(source).arcsec < 0.5
    assert read(prefix, "dirty").max() == pytest.approx(1, abs=0.01)
    prefix = imager.grid(sets[1], {"centre": source.to_string("hmsdms", precision=5)})
    assert read(prefix, "dirty")[32, 32] == pytest.approx(1, abs=0.005)


def test_frame_given_row_by_row(imager):
    ms = imager.ms(observe())
    with tables.table(f"{ms}/FIELD", readonly=False, ack=False) as table:
        table.addcols(tables.makescacoldesc("PhaseDir_Ref", 0))
        table.putcell("PhaseDir_Ref", 0, 4)
        measure = {
            "type": "direction",
            "VarRefCol": "PhaseDir_Ref",
            "TabRefTypes": ["J2000", "B1950"],
            "TabRefCodes": np.array([0, 4], np.uint32),
        }
        table.putcolkeyword("PHASE_DIR", "MEASINFO", measure)
    assert header(imager.grid(ms), "dirty")["RADESYS"] == "FK4"


def test_askap_beam_offset_and_convention(imager, caplog, clean_dirty):
    (window := observe())["FEED1"] = np.full(1056, 3)
    ms = imager.ms(window, sky=Sky(telescope="ASKAP"))
    for beam, offset in ((2, (0.01, 0.01)), (3, (0.04, -0.03))):
        add_row(ms, "FEED", FEED_ID=beam, INTERVAL=1e30, BEAM_OFFSET=np.array([offset, offset]))
    with caplog.at_level(logging.INFO):
        prefix = imager.grid(ms, {"stokes_convention": "sum"})
    # From CASA 6.7, whose ms.getfielddirmeas applies casacore's true-angle shift to a field's offset.
    beam = SkyCoord(-1.0500294869424598, -0.9289282138984567, unit="rad", frame="fk5")
    found = header(prefix, "dirty")
    assert SkyCoord(found["CRVAL1"], found["CRVAL2"], unit="deg", frame="fk5").separation(beam).arcsec < 1e-3
    same(read(prefix, "dirty"), 2 * clean_dirty, 1e-4)
    assert "I = XX + YY" in caplog.text


def test_coarse_pixels_drop_long_baselines(imager, caplog):
    window = observe(channels=1)
    fits = (np.abs(window["UVW"][:, :2]) * 1e9 / 299792458 * 30 * ARCSEC < 0.5).all(axis=1)
    same(imager.dirty(window, scale="30arcsec"), imager.dirty(window.rows(fits), scale="30arcsec"))
    assert f"dropped {np.count_nonzero(~fits)} visibilities" in caplog.text


def test_band_frequencies_are_those_of_the_unflagged_channels(imager):
    window = observe(channels=10)
    window["FLAG"][:, 9] = True
    prefix = imager.grid(window, {"bands": 3})
    assert [header(prefix, f"{band:04d}-dirty")["CRVAL3"] for band in range(3)] == pytest.approx(
        [1.01e9, 1.04e9, 1.07e9]
    )
    assert header(prefix, "0002-dirty")["CDELT3"] == pytest.approx(3e7)


def test_stores_open_in_xarray(imager):
    prefix = imager.grid(window := observe(), {"bands": 2})
    with xarray.open_datatree(f"{prefix}.vis") as vis, xarray.open_datatree(f"{prefix}.grid") as grid:
        assert vis.attrs["format_version"] == grid.attrs["format_version"] == 2
        np.testing.assert_allclose(
            vis["band0001/part0001"]["real"], window["DATA"][:, 2:].mean(axis=2).real, atol=1e-6
        )
        assert float(vis["band0001/part0001"]["weight"].mean()) == pytest.approx(1 / 0.05**2, rel=0.1)
        same(grid["band0001"]["dirty"], read(prefix, "0001-dirty"))


@pytest.mark.parametrize(
    ("fault", "words", "cause"),
    [
        ("flagged", [], "4224 flagged"),
        ("", ["--scans", "9"], "selection is empty"),
        ("", ["--min-frequency", "5GHz"], "selection is empty"),
        ("", ["--column", "MODEL_DATA"], "no column MODEL_DATA"),
        ("", ["--bands", "5"], "5 bands of 4 channels"),
        ("folder", [], "not a Measurement Set"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(tmp_path, fault, words, cause):
    (window := observe())["FLAG"][:] = fault == "flagged"
    ms = tmp_path if fault == "folder" else write_ms(tmp_path / "in.ms", window)
    before = set(tmp_path.iterdir())
    result = command("init", "--ms", ms, "--vis", tmp_path / "out.vis", *words)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("Error: ") and cause in result.stderr.splitlines()[-1]
    assert set(tmp_path.iterdir()) == before


def test_a_failed_image_leaves_nothing(tmp_path, clean_ms):
    with pytest.raises(InputError, match="no visibility is left"):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "out", min_uv="100km", **GRID)
    assert not list(Path(tmp_path).iterdir())
