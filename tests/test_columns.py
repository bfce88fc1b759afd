"""The right columns are read, whatever their shape and however much of them was written."""

import logging

import numpy as np
import pytest
from casacore import tables
from conftest import Imager, Sky, header, observe
from hypothesis import given
from hypothesis import strategies as st
from test_reading import edit, joined, same

from pfb_airi.errors import InputError


def add_column(ms, name, values, start=0):
    """A column of variable shape, in which the rows that `values` does not cover are undefined."""
    kind = "complex" if np.iscomplexobj(values) else "float"
    with edit(ms) as table:
        if values.ndim == 1:
            table.addcols(tables.makescacoldesc(name, 0.0, valuetype=kind))
        else:
            table.addcols(tables.makearrcoldesc(name, values.flat[0], values.ndim - 1, valuetype=kind))
        table.putcol(name, np.ascontiguousarray(values), start, len(values))
    return ms


@given(start=st.integers(0, 1050), count=st.integers(1, 1055))
def test_undefined_corrected_data_are_refused(tmp_path_factory, start, count):
    imager, window = Imager(tmp_path_factory.mktemp("partial")), observe()
    ms = add_column(imager.ms(window), "CORRECTED_DATA", window["DATA"][start : start + count], start)
    with pytest.raises(InputError, match="CORRECTED_DATA .* only partly written"):
        imager.dirty(ms)


@pytest.mark.parametrize("written", [slice(700), slice(3, 5)])
def test_zeros_in_corrected_data_are_dropped_with_a_warning(imager, caplog, written):
    window = observe()
    expected = imager.dirty(window.rows(written))
    window["CORRECTED_DATA"] = np.zeros_like(window["DATA"])
    window["CORRECTED_DATA"][written] = window["DATA"][written]
    window["DATA"] *= 7
    same(imager.dirty(window), expected)
    assert "is CORRECTED_DATA only partly written" in caplog.text


def test_a_window_or_field_that_was_not_corrected(imager, clean_dirty):
    window, other = observe(), observe()
    ms = add_column(imager.ms(window, other), "CORRECTED_DATA", 2 * window["DATA"])
    same(imager.dirty(ms, {"spws": 1}), 2 * clean_dirty, 1e-4)
    other["FIELD_ID"][:] = 1
    fields = imager.ms(joined(window, other), sky=Sky([(5.3, -0.9), (1.0, 0.2)]))
    add_column(fields, "CORRECTED_DATA", window["DATA"])
    for data, reading in ((ms, {}), (ms, {"spws": 0}), (fields, {"field": 1})):
        with pytest.raises(InputError, match="CORRECTED_DATA"):
            imager.dirty(data, reading)
    same(imager.dirty(fields, {"field": 1, "column": "DATA"}), clean_dirty)


@pytest.mark.parametrize("unfilled", [(), ("CORRECTED_DATA",)])
def test_one_of_several_sets_was_not_corrected(imager, clean_dirty, unfilled):
    first, second = observe().rows(slice(500)), observe().rows(slice(500, None))
    second["CORRECTED_DATA"], second["DATA"] = second["DATA"], 7 * second["DATA"]
    sets = [imager.ms(first, unfilled=unfilled), imager.ms(second)]
    with pytest.raises(InputError, match="--column CORRECTED_DATA,DATA"):
        imager.dirty(sets)
    same(imager.dirty(sets, {"column": "CORRECTED_DATA,DATA"}), clean_dirty)


@pytest.mark.parametrize(
    ("name", "channels", "cell", "axes"),
    [
        ("IN", 4, (), (1, 1)),
        ("MINE", 4, (1,), (1, 1)),
        ("MINE", 4, (2,), (1, 2)),
        ("MINE", 4, (4,), (4, 1)),
        ("MY-SIGMA", 4, (4, 1), (4, 1)),
        ("MINE", 4, (1, 2), (1, 2)),
        ("WEIGHT_SPECTRUM", 4, (4, 1), (4, 1)),
        ("IMAGING_WEIGHT", 2, (2,), (2, 1)),
    ],
)
def test_weights_of_any_shape(imager, name, channels, cell, axes):
    values, full = np.random.default_rng(0).uniform(1, 9, (1056, *cell)), observe(channels=channels)
    full["WEIGHT_SPECTRUM"] = np.ones(full["DATA"].shape) * values.reshape(-1, *axes)
    ms = add_column(imager.ms(observe(channels=channels)), name, values**-0.5 if "SIGMA" in name else values)
    same(imager.dirty(ms, {"weight_column": name}), imager.dirty(full))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((1056, 3), "has cells of shape"),
        ((1056, 8, 2), "has cells of shape"),
        ((1056, 2, 2, 1), "has cells of shape"),
        ((1056, 2), "for the channels or for the correlations"),
        ((1055, 2, 2), "only partly written"),
    ],
)
def test_weights_that_cannot_be_read_are_refused_by_name(imager, shape, cause):
    ms = add_column(imager.ms(observe(channels=2)), "MINE", np.ones(shape))
    with pytest.raises(InputError, match=f"MINE .*{cause}"):
        imager.dirty(ms, {"weight_column": "MINE"})


def test_a_partly_written_weight_spectrum_gives_way_to_weight(imager, clean_dirty, caplog):
    values = np.random.default_rng(0).uniform(1, 9, (1054, 4, 2))
    same(imager.dirty(add_column(imager.ms(observe()), "WEIGHT_SPECTRUM", values, 2)), clean_dirty)
    assert "WEIGHT_SPECTRUM" in caplog.text


def test_a_recorded_stokes_convention_is_used(imager, clean_dirty):
    def recorded(window, convention, factor):
        window["DATA"] *= factor
        with edit(ms := imager.ms(window)) as table:
            table.putkeyword("pyuvdata_polconv", convention)
        return ms

    halved = recorded(observe(), "sum", 0.5)
    assert header(imager.grid(halved), "dirty")["STOKESI"] == "sum"
    same(imager.dirty(halved), clean_dirty)
    same(imager.dirty(halved, {"stokes_convention": "mean"}), clean_dirty / 2)
    mixed = [recorded(observe(), "sum", 0.5), recorded(observe(), "avg", 1), imager.ms(observe())]
    same(imager.dirty(mixed), clean_dirty)
    lone = observe(correlations=("I",))
    expected = imager.dirty(lone)
    same(imager.dirty(recorded(lone, "sum", 1)), expected)


@pytest.mark.parametrize("correlations", [("XX",), ("YY",), ("RR",), ("LR", "LL")])
def test_a_single_hand_is_taken_as_stokes_i(imager, caplog, correlations):
    window = observe(correlations=correlations)
    with caplog.at_level(logging.WARNING):
        same(imager.dirty(window), imager.dirty(window.hands([-1], ("I",))))
    assert caplog.text.count("taken as Stokes I") == 1
