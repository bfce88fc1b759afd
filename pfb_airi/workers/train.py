"""`train`: make a denoiser, with checkpoints, and report on it."""

import hashlib
import logging
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import torch

from pfb_airi.errors import InputError, InterruptError
from pfb_airi.io import checkpoints
from pfb_airi.io.atomic import staged, write_json
from pfb_airi.io.claims import current_claim
from pfb_airi.operators import devices
from pfb_airi.options.making import TrainOptions
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.shelf import Member, Trainable, load_denoiser, save_denoiser
from pfb_airi.progress import progress
from pfb_airi.resources import available_threads
from pfb_airi.signals import deferred_termination
from pfb_airi.training import images
from pfb_airi.training.loop import Recipe, Trainer
from pfb_airi.training.problems import SkyMaker
from pfb_airi.training.validation import validate
from pfb_airi.version import VERSION

log = logging.getLogger(__name__)
BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**19}
DEFAULTS = {"compact": (2e-3, 0.0), "dncnn": (1e-4, 0.01)}  # learning rate, Jacobian weight


def _network(options: TrainOptions) -> Trainable:
    if options.initial:
        return load_denoiser(options.initial)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        return (
            DnCNN(options.width or 64, options.depth or 20)
            if options.architecture == "dncnn"
            else CompactNetwork(options.width or 32)
        )


def _check_shape(network: Trainable, options: TrainOptions) -> None:
    """Refuse a shape that was asked for and that the network does not have, as when --initial sets it."""
    depth = len(network.layers) if isinstance(network, DnCNN) else "fixed"
    for name, own in (("architecture", network.architecture), ("width", network.width), ("depth", depth)):
        if getattr(options, name) not in (None, own):
            source = options.initial.name if options.initial else f"a {network.architecture} network"
            raise InputError(f"--{name} {getattr(options, name)}: the {name} of {source} is {own}")


def run(options: TrainOptions) -> dict[str, Any]:
    if options.output.suffix != ".safetensors":
        raise InputError(f"--output {options.output}: the name must end in .safetensors")
    if options.faint_cases and not options.initial:
        raise InputError("--faint-cases is for fine-tuning: give --initial too")
    for output in (options.output, options.output.with_suffix(".json")):
        current_claim().check_replaceable(output)
    threads = options.threads or available_threads()
    device, network = devices.choose_devices(options.device)[0], _network(options)
    # Beside a GPU, the other cores make the problems. Without one, they are better spent on the network.
    processes = threads - 1 if device.type == "cuda" else 0
    devices.prepare_torch(threads - processes)
    _check_shape(network, options)
    rate, penalty = DEFAULTS[network.architecture]
    penalty = penalty if options.jacobian_weight is None else options.jacobian_weight
    recipe = Recipe(
        options.noise_level,
        options.steps,
        options.learning_rate or rate,
        penalty,
        options.seed,
        bool(options.initial),
        options.batch_pixels or BATCH_PIXELS[device.type],
        options.faint_cases,
    )
    # With faint fields in a long fine-tuning, a network spreads a haze round faint emission.
    bare = options.initial and not options.faint_cases
    generated = partial(images.procedural, faint_share=0.0) if bare else images.procedural
    skies: SkyMaker = (
        images.from_folder(options.images, options.exponentiation) if options.images else generated
    )
    settings: dict[str, Any] = {"version": VERSION, **vars(recipe), "skies": "procedural"}
    if options.images:
        files = images.fits_files(options.images)
        digest = hashlib.sha256(
            b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)
        ).hexdigest()
        settings |= {
            "skies": f"{len(files)} FITS images",
            "skies_sha256": digest,
            "exponentiation": options.exponentiation,
        }
    if options.initial:
        settings |= {
            "initial": options.initial.name,
            "initial_sha256": Member.from_file(options.initial).checksum,
        }

    path, key = options.output.with_name(f"{options.output.stem}.checkpoint"), repr([settings, network])
    tensors, values = checkpoints.load(path, key, str(device)) or ({}, {"done": 0})
    trainer = Trainer(network, recipe, skies, device, values["done"], processes)
    losses = deque[float](maxlen=500)
    if tensors:
        trainer.restore(tensors)
        log.info("resuming at step %d", trainer.done)
    with (
        deferred_termination() as stop,
        progress("train", recipe.steps, "steps", start=trainer.done) as report,
    ):
        while trainer.done < recipe.steps:
            losses.append(trainer.step())
            report(trainer.done, f"loss {np.mean(losses):.3f}")
            if stop.is_set() or trainer.done % options.checkpoint_every == 0 or trainer.done == recipe.steps:
                checkpoints.save(path, key, trainer.state(), {"done": trainer.done})
            if stop.is_set():
                raise InterruptError(f"stopped at step {trainer.done}; run the same command to resume")
    with staged() as stage:
        save_denoiser(written := stage(options.output), trainer.average, recipe.noise_level, settings)
        result = {"training": settings, "validation": validate(Member(recipe.noise_level, written), device)}
        write_json(stage(options.output.with_suffix(".json")), result)
    path.unlink()
    log.info("validation: %s", result["validation"])
    return result
