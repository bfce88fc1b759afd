"""A run replaces only its own earlier results, never shares a prefix, and reads only bands of one run."""

import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from conftest import GRID, PROGRAM, command, header, needs_wsclean, read, wsclean
from hypothesis import given
from hypothesis import strategies as st

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io.finding import find_bands, find_combined
from pfb_airi.io.locks import locked

QUICK = GRID | {"max_iterations": 8}
ENDINGS = ("", "-1400", "-0000", "-0001", "-0002", "-MFS", "-2024-0001", "-I", "[x]")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@given(st.permutations(ENDINGS), st.sampled_from([1, 2]), st.sampled_from([1, 2]))
def test_runs_of_similar_names_leave_each_other_alone(tmp_path_factory, clean_ms, endings, first, second):
    for one, other in ((endings[0], ""), ("", endings[0])) if endings[0] else [endings[1:3]]:
        folder = tmp_path_factory.mktemp("names")
        pfb_airi.image(ms=clean_ms, prefix=folder / f"obs{one}", bands=first, **QUICK)
        before = contents(folder)
        try:
            pfb_airi.image(ms=clean_ms, prefix=folder / f"obs{other}", bands=second, **QUICK)
        except InputError as error:  # band 1 of obs has the very name that obs-0001 needs
            assert "--overwrite" in str(error) and contents(folder) == before
        assert before.items() <= contents(folder).items()


def test_a_run_named_after_a_frequency_is_not_a_band(tmp_path, clean_ms):
    for name, bands in (("obs-1400", 1), ("obs", 2), ("obs", 1)):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / name, bands=bands, **QUICK)
        assert len(find_bands(tmp_path / name, "model")) == bands
    assert len(list(tmp_path.glob("obs-1400-*.fits"))) == 6 and not list(tmp_path.glob("obs-000*"))


def test_inputs_are_kept_whatever_they_are_called(imager, clean_ms):
    prefix = imager.image(clean_ms, max_iterations=8)
    mask, before = imager.folder / f"{prefix.name}-image.fits", contents(imager.folder)
    (link := imager.folder / "link.fits").symlink_to(mask)
    for given_as in (mask, link):
        with pytest.raises(InputError, match="is an input"):
            pfb_airi.image(ms=clean_ms, prefix=prefix, mask=given_as, overwrite=True, **QUICK)
        pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, mask=given_as, max_iterations=8)
        assert mask.read_bytes() == before[mask.name]


def test_a_simulation_keeps_its_sky(tmp_path):
    small = {"ms": tmp_path / "a.ms", "antenna_count": 5, "integrations": 3}
    pfb_airi.simulate(size=32, **small)
    before = (sky := tmp_path / "a-truth.fits").read_bytes()
    with pytest.raises(InputError, match="is an input"):
        pfb_airi.simulate(sky=sky, **small)
    pfb_airi.simulate(sky=sky, bands=2, **small)
    assert sky.read_bytes() == before


def test_a_run_may_go_on_from_its_own_model(imager, clean_ms):
    prefix = imager.image(clean_ms, max_iterations=8)
    before = read(prefix, "model")
    pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, initial_model=prefix)
    assert abs(read(prefix, "model").sum() - 1.4) < abs(before.sum() - 1.4)


@pytest.mark.parametrize("ending", ["psf.fits", "model.fits", "image.fits", "summary.json"])
def test_other_programs_files_are_replaced_only_on_request(tmp_path, clean_ms, ending):
    path = tmp_path / f"obs-{ending}"
    fits.writeto(path, np.ones((4, 4))) if ending.endswith("fits") else path.write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{path.name} exists.*--overwrite"):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "obs", **QUICK)
    assert contents(tmp_path) == before
    pfb_airi.image(ms=clean_ms, prefix=tmp_path / "obs", overwrite=True, **QUICK)
    assert path.read_bytes() != before[path.name]


def test_a_copy_of_a_result_is_the_users_own(imager, clean_ms):
    prefix = imager.image(clean_ms, max_iterations=8)
    kept = shutil.copy(f"{prefix}-image.fits", f"{prefix}-mean.fits")
    shutil.copy(f"{prefix}-image.fits", imager.folder / "best-image.fits")
    pfb_airi.image(ms=clean_ms, prefix=prefix, **QUICK)
    assert fits.getdata(kept).any()
    with pytest.raises(InputError, match="--overwrite"):
        pfb_airi.image(ms=clean_ms, prefix=imager.folder / "best", **QUICK)


def test_tables_pages_and_denoisers_replace_only_their_like(imager, clean_ms):
    prefix = imager.image(clean_ms, max_iterations=8)
    (regions := imager.folder / "a.reg").write_text("image\ncircle(33,33,9)\n")
    tiny = {"architecture": "dncnn", "width": 2, "depth": 2, "steps": 1}
    for name, function, options in (
        ("a.csv", pfb_airi.flux, {"prefix": prefix, "regions": regions}),
        ("a.ecsv", pfb_airi.flux, {"prefix": prefix, "regions": regions}),
        ("a.html", pfb_airi.report, {"prefix": prefix}),
        ("a.safetensors", pfb_airi.train, tiny),
    ):
        (output := imager.folder / name).write_text("mine")
        with pytest.raises(InputError, match="will not be replaced"):
            function(output=output, **options)
        assert output.read_text() == "mine"
        function(output=output, overwrite=True, **options)
        function(output=output, **options)


def test_a_second_run_on_a_prefix_or_store_is_refused(imager, clean_ms):
    prefix = imager.grid(clean_ms)
    vis, grid = f"{prefix}.vis", f"{prefix}.grid"
    words = [
        "airi",
        "--grid",
        grid,
        "--prefix",
        str(prefix),
        "--tolerance",
        "0",
        "--max-iterations",
        "1000000",
    ]
    with subprocess.Popen([PROGRAM, *words], stderr=subprocess.PIPE, text=True) as first:
        try:
            first.stderr.readline()
            second = command("usara", "--grid", grid, "--prefix", prefix)
            assert second.returncode == 2 and "another run is using" in second.stderr
            for function, options in (
                (pfb_airi.grid, {"vis": vis, "grid": grid, "prefix": imager.name()}),
                (pfb_airi.image, {"ms": clean_ms, "prefix": prefix}),
                (pfb_airi.degrid, {"ms": clean_ms, "prefix": prefix}),
            ):
                with pytest.raises(InputError, match="another run is using"):
                    function(**options)
            pfb_airi.usara(grid=grid, prefix=imager.name(), max_iterations=8)  # a store can have many readers
        finally:
            first.kill()
    pfb_airi.airi(grid=grid, prefix=prefix, max_iterations=8)
    assert not list(imager.folder.glob(".*"))


def test_the_last_reader_clears_the_lock_away(tmp_path):
    with locked(tmp_path / "a", writing=False):
        with locked(tmp_path / "a", writing=False):
            pass
        with pytest.raises(InputError), locked(tmp_path / "a", writing=True):
            pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"weight": "uniform"}, {"algorithm": "usara"}, {"regularisation": 2}])
def test_bands_of_two_runs_are_not_read_as_one(imager, clean_ms, change):
    one, other = (imager.image(clean_ms, bands=2, max_iterations=8, **options) for options in ({}, change))
    shutil.copy(f"{other}-MFS-model.fits", f"{one}-MFS-model.fits")
    with pytest.raises(InputError, match="different runs"):
        find_combined(one, "model")
    shutil.copy(f"{other}-0001-model.fits", f"{one}-0001-model.fits")
    with pytest.raises(InputError, match="different runs"):
        find_bands(one, "model")


def test_another_imagers_bands_beyond_ours_are_kept_and_not_read(imager, clean_ms):
    prefix = imager.name()
    for band in (2, 3):
        fits.writeto(f"{prefix}-{band:04d}-model.fits", np.ones((64, 64)))
    pfb_airi.image(ms=clean_ms, prefix=prefix, bands=2, **QUICK)
    assert len(find_bands(prefix, "model")) == 2 and read(prefix, "0003-model").all()


@needs_wsclean
def test_wscleans_names_and_leftover_bands(imager, clean_ms):
    ms, prefix = shutil.copytree(clean_ms, imager.folder / "copy.ms"), imager.name()
    common = ["-size", 64, 64, "-scale", "8asec"]
    wsclean(*common, "-channels-out", 2, "-pol", "IQ", "-name", prefix, ms)
    assert [plane.path.name for plane in find_bands(prefix, "image")] == [
        f"{prefix.name}-000{band}-I-image.fits" for band in (0, 1)
    ]
    assert find_combined(prefix, "image").header == header(prefix, "MFS-I-image")
    prefix = imager.name()
    wsclean(*common, "-channels-out", 4, "-name", prefix, ms)
    assert len(find_bands(prefix, "image")) == 4
    wsclean(*common, "-channels-out", 3, "-name", prefix, ms)
    with pytest.raises(InputError, match="different runs"):
        find_bands(prefix, "image")
