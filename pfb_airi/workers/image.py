"""`image`: init, grid, a solver and restore, in one process."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pfb_airi.algorithms import choose_algorithm
from pfb_airi.core import Geometry
from pfb_airi.errors import InputError, PfbAiriError
from pfb_airi.io import images, stores
from pfb_airi.io.atomic import staged, write_json
from pfb_airi.io.claims import current_claim
from pfb_airi.operators.devices import choose_devices
from pfb_airi.options import imaging
from pfb_airi.options.declare import narrow, recorded
from pfb_airi.options.reading import InitOptions
from pfb_airi.priors.shelf import open_shelf
from pfb_airi.products.primary_beam import check_choice
from pfb_airi.products.starting_model import open_starting_model
from pfb_airi.runs import results, solving
from pfb_airi.runs.job import check_lines, check_selfcal, read_mask
from pfb_airi.runs.memory import check_memory
from pfb_airi.workers import grid, init, restore


def run(options: imaging.ImageOptions) -> dict[str, Any]:
    vis, gridded = (
        options.vis or Path(f"{options.prefix}.vis"),
        options.grid or Path(f"{options.prefix}.grid"),
    )
    # Check the options of every step now, so that a mistake is not found only after hours of work.
    if vis == gridded:
        raise InputError("--vis and --grid must differ")
    claim = current_claim()
    for path in (vis, gridded):
        claim.hold(path, writing=True)
        claim.stores.append(path)
    kinds = [*grid.KINDS, *results.KINDS, "image", *["image-pb", "model-pb"] * bool(options.primary_beam)]
    layout: dict[str, Any] = {"stokes": options.stokes, "cube": options.cube}
    images.check_writable(options.prefix, kinds, options.bands or 2, *results.other_files(options), **layout)
    algorithm = choose_algorithm(options.algorithm, options.plain)
    check_selfcal(options)
    check_lines(options, options.bands, options.stokes)
    members = open_shelf(options.denoiser) if algorithm.uses_shelf else []
    stores.check_replaceable(gridded, stores.GRID)
    check_choice(options.primary_beam)
    if not options.scheduler:
        choose_devices(options.device)
        if options.size:
            check_memory(algorithm, Geometry(*options.size, 0.0), 0, options.bands or 2, options)

    existed = vis.exists()
    timings = {"init": init.run(narrow(options, InitOptions, vis=vis))["seconds"]}
    try:
        store = stores.VisStore.open(vis)
        bands = len(store.bands)
        kinds += ["image-pb", "model-pb"] * (store.observation.pointings > 1) + [
            *images.MOMENTS
        ] * options.cube
        images.check_writable(options.prefix, kinds, bands, **layout)
        check_lines(options, bands, options.stokes)
        if not options.scheduler:
            geometry = grid.choose_geometry(store, options)
            check_memory(algorithm, geometry, max(band.samples for band in store.bands), bands, options)
            options = replace(options, size=(geometry.width, geometry.height), scale=geometry.cell)
            read_mask(options.mask, geometry)
            if options.initial_model:
                open_starting_model(options.initial_model, geometry, bands)
        timings["grid"] = grid.run(narrow(options, imaging.GridOptions, vis=vis, grid=gridded))["seconds"]
    except PfbAiriError:
        if not existed:
            vis.unlink()
        raise
    summary = solving.solve(
        narrow(options, imaging.AiriOptions if members else imaging.UsaraOptions, grid=gridded), members
    )
    timings |= summary["timings"]
    timings["restore"] = restore.run(narrow(options, imaging.RestoreOptions, grid=gridded))["seconds"]
    summary |= {"timings": timings, "options": recorded(options) | {"vis": str(vis), "grid": str(gridded)}}
    with staged() as stage:
        write_json(stage(images.after(options.prefix, "summary.json")), summary)
    return summary
