"""The stores give back what the Measurement Set held, and those of release 0.3.0 still work."""

import gzip
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from conftest import ROOT, Imager, Sky, cosines, direct_sum, flux_near, observe, read
from hypothesis import given
from hypothesis import strategies as st
from test_reading import edit, same

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io import ms_read, stores
from pfb_airi.io.stores import GridStore, VisStore

FOUR = ("XX", "XY", "YX", "YY")


def paths(prefix):
    return Path(f"{prefix}.vis"), Path(f"{prefix}.grid")


def whole(path, band=0):
    (rows,) = stores.band_rows(path, band, 10**9)
    return rows


def gathered(path, band, reader):
    """What `reader` gives for a band, read in several runs."""
    return np.concatenate([reader(path, rows) for rows in stores.band_rows(path, band, 500)])


@given(
    seed=st.integers(0, 999),
    weights=st.sampled_from(["WEIGHT", "WEIGHT_SPECTRUM", "SIGMA_SPECTRUM"]),
    bands=st.sampled_from([1, 2, 4]),
    keep=st.sampled_from(["all", "parallel"]),
    convention=st.sampled_from(["mean", "sum"]),
)
def test_correlations_and_hands_come_back(tmp_path_factory, seed, weights, bands, keep, convention):
    rng, window = np.random.default_rng(seed), observe(correlations=FOUR, times=4).hands([3, 1, 0, 2])
    shape = window["DATA"].shape
    weight = rng.uniform(1, 50, (shape[0], 1 if weights == "WEIGHT" else 4, 4)).astype(np.float32)
    window[weights] = {"WEIGHT": weight[:, 0], "WEIGHT_SPECTRUM": weight}.get(weights, weight**-0.5)
    window["FLAG"], window["FLAG_ROW"] = rng.random(shape) < 0.2, rng.random(shape[0]) < 0.1
    window["DATA"][rng.random(shape) < 0.05] = np.nan
    used = ~window["FLAG"] & ~window["FLAG_ROW"][:, None, None] & np.isfinite(window["DATA"])
    factor = 2 if convention == "sum" else 1
    data, weight = factor * np.nan_to_num(window["DATA"]), used * weight / 2 / factor**2
    reading = {
        "bands": bands,
        "keep_correlations": keep,
        "stokes_convention": convention,
        "measure_noise": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ms_read, "CHUNK_VALUES", 1500)
        patch.setattr("pfb_airi.data.weights.CHUNK_SAMPLES", 200)
        vis, grid = paths(Imager(tmp_path_factory.mktemp("stores")).grid(window, reading, weight="uniform"))
    both = used[..., [0, 2]].all(axis=2, keepdims=True)
    for band, channels in enumerate(np.split(np.arange(4), bands)):
        for path, index, mask in (
            (vis, [0, 1, 2, 3] if keep == "all" else [2, 0], used),
            (grid, [2, 0], both),
        ):
            found = stores.read_correlations(path, whole(path, band))
            assert found.names == tuple(window.correlations[i] for i in index)
            same(found.data, (data * mask)[:, channels][..., index], 1e-6)
            np.testing.assert_allclose(found.weight, (weight * mask)[:, channels][..., index], rtol=1e-5)
        with np.errstate(divide="ignore"):
            natural = 4 / (1 / weight[..., 0] + 1 / weight[..., 2])
        for path in (vis, grid):
            found = gathered(path, band, stores.read_natural_weights)
            np.testing.assert_allclose(found, natural[:, channels], rtol=1e-5)
            same(
                gathered(path, band, stores.read_data), (data * both)[..., [0, 2]].mean(2)[:, channels], 1e-6
            )


def test_all_weights_have_the_measured_scale(imager):
    for path in paths(imager.grid(observe(correlations=FOUR), weight="briggs", taper="30arcsec")):
        assert stores.read_natural_weights(path, whole(path)) == pytest.approx(1 / 0.05**2, rel=0.1)
        assert stores.read_correlations(path, whole(path)).weight == pytest.approx(0.5 / 0.05**2, rel=0.1)


def test_correlations_are_rotated_with_stokes_i(imager):
    window = observe(cosines([(32, 52, 1.0)]), noise=0, correlations=FOUR)
    window["DATA"] = window["DATA"][..., :1] * np.array([1.2, 0.3j, -0.3j, 0.8], np.complex64)
    centre = f"5.3rad,{-0.9 + np.arcsin(cosines([(32, 52, 1.0)])[0][1])}rad"
    vis, grid = paths(imager.grid(window, {"centre": centre}))
    same(stores.read_correlations(vis, whole(vis)).data - [1.2, 0.3j, -0.3j, 0.8], 0)
    same(stores.read_correlations(grid, whole(grid)).data - [1.2, 0.8], 0)


@pytest.mark.parametrize(("correlations", "keep", "name"), [(FOUR, "none", "I"), (("RR",), "all", "RR")])
def test_stokes_i_alone(imager, correlations, keep, name):
    window = observe(correlations=correlations)
    for path in paths(imager.grid(window, {"keep_correlations": keep})):
        found = stores.read_correlations(path, whole(path))
        assert found.names == (name,)
        same(found.data[..., 0], window["DATA"][..., [0, -1]].mean(axis=2), 1e-6)


def test_sets_times_and_antennas(imager):
    first, second = observe(), observe(antennas=5, times=3)
    second["TIME"] += 86400
    sets = [imager.ms(first), imager.ms(second, sky=Sky([(5.3, -0.899)]))]
    with edit(sets[1], "ANTENNA") as table:
        table.putcol("NAME", ["Ef", "On", "007", "Tr", "Mc é"])
    vis, grid = paths(imager.grid(sets, {"bands": 2}))
    assert GridStore.open(grid).has_data
    for store in (VisStore.open(vis), GridStore.open(grid)):
        assert store.has_baselines and [source.name for source in store.sets] == [ms.name for ms in sets]
        assert [source.observation.pointing.dec for source in store.sets] == [-0.9, -0.899]
        assert store.sets[1].antennas == ("Ef", "On", "007", "Tr", "Mc é")
        runs = stores.band_rows(store.path, 1, 1000)
        for index, window in enumerate((first, second)):
            found = [stores.read_baselines(store.path, rows) for rows in runs if rows.set_index == index]
            for values, name in zip(zip(*found, strict=True), ("TIME", "ANTENNA1", "ANTENNA2"), strict=True):
                assert np.array_equal(np.concatenate(values), window[name])


def test_the_grid_store_alone_gives_the_residual_visibilities(imager):
    vis, grid = paths(imager.grid(observe(sources := cosines([(40, 22, 1.0)]))))
    vis.unlink()
    samples = stores.read_weights(grid, rows := whole(grid))
    residual = stores.read_data(grid, rows) - direct_sum(samples.uvw, samples.frequency, sources)
    assert (stores.read_natural_weights(grid, rows) * abs(residual) ** 2).mean() == pytest.approx(1, rel=0.1)


def test_bands_share_their_rows_even_in_a_moved_store(imager):
    window = observe()
    for path in paths(imager.grid(window, {"bands": 4})):
        moved = path.rename(imager.name())
        with h5py.File(moved) as file:
            assert file["band0003/part0003/uvw"].is_virtual and "rows0001" not in file
        with xarray.open_datatree(moved) as tree:
            part = tree["band0003/part0003"]
            assert part["uvw"].dims == ("row", "axis") and part["real"].dims == ("row", "frequency")
            assert np.array_equal(part["uvw"], window["UVW"])
            assert part["frequency"].values.tolist() == [window.frequency[3]]
            assert np.array_equal(tree[part.attrs["rows"]]["antenna2"], window["ANTENNA2"])
            same(part["imag"][:, 0], window["DATA"][:, 3].mean(axis=1).imag, 1e-6)


@pytest.mark.parametrize("column", ["TIME", "DATA"])
def test_the_fingerprint_covers_more_than_stokes_i(imager, column):
    window, found = observe(correlations=FOUR), []
    for change in (0, 0, 1):
        window[column][..., 1] += change
        found.append(VisStore.open(paths(imager.grid(window, {"measure_noise": False}))[0]).fingerprint)
    assert found[0] == found[1] != found[2]


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "release-0.3.0", tmp_path / "old")
    (folder / "obs.grid").write_bytes(gzip.decompress((folder / "obs.grid.gz").read_bytes()))
    return folder


def test_an_old_visibility_store_is_gridded(old):
    new = old / "new"
    pfb_airi.grid(vis=old / "obs.vis", grid=f"{new}.grid", prefix=new, size=32, scale="8arcsec", threads=1)
    for name in ("0000-dirty", "0001-psf", "MFS-dirty"):
        same(read(new, name), read(old / "obs", name))
    store, window = (
        GridStore.open(paths(new)[1]),
        observe(cosines([(20, 11, 1.0), (9, 20, 0.4)], 32), antennas=8, times=8),
    )
    assert store.has_data and not store.has_baselines
    same(stores.read_data(store.path, rows := whole(store.path, 1)), window["DATA"][:, 2:].mean(axis=2), 1e-6)
    assert stores.read_natural_weights(store.path, rows) == pytest.approx(1 / 0.05**2, rel=0.15)
    with pytest.raises(InputError, match="no times or antennas"):
        stores.read_baselines(store.path, rows)


@pytest.mark.parametrize("algorithm", ["airi", "usara"])
def test_an_old_grid_store_is_solved(old, algorithm):
    (old / "obs.vis").unlink()
    store = GridStore.open(old / "obs.grid")
    assert not store.has_data and not store.has_baselines
    with pytest.raises(InputError, match="holds no visibilities"):
        stores.read_data(store.path, whole(store.path))
    getattr(pfb_airi, algorithm)(grid=store.path, prefix=old / "new", threads=1)
    model = read(old / "new", "MFS-model")
    assert [flux_near(model, 20, 11), flux_near(model, 9, 20)] == pytest.approx([1.0, 0.4], abs=0.02)


def test_an_old_grid_store_gets_points_but_no_spectra(old, caplog):
    bands = pfb_airi.airi(grid=old / "obs.grid", prefix=old / "new", threads=1)["bands"]
    assert [(band["joined"], band["spectral_terms"], band["components"]) for band in bands] == [
        (False, 1, 2)
    ] * 2
    assert "run `grid` again" in caplog.text


@pytest.mark.parametrize("options", [{"join_bands": True}, {"spectral_terms": 2}])
def test_an_old_grid_store_refuses_spectra(old, options):
    with pytest.raises(InputError, match="of version 1, can only image each band alone.*run `grid` again"):
        pfb_airi.airi(grid=old / "obs.grid", prefix=old / "new", threads=1, **options)
    assert not list(old.glob("new*"))


def test_an_old_run_is_restored_and_reported(old):
    expected = {name: read(old / "airi", f"{name}-image") for name in ("0000", "0001", "MFS")}
    pfb_airi.report(prefix=old / "airi")
    iterations = json.loads((old / "airi-summary.json").read_text())["iterations"]
    assert f"{iterations} iterations" in (old / "airi-report.html").read_text()
    for path in old.glob("airi-*-image.fits"):
        path.unlink()
    pfb_airi.restore(grid=old / "obs.grid", prefix=old / "airi")
    for name, image in expected.items():
        same(read(old / "airi", f"{name}-image"), image, 1e-4)
