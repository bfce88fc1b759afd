"""`degrid` on every way of storing a set, and what it leaves when it is stopped or the disk fills."""

import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from casacore import tables
from conftest import Sky, command, observe
from hypothesis import given
from hypothesis import strategies as st
from test_degrid import column, expected, sky_model

import pfb_airi
from pfb_airi.errors import InputError, ResourceError
from pfb_airi.io import ms_cells, ms_disk

IN_PLACE = {"residual_column": "CORRECTED_DATA", "overwrite_data": True, "threads": 1}
DYSCO_ERROR = 0.02  # of a 12-bit value of a few jansky; a lost row is wrong by about 1 Jy


def edit(ms):
    return tables.table(str(ms), readonly=False, ack=False)


def names(ms):
    with tables.table(str(ms), ack=False) as table:
        return set(table.colnames())


def files(ms):
    return {path.name for path in ms.iterdir()}


def hands(window):
    return expected(window)[..., None] * [1, 1]


def calibrated(**details):
    window = observe(**details)
    window["CORRECTED_DATA"] = 2 * window["DATA"]
    return window


def compress(ms, *columns):
    """Put these columns under one Dysco manager, each holding twice DATA."""
    spec = {
        "dataBitCount": 12,
        "weightBitCount": 12,
        "distribution": "Uniform",
        "normalization": "Row",
        "studentTNu": 0.0,
        "distributionTruncation": 2.5,
    }
    with edit(ms) as table:
        data = table.getcol("DATA")
        described = [
            tables.makearrcoldesc(name, 0j, 2, data.shape[1:], options=5, valuetype="complex")
            for name in columns
        ]
        table.addcols(tables.maketabdesc(described), {"TYPE": "DyscoStMan", "NAME": "dysco", "SPEC": spec})
        for name in columns:
            table.putcol(name, 2 * data)
    return ms


def interleave(ms):
    """A copy in order of time, as a correlator writes several windows."""
    with tables.table(str(ms), ack=False) as table:
        table.sort("TIME, DATA_DESC_ID, ANTENNA1, ANTENNA2").copy(f"{ms}.sorted", deep=True).close()
    return ms.with_name(f"{ms.name}.sorted")


def join(path, *members):
    with tables.table([str(member) for member in members], ack=False) as table:
        table.rename(str(path))
    for subtable in members[0].iterdir():
        if subtable.is_dir():
            (path / subtable.name).symlink_to(subtable)
    return path


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize(
    "selection", [{}, {"channels": "8~39"}, {"scans": 2, "spws": 0}, {"field": "1"}, {"workers": 2}], ids=str
)
def test_dysco_loses_no_rows(imager, monkeypatch, selection, room):
    windows = [observe(channels=64, step=1e6, times=10, start=start) for start in (1e9, 1.1e9)]
    for window in windows if "field" in selection else ():
        window["FIELD_ID"] = np.arange(660) // 66 % 2
    ms = interleave(imager.ms(*windows, sky=Sky([(5.3, -0.9)] * 2)))
    compress(ms, "CORRECTED_DATA", "MODEL_DATA")
    monkeypatch.setattr(ms_cells, "WRITTEN_VALUES", 100 * 128)  # an integration has 66 rows
    if not room:
        monkeypatch.setattr(ms_disk, "free_bytes", lambda _: 1000)
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), **IN_PLACE, **selection)
    for index, window in enumerate(windows):
        chosen = np.ones(window["DATA"].shape, bool)
        if "channels" in selection:
            chosen[:, :8] = chosen[:, 40:] = False
        if "scans" in selection:
            chosen[(window["SCAN_NUMBER"] != 2) | (index == 0)] = False
        if "field" in selection:
            chosen[window["FIELD_ID"] == 0] = False
        model, data = hands(window), 2 * window["DATA"]
        for name, wanted in (("MODEL_DATA", model), ("CORRECTED_DATA", data - model)):
            np.testing.assert_allclose(
                column(ms, name, index), np.where(chosen, wanted, data), atol=DYSCO_ERROR
            )


def test_new_columns_beside_dysco(imager):
    windows = [observe(start=start) for start in (1e9, 1.1e9)]
    ms = compress(interleave(imager.ms(*windows)), "CORRECTED_DATA")
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), residual_column="LEFT")
    for index, window in enumerate(windows):
        left = column(ms, "CORRECTED_DATA", index) - hands(window)
        np.testing.assert_allclose(column(ms, "LEFT", index), left, atol=5e-5)


@given(st.sets(st.integers(0, 200)), st.integers(0, 50), st.integers(1, 30))
def test_chunks_hold_every_row_and_cut_no_block(rows, length, block):
    chunks = ms_cells.row_chunks(np.array(sorted(rows), int), length, block)
    assert [row for chunk in chunks for row in chunk] == sorted(rows)
    assert all(one[-1] // block < other[0] // block for one, other in zip(chunks, chunks[1:], strict=False))


def test_multi_ms(imager):
    window = calibrated()
    members = [imager.ms(window.rows(window["SCAN_NUMBER"] == scan)) for scan in (1, 2)]
    ms = join(imager.folder / "a.mms", *members)
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), scans=2, **IN_PLACE)
    model = hands(window) * (window["SCAN_NUMBER"] == 2)[:, None, None]
    np.testing.assert_allclose(column(ms, "MODEL_DATA"), model, atol=5e-5)
    np.testing.assert_allclose(column(ms, "CORRECTED_DATA"), 2 * window["DATA"] - model, atol=5e-5)


@pytest.mark.parametrize("joined", [False, True])
def test_reference_table(imager, joined):
    window, view = observe(), imager.folder / "view.ms"
    halves = [imager.ms(window.rows(window["SCAN_NUMBER"] == scan)) for scan in (1, 2)]
    ms = join(imager.folder / "a.mms", *halves) if joined else imager.ms(window)
    with tables.table(str(ms), ack=False) as table:
        table.query("ANTENNA1 == 1", name=str(view), sortlist="TIME DESC").close()
    pfb_airi.degrid(ms=view, prefix=sky_model(imager), residual_column="LEFT")
    model = hands(window) * (window["ANTENNA1"] == 1)[:, None, None]
    np.testing.assert_allclose(column(ms, "MODEL_DATA"), model, atol=5e-5)
    np.testing.assert_allclose(column(ms, "LEFT"), window["DATA"] - model, atol=5e-5)
    np.testing.assert_allclose(
        column(view, "MODEL_DATA") + column(view, "LEFT"), column(view, "DATA"), atol=1e-6
    )
    with pytest.raises(InputError, match="given twice"):
        pfb_airi.degrid(ms=[ms, view], prefix=sky_model(imager))


def test_a_view_that_renames_the_data_is_refused(imager):
    ms, view = imager.ms(calibrated()), imager.folder / "view.ms"
    kept = ", ".join(names(ms) - {"DATA", "CORRECTED_DATA"})
    with tables.table(str(ms), ack=False) as table:
        table.select(f"{kept}, CORRECTED_DATA AS DATA", name=f"'{view}'").close()
    with pytest.raises(InputError, match="another name"):
        pfb_airi.degrid(ms=view, prefix=sky_model(imager), residual_column="DATA", overwrite_data=True)


def test_every_member_of_a_concatenation_gains_the_column(imager):
    windows = [observe(start=start) for start in (1e9, 1.1e9)]
    ms = join(imager.folder / "unlike.ms", *map(imager.ms, windows))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), min_frequency="1.09GHz")
    wanted = np.concatenate([0 * hands(windows[0]), hands(windows[1])])
    np.testing.assert_allclose(column(ms, "MODEL_DATA"), wanted, atol=5e-5)


def test_concatenated_windows(imager):
    windows, ms = [calibrated(start=start) for start in (1e9, 1.1e9)], imager.folder / "both.ms"
    tables.msconcat([str(imager.ms(window)) for window in windows], str(ms))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), **IN_PLACE)
    for index, window in enumerate(windows):
        np.testing.assert_allclose(column(ms, "MODEL_DATA", index), hands(window), atol=5e-5)
        left = 2 * window["DATA"] - hands(window)
        np.testing.assert_allclose(column(ms, "CORRECTED_DATA", index), left, atol=5e-5)


@pytest.mark.parametrize(
    ("name", "unfilled"), [("DATA", ()), ("MODEL_DATA", ()), ("MODEL_DATA", ("MODEL_DATA",))]
)
def test_no_data_column(imager, name, unfilled):
    windows = [observe(channels=2), observe(channels=5, start=1.1e9)]
    for window in windows:
        del window.columns["DATA"]
    ms = imager.ms(*windows, unfilled=unfilled)
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), model_column=name)
    for index, window in enumerate(windows):
        np.testing.assert_allclose(column(ms, name, index), hands(window), atol=5e-5)


def test_subtraction_in_a_set_that_has_grown(imager):
    window = calibrated()
    ms, whole = imager.ms(window.rows(slice(66))), imager.ms(window)
    with edit(ms) as table, edit(whole) as source:
        table.addrows(source.nrows() - 66)
        for name in window.columns:
            table.putcol(name, source.getcol(name))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager), **IN_PLACE)
    np.testing.assert_allclose(column(ms, "CORRECTED_DATA"), 2 * window["DATA"] - hands(window), atol=5e-5)


STOPPED = """
import os, sys
from pfb_airi.cli import main
from pfb_airi.io import ms_cells, ms_disk, ms_target, ms_write
ms_cells.WRITTEN_VALUES, calls = 800, []
owner, name, last = eval(sys.argv[2])
original = getattr(owner, name)
def counted(*given):
    original(*given)
    calls.append(1)
    if len(calls) == last:
        os.kill(os.getpid(), int(sys.argv[1]))
setattr(owner, name, counted)
main(sys.argv[3:])
"""


@pytest.mark.parametrize(
    ("number", "code", "after"),
    [
        (signal.SIGTERM, 143, "ms_write.Piece, 'write', 8"),
        (signal.SIGKILL, -9, "ms_write.Piece, 'write', 8"),
        (signal.SIGTERM, 143, "ms_disk, 'require_room_to_save', 3"),  # as the first draft closes
    ],
)
def test_a_stopped_subtraction_changes_nothing(imager, number, code, after):
    window = calibrated()
    members = [imager.ms(window.rows(window["SCAN_NUMBER"] == scan)) for scan in (1, 2)]
    ms, model = join(imager.folder / "a.mms", *members), sky_model(imager)
    before, listed = names(ms), files(members[0])
    words = [
        "degrid",
        "--ms",
        ms,
        "--prefix",
        model,
        "--residual-column",
        "CORRECTED_DATA",
        "--overwrite-data",
    ]
    result = subprocess.run(
        [sys.executable, "-c", STOPPED, *map(str, [int(number), after, *words])], capture_output=True
    )
    assert result.returncode == code and names(ms) == before
    assert np.array_equal(column(ms, "CORRECTED_DATA"), window["CORRECTED_DATA"])
    assert number == signal.SIGKILL or files(members[0]) == listed
    pfb_airi.degrid(ms=ms, prefix=model, **IN_PLACE)
    np.testing.assert_allclose(column(ms, "CORRECTED_DATA"), 2 * window["DATA"] - hands(window), atol=5e-5)
    assert files(members[0]) - listed in ({f"table.f{n}", f"table.f{n}_TSM1"} for n in (1, 2))


def test_a_signal_does_not_part_the_members_of_a_multi_ms(imager):
    window = observe()
    ms = join(imager.folder / "a.mms", *(imager.ms(window.rows(window["SCAN_NUMBER"] == n)) for n in (1, 2)))
    words = [
        int(signal.SIGTERM),
        "ms_target.Target, 'save', 1",
        "degrid",
        "--ms",
        ms,
        "--prefix",
        sky_model(imager),
    ]
    result = subprocess.run([sys.executable, "-c", STOPPED, *map(str, words)], capture_output=True, text=True)
    assert result.returncode == 143 and "complete" in result.stderr
    np.testing.assert_allclose(column(ms, "MODEL_DATA"), hands(window), atol=5e-5)


def test_a_partial_column_of_an_old_release_is_removed(imager):
    window = observe()
    window["OLD_DATA_PFB_AIRI_PARTIAL"] = window["DATA"]
    pfb_airi.degrid(ms=(ms := imager.ms(window)), prefix=sky_model(imager))
    assert not [name for name in names(ms) if "PARTIAL" in name]


def limited(limit, *words):
    result = command(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert result.returncode == 4 and "Traceback" not in result.stderr, result.stderr
    assert "disk" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("limit", "more"),
    [(3000, ()), (300_000, ()), (300_000, ("--residual-column", "DATA", "--overwrite-data"))],
)
def test_a_full_disk(imager, limit, more):
    ms = imager.ms(window := observe(channels=64, step=1e6))
    before = names(ms), files(ms)
    limited(limit, "degrid", "--ms", ms, "--prefix", sky_model(imager), *more)
    assert (names(ms), files(ms)) == before and np.array_equal(column(ms, "DATA"), window["DATA"])


def test_too_little_room_is_found_before_the_work(imager, monkeypatch):
    ms, usage = imager.ms(observe(channels=64, step=1e6)), shutil.disk_usage(imager.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    with pytest.raises(ResourceError, match="needs 1.4 MB and has 0.5 MB"):
        pfb_airi.degrid(ms=ms, prefix=sky_model(imager))


@pytest.mark.parametrize("limit", [3000, 300_000])
def test_simulate_on_a_full_disk(tmp_path, limit):
    limited(limit, "simulate", "--ms", tmp_path / "a.ms", "--size", 64, "--channels", 8)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("holder", ["", "SOURCE"])
def test_only_the_written_field_loses_its_virtual_model(imager, holder):
    window = observe()
    window["FIELD_ID"] = np.arange(1056) % 4
    ms = imager.ms(window, sky=Sky([(5.3, -0.9)] * 4))
    with edit(ms) as table:
        tables.default_ms_subtable("SOURCE", str(ms / "SOURCE")).close()
        table.putkeyword("SOURCE", f"Table: {ms / 'SOURCE'}")
    links = {
        f"definedmodel_field_{n}": key for n, key in enumerate(("model_0", "model_1", *["model_2_3"] * 2))
    }
    with edit(ms / holder) as table:
        table.putkeywords(links | dict.fromkeys(links.values(), 0))

    def keywords_after(**options):
        pfb_airi.degrid(ms=ms, prefix=sky_model(imager), **options)
        with edit(ms / holder) as table:
            return {name for name in table.keywordnames() if "model_" in name}

    everything = {*links, *links.values()}
    assert keywords_after(field="1", model_column="OTHER") == everything
    assert everything - keywords_after(field="1") == {"definedmodel_field_1", "model_1"}
    assert keywords_after(field="2") == {
        "definedmodel_field_0",
        "model_0",
        "definedmodel_field_3",
        "model_2_3",
    }
