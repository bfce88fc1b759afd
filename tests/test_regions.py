"""Regions hold the pixels that CASA and DS9 give them, and labels and antenna names stay as typed."""

import csv

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io.antennas import read_antennas

# Each is 128 pixels wide, with a pixel size in arcseconds. Its pixels count up from 1, so that the sum
# in a region shows which pixels it holds.
IMAGES = {
    "a": (10, {"CRVAL2": -60.0}),
    "b": (60, {"CRVAL2": 85.0}),
    "c": (2, {"CRVAL1": 0.01, "CRVAL2": 20.0, "RADESYS": "FK4", "EQUINOX": 1950.0}),
    "d": (30, {"CRVAL2": 30.0, "CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}),
    "e": (60, {"CRVAL2": -80.0, "CRPIX1": -100.0, "CRPIX2": 200.0, "RADESYS": "ICRS"}),
    "f": (10, {"CRVAL2": -40.0, "CDELT1": 10 / 3600}),
}
PIXELS = np.arange(128 * 128, dtype=np.float32).reshape(128, 128) + 1

# The image, the region, and the number of pixels and their sum that the statistics of CASA 6.7 gave.
CASA = """\
c | annulus [[0:00:03.1791, 19.59.22.579], [18pix, 30pix]] | 1812 | 10624680
d | annulus [[10:00:50.5635, 29.59.07.764], [2.683arcmin, 4.109arcmin]] coord=GALACTIC | 120 | 963767
d | annulus [[2.019585087rad, 1.150423749rad], [672.85arcsec, 988.80arcsec]] coord=J2000 | 1828 | 9629251
a | annulus [[64pix,64pix],[5pix,100arcsec]] | 236 | 1948652
d | annulus [[89pix, 51pix], [6pix, 15pix]] | 596 | 3944328
a | box [[-5pix,-5pix],[10pix,10pix]] | 121 | 78166
d | box [[10:01:03.7634, 29.33.19.065], [10:00:10.5571, 29.57.51.449]] | 1127 | 5104183
e | box [[295.8104835deg, -23.1461751deg], [295.4648208deg, -23.1999844deg]] coord=GALACTIC | 61 | 307257
a | box [[70pix,60pix],[50pix,55pix]] | 126 | 935046
a | box [[85pix, 71pix], [116pix, 93pix]] | 736 | 7799760
e | box [[9:01:25.2794, -82.10.15.529], [8:41:31.5338, -81.46.25.684]] coord=ICRS | 990 | 7564693
c | centerbox [[0:00:07.7749, 19.59.47.998], [0.448arcmin, 0.396arcmin]] | 143 | 1065493
a | centerbox [[150deg,-60deg],[100arcsec,100arcsec]] | 121 | 999097
d | centerbox [[2.036084283rad, 1.153289942rad], [228.75arcsec, 483.19arcsec]] coord=J2000 | 112 | 1254120
b | centerbox [[34pix, 52pix], [6pix, 4pix]] | 25 | 167275
a | centerbox [[64pix,64pix],[10pix,10pix]] | 121 | 999097
a | centerbox [[64pix,64pix],[20pix,6pix]] | 147 | 1213779
c | centerbox [[7:10:36.0307, -41.07.46.146], [14pix, 5pix]] coord=GALACTIC | 68 | 703044
c | circle [[0.6292366deg, 20.2567471deg], 8.14arcsec] coord=J2000 | 52 | 173639
a | circle [[10:00, -60.00.00], 105arcsec] | 349 | 2881693
a | circle [[10:00:00.0, -60.00.00.0], 105000mas] | 349 | 2881693
a | circle [[150deg, -60deg], 100arcsec] | 317 | 2617469
a | circle [[2pix,3pix],10pix] | 146 | 106116
a | circle [[64pix,64pix],0.2pix] | 1 | 8257
e | circle [[75pix, 99pix], 18pix] | 1009 | 12862732
b | circle [[9:48:27.9381, 84.58.42.903], 24pix] | 1803 | 14712812
a | circle [[9h58m52.2790s, -59d41m18.766s], 17pix] coord=B1950 | 912 | 10475061
e | ellipse [[132.1609273deg, -81.6323255deg], [20pix, 5pix], -21.0deg] | 315 | 3132791
a | ellipse [[149.5579987deg, -59.7529328deg], [13pix, 16pix], 259.6deg] coord=B1950 | 658 | 5637484
d | ellipse [[62pix, 35pix], [22pix, 16pix], 75.8deg] | 1109 | 5038187
a | ellipse [[64pix,64pix],[10pix,5pix],0deg] | 159 | 1312863
a | ellipse [[64pix,64pix],[10pix,5pix],90deg] | 159 | 1312863
d | ellipse [[7:46:43.7989, 66.02.24.959], [227.51arcsec, 598.64arcsec], 260.5deg] coord=ICRS | 474 | 5373990
b | poly [[72.34pix, 54.18pix], [74.42pix, 77.81pix], [73.89pix, 46.74pix], [55.14pix, 82.72pix], [55.87pix, 75.70pix]] | 79 | 660610
a | rotbox [[10h00m12.2386s, -59d55m48.413s], [18pix, 18pix], 188.0deg] coord=J2000 | 322 | 3693742
b | rotbox [[10h24m56.2719s, 84d30m24.282s], [3.840arcmin, 9.306arcmin], 227.4deg] | 35 | 163205
a | rotbox [[37.83pix, 54.26pix], [1.661arcmin, 3.035arcmin], -83.6deg] | 181 | 1263992
a | rotbox [[64pix,64pix],[10pix,20pix],90deg] | 231 | 1907367
c | rotbox [[7h10m38.7468s, -41d07m15.424s], [7pix, 9pix], 126.0deg] coord=GALACTIC | 63 | 801253
"""
# The same from DS9 8.4, with a number of pixels for each ring and sector.
DS9 = """\
b | fk4;box(147.7099796,85.5070785,0.231251,0.221120,0.462503,0.442241,245.4) | 552 | 5697631
a | fk4;panda(149.4780121,-59.7541590,214.5,78.9,2,0.021033,0.042066,2) | 71 71 99 101 | 2783700
d | fk5;bpanda(7:46:31.4620,66:13:51.034,128.8,210.2,2,14.67i,6.28i,44.02i,18.85i,1,171.2) | 42 30 | 823837
e | fk5;ellipse(8:50:09.3213,-81:28:57.372,10.84i,6.03i,21.68i,12.06i,208.6) | 620 | 6934512
d | fk5;epanda(115.7236367,66.2822450,349.0,131.4,2,8.63i,10.31i,17.26i,20.61i,1,224.4) | 183 146 | 2238263
a | galactic;annulus(283.0149284,-3.9317159,45.73",75.73",115.73") | 111 241 | 2859296
d | icrs;box(116.5652509,65.9360948,0.077983,0.109449,108.7) | 126 | 1337676
f | icrs;circle(10:00:02.4988,-40:03:44.754,11.83i) | 441 | 2373366
e | icrs;ellipse(8:35:39.7680,-81:33:06.357,883.93",949.76",93.9) | 734 | 6880094
d | image;annulus(61,41,14,17,21) | 288 472 | 3937560
b | image;box(74.77,56.02,10.89i,7.08i,21.78i,14.16i,312.5) | 230 | 1638603
f | image;box(79,62,12,11,0) | 132 | 1041018
f | image;bpanda(58.65,73.90,283.9,91.4,2,12.69,5.46,38.06,16.38,1,13.4) | 152 118 | 2628761
b | image;circle(43.19,49.10,5.37i) | 93 | 576681
b | image;ellipse(75.04,40.46,10.062',14.295',105.0) | 449 | 2301973
d | image;ellipse(80,87,10,11,19,23,0) | 1026 | 11376288
a | image;epanda(70.92,58.36,2.8,99.3,2,1.005',1.346',2.010',2.693',1,101.4) | 52 78 | 1015330
a | image;panda(72,80,0,360,4,7,14,2) | 50 50 50 50 66 66 66 66 | 4725376
a | image;polygon(85,58,63,70,86,36,96,43,105,82) | 631 | 4485448
a | fk5;circle(150,-60,10p) | 317 | 2617469
a | image;circle(150d,-60d,100") | 305 | 2518385
a | image;annulus(50,50,5,15,n=2) | 236 392 | 3970216
a | fk5;box(150,-60,100",200",0.5r) | 199 | 1643143
a | fk5;circle(10h00m00s,-60d00m00s,1.75') | 349 | 2881693
a | image;polygon(50,50,60,50,60,56,50,56) | 60 | 398790
"""


def write_image(folder, name="a"):
    arcsec, own = IMAGES[name]
    cards = {"BUNIT": "Jy/pixel", "RADESYS": "FK5", "EQUINOX": 2000.0, "CRVAL1": 150.0}
    cards |= {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRPIX1": 65.0, "CRPIX2": 65.0}
    cards |= {"CDELT1": -arcsec / 3600, "CDELT2": arcsec / 3600}
    fits.writeto(folder / "image.fits", PIXELS, fits.Header(cards | own), overwrite=True)
    return folder / "image.fits"


def measure(folder, text, image="a", **options):
    (folder / "regions").write_text(text, encoding="utf-8")
    return pfb_airi.flux(image=write_image(folder, image), regions=folder / "regions", **options)["rows"]


def counts(folder, text):
    return [row["pixels"] for row in measure(folder, text)]


@pytest.mark.parametrize("line", (CASA + DS9).splitlines())
def test_regions_hold_the_pixels_that_their_programs_give_them(tmp_path, line):
    image, text, pixels, total = line.split(" | ")
    rows = measure(tmp_path, text, image)
    assert [row["pixels"] for row in rows] == [int(count) for count in pixels.split()]
    assert sum(row["flux"] for row in rows) == int(total)


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), corners=st.integers(3, 9), image=st.sampled_from("abf"))
def test_a_polygon_on_the_sky_holds_the_pixels_inside_it(tmp_path, seed, corners, image):
    rng = np.random.default_rng(seed)
    angles = (np.arange(corners) + rng.uniform(0, 0.4, corners)) * 2 * np.pi / corners
    points = 64 + rng.uniform(10, 80, (corners, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    sky = WCS(fits.getheader(write_image(tmp_path, image))).wcs_pix2world(points, 0)
    inside = Outline(points).contains_points(np.argwhere(PIXELS)[:, ::-1])
    (row,) = measure(tmp_path, f"fk5\npolygon({','.join(map(str, sky.ravel()))})", image)
    assert row["flux"] == PIXELS.ravel()[inside].sum(dtype=float)


def test_crtf_global_lines_annotations_and_the_order_of_exclusions(tmp_path):
    text = """#CRTFv0
global coord=GALACTIC, color=blue
ann circle [[64pix, 64pix], 3pix]
text [[64pix, 64pix], 'circle [']
+ circle [[150deg, -60deg], 100arcsec] coord=J2000, label='coord=B1950, [x]', range=[1GHz, 2GHz]
global coord=J2000
-circle [[64pix, 64pix], 5pix]
circle [[10:00:00, -60:00:00], 2pix]
"""
    assert counts(tmp_path, text) == [317 - 81, 13]


def test_a_ds9_composite_is_one_region(tmp_path):
    text = """image
# composite(30,30,0) || composite=1 text={pair}
circle(20,20,5) ||
# text(25,25) || text={note}
circle(40,40,2) || # color=red
circle(20,20,3)
circle(80,80,5) # text={alone}
circle point 5 5
circle(80,80,2) # include=0
"""
    rows = measure(tmp_path, text)
    assert [(row["region"], row["pixels"]) for row in rows] == [("pair", 81 + 13), ("alone", 81 - 13)]


def test_only_a_region_that_is_cut_by_the_edge_is_partial(tmp_path):
    rows = measure(tmp_path, "circle(3,60,5)\ncircle(6,60,5)\nbox(64.5,64.5,128,128)\ncircle(60,126,5)")
    assert [row["partial"] for row in rows] == [True, False, False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("circle [[64, 64], 10]", "'64' is not an angle"),
        ("circle [[64pix, -60deg], 10pix]", "mix pixels with sky"),
        ("circle [[150deg, -60deg], 1GHz]", "'1GHz'"),
        ("circle [[150deg, -60deg], 10pix] coord=AZEL", "AZEL"),
        ("circle [[150deg, -160deg], 10pix]", "beyond 90"),
        ("rotbox [[64pix, 64pix], [5pix, 5pix]]", "not those of a rotbox"),
        ("#CRTFv0\ncircle [[64pix, 64pix], 5pix", "line 2"),
        ("fk5\ncircle(150,-60,30)", "many times larger"),
        ("image\ncircle(64,5,64,5,10,5)", "6 values do not make a circle"),
        ("image\nbox(64,64,9,9,0) & !box(64,64,3,3,0)", "cannot be combined"),
        ("detector\ncircle(64,64,5)", "'detector'"),
        ("-circle(64,64,5)", "only excluded"),
    ],
)
def test_regions_that_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        measure(tmp_path, text)


LABELS = [
    "007",
    "1E5",
    "0",
    "nan",
    "a, b; c",
    "#1",
    "η Car",
    "Tycho's",
    'the "eye"',
    "x=1 text=y",
    "-5",
    "@a",
]


@pytest.mark.parametrize(
    "form",
    ["circle(64,64,5) # color=red text={{{0}}}", "circle[[64pix,64pix],5pix] label={1}{0}{1}, color=red"],
)
def test_labels_stay_as_they_were_typed(tmp_path, form):
    text = "\n".join(form.format(label, "'" if '"' in label else '"') for label in LABELS)
    measure(tmp_path, text, output=tmp_path / "a.ecsv")
    assert list(Table.read(tmp_path / "a.ecsv")["region"]) == LABELS
    measure(tmp_path, text, output=tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        assert [row["region"] for row in csv.DictReader(file)] == [*LABELS[:-2], "'-5", "'@a"]


def antennas(folder, heading, *endings, mark=" "):
    lines = [
        mark.join(["5109243.2", f"{2006797.8 + 50 * n}", "-3239112.7", end]) for n, end in enumerate(endings)
    ]
    (folder / "antennas.txt").write_text("\n".join([heading, *lines]), encoding="utf-8")
    return read_antennas(folder / "antennas.txt")


@pytest.mark.parametrize(
    ("heading", "endings", "mark", "diameters", "names"),
    [
        ("", ["13.5 007", "25 12", "25 1E5"], " ", [13.5, 25, 25], ["007", "12", "1E5"]),
        ("", ["007", "12", "1E5"], " ", [12, 12, 12], ["007", "12", "1E5"]),
        ("", ["25", "25 # dish"], " ", [25, 25], ["A000", "A001"]),
        ("", ["25 a", "15 b"], "\t", [25, 15], ["a", "b"]),
        ("", ["13.5", "nan"], " ", [13.5, 12], ["A000", "nan"]),
        ("", ["m000 13.5", "m001 15"], " ", [13.5, 15], ["m000", "m001"]),
        ("", ['"1"', '"pad #2"'], " ", [12, 12], ["1", "pad #2"]),
        ("", ["13.5 m,Ant 1", ",2"], ",", [13.5, 12], ["Ant 1", "2"]),
        ("# X (m) Y (m) Z (m) name", ["1", "2"], " ", [12, 12], ["1", "2"]),
        ("x;y;z;antenna;dish", ["1;25", "2;15"], ";", [25, 15], ["1", "2"]),
        ("X Y Z diameter", ["25", "15"], " ", [25, 15], ["A000", "A001"]),
    ],
)
def test_antenna_names_and_diameters(tmp_path, heading, endings, mark, diameters, names):
    found = antennas(tmp_path, heading, *endings, mark=mark)
    assert (found.diameters, found.names) == (diameters, names)


def test_ambiguous_antenna_lines_are_refused(tmp_path):
    for endings, cause in (
        (("12", "13"), "12 may be a diameter or a name"),
        (("1 25", "2 25"), "1 may be a diameter or a name"),
        (("0 a", "0 b"), "not a diameter"),
    ):
        with pytest.raises(InputError, match=cause):
            antennas(tmp_path, "", *endings)
    for first in ("#N/A,2006797.8,-3239112.7", "5109243,2;2006797,8;-3239112,7;A"):
        with pytest.raises(InputError, match="line 1"):
            antennas(tmp_path, first, "a", "b")
