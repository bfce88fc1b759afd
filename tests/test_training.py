"""`train`."""

import copy
import json
import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from astropy.io import fits
from scipy import ndimage

import pfb_airi
from pfb_airi.algorithms import AIRI
from pfb_airi.errors import InputError, InterruptError
from pfb_airi.fitting.compact import BRIGHT
from pfb_airi.operators import devices
from pfb_airi.priors import frame
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.debiasing import revised_debias
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.planes import FixedDenoiser
from pfb_airi.priors.shelf import load_denoiser, read_metadata, save_denoiser
from pfb_airi.priors.shrinkage import Shrinkage
from pfb_airi.simulation.skies import procedural_sky
from pfb_airi.simulation.sources import Sources
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Method, Solver
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.state import State
from pfb_airi.solver.stopping import Stopping
from pfb_airi.training import problems, sources
from pfb_airi.training.images import procedural
from pfb_airi.training.loop import Recipe, Trainer
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.muon import orthogonalised
from pfb_airi.training.pool import Pool
from pfb_airi.training.supply import Group, Supply, in_processes
from pfb_airi.training.validation import _PeriodicTerm

DNCNN = {
    "architecture": "dncnn",
    "width": 8,
    "depth": 4,
    "noise_level": 0.01,
    "learning_rate": 3e-3,
    "threads": 1,
}


def test_jacobian_norm_of_a_known_map():
    gains = torch.linspace(0.2, 1.4, 4).view(1, 1, 2, 2)
    assert jacobian_norms(
        lambda x: gains * x, torch.ones(1, 1, 2, 2), 20, torch.Generator()
    ).item() == pytest.approx(1.8, rel=1e-3)


def test_a_dncnn_learns_from_a_folder_and_the_penalty_restrains_it(tmp_path):
    for seed in range(3):
        fits.writeto(
            tmp_path / f"sky{seed}.fits", procedural_sky(np.random.default_rng(seed), 70, 1.0, 0.01) ** 0.3
        )
    free, held = (
        pfb_airi.train(
            output=tmp_path / f"net{weight}.safetensors",
            images=tmp_path,
            steps=200,
            jacobian_weight=weight,
            **DNCNN,
        )["validation"]
        for weight in (0, 1)
    )
    assert free["denoising_error"] < 0.65 and held["largest_jacobian_norm"] < free["largest_jacobian_norm"]
    solved = json.loads((tmp_path / "net1.json").read_text())["validation"]["solver"]
    assert solved["status"] != "diverged" and solved["snr"] > 1  # an empty model scores 0 dB


@pytest.mark.parametrize(("major", "minor"), [(0, 0), (1, 0.4), (7, 3)])
@pytest.mark.parametrize("seed", range(5))
def test_a_training_source_is_where_its_image_is(seed, major, minor):
    x, y, angle = np.random.default_rng(seed).uniform(25, 40, 3)
    source = Sources(*np.array([[x, y, 3, 0, 0, major, minor, angle, 0]]).T)
    image, visibilities = sources.drawn(source, 64)
    assert image.min() >= 0 and image.sum() == pytest.approx(3)
    np.testing.assert_allclose((np.indices(image.shape) * image).sum((1, 2)) / 3, (y, x), atol=0.01)
    exact = source.transform(source.flux, np.fft.rfftfreq(64), np.fft.fftfreq(64))
    assert np.abs(visibilities - exact).max() < (0.03 if major > 1 else 1e-3)


def test_bright_points_are_left_to_the_fitter(monkeypatch):
    def brightest():
        rng, baselines = np.random.default_rng(0), problems.white_sampling().baselines
        found = [sources.sources_in_pixels(rng, np.zeros((64, 64)), baselines, 1.0) for _ in range(30)]
        return max(some.flux[some.major == 0].max(initial=0) for some in found)

    monkeypatch.setattr(sources, "UNFITTED", 0)
    assert BRIGHT / 2 < brightest() < 1.5 * BRIGHT
    monkeypatch.setattr(sources, "UNFITTED", 1)
    assert brightest() > 2 * BRIGHT


def test_rare_peaks_are_added_and_the_noise_keeps_its_spectrum():
    rng, frequency = np.random.default_rng(0), np.fft.fftfreq(256)
    spectrum = (np.hypot(frequency[:, None], frequency[:129]) < 0.2).astype(float)
    noise = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((256, 256))) * spectrum)
    peaked = problems.with_rare_peaks(rng, noise, spectrum)
    counts = [ndimage.label(image > 3.7 * noise.std())[1] for image in (noise, peaked)]
    assert counts[1] - counts[0] == pytest.approx(16, abs=8)  # one in 64² pixels, with Poisson's scatter
    assert peaked.max() < 5.5 * noise.std()
    assert peaked.std() == pytest.approx(noise.std(), rel=0.03)
    assert np.abs(np.fft.rfft2(peaked) * (1 - spectrum)).max() < 1e-9


def test_a_batch_is_debiased_as_each_of_its_images_would_be():
    model, step, before = torch.rand(3, 2, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    model[:, :, 12, 20], noise = 50, torch.tensor([0.2, 0.1]).view(2, 1, 1, 1)
    debias = revised_debias(before.clone(), model, model + step, 1.0, noise, torch.full_like(noise, 0.5))
    assert (debias > before).any()
    for row in range(2):
        images = (part[row, 0] for part in (before, model, model + step))
        torch.testing.assert_close(debias[row, 0], revised_debias(*images, 1.0, float(noise[row]), 0.5))


def test_muon_evens_out_singular_values():
    generator = torch.Generator().manual_seed(0)
    matrices = [
        torch.randn(shape, generator=generator) * scale for shape, scale in (((4, 30), 1e-6), ((9, 5), 9))
    ]
    for matrix, result in zip(matrices, orthogonalised(matrices), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        values = left.T @ result @ right.T
        torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
        assert 0.6 < values.diag().min() < values.diag().max() < 1.25


def deliveries(steps, processes=0):
    rng = np.random.default_rng(0)
    supply = Supply([Group(64, 2, [problems.random_sampling(rng)])] * 9, procedural, 1e3, False)
    return supply.groups[0], in_processes(supply.fill, supply.orders(rng, steps), processes)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_other_processes_make_the_same_problems():
    alone, shared = ([(vars(order), new) for order, new in deliveries(12, count)[1]] for count in (0, 2))
    assert len(alone) == 12
    np.testing.assert_equal(shared, alone)


def test_a_training_step_never_brings_a_value_to_the_cpu():
    """A GPU could not record and replay one that did. On the meta device, tensors have no values to bring."""
    (group, delivered), device = deliveries(1), torch.device("meta")
    pool, network = Pool(group, True, device, faint_cases=True), CompactNetwork(4).to(device)
    pool.renew(*next(delivered))
    pool.step(network, False, 0.1)
    assert all(weight.grad.is_meta for weight in network.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_replayed_steps_on_a_gpu_give_the_cpus_gradients():
    devices.prepare_torch(1)
    first, gradients = CompactNetwork(8), []
    for device in map(torch.device, ("cpu", "cuda")):
        group, delivered = deliveries(5)
        pool, network = Pool(group, True, device), copy.deepcopy(first).to(device)
        for order, new in delivered:
            network.zero_grad(set_to_none=False)
            pool.renew(order, new)
            pool.step(network, False, 0.1)
        gradients.append(torch.cat([weight.grad.flatten().cpu() for weight in network.parameters()]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_compact_training_learns_and_resumes(tmp_path, monkeypatch, caplog):
    options, step = {"width": 8, "noise_level": 1e-3, "threads": 1, "seed": 3}, Trainer.step
    untrained = pfb_airi.train(output=tmp_path / "raw.safetensors", steps=1, jacobian_weight=0.1, **options)[
        "validation"
    ]

    def stopping(trainer):
        if trainer.done == 30:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(trainer)

    with monkeypatch.context() as patch, pytest.raises(InterruptError):
        patch.setattr(Trainer, "step", stopping)
        pfb_airi.train(output=tmp_path / "net.safetensors", steps=80, **options)
    with caplog.at_level("INFO"):
        trained = pfb_airi.train(output=tmp_path / "net.safetensors", steps=80, **options)["validation"]
    assert (
        "resuming at step 31" in caplog.text and trained["solver"]["log_snr"] > untrained["solver"]["log_snr"]
    )
    assert load_denoiser(tmp_path / "net.safetensors").width == 8
    assert json.loads(read_metadata(tmp_path / "net.safetensors")["training"])["seed"] == 3


def test_the_faint_cases_are_for_fine_tuning_and_change_it(tmp_path):
    options = {"steps": 2, "threads": 1, "noise_level": 1e-2, "batch_pixels": 2**12}
    with pytest.raises(InputError, match="--initial"):
        pfb_airi.train(output=(first := tmp_path / "first.safetensors"), faint_cases=True, **options)
    save_denoiser(first, CompactNetwork(4), 1e-2, {})
    weights = []
    for faint in (False, True):
        output = tmp_path / f"{faint}.safetensors"
        assert (
            pfb_airi.train(output=output, initial=first, faint_cases=faint, **options)["training"][
                "faint_cases"
            ]
            is faint
        )
        weights.append(load_denoiser(output).pixels.weight)
    assert weights[1].isfinite().all() and not torch.equal(*weights)


def test_training_advances_its_problems_by_the_solvers_own_round():
    group, delivered = deliveries(1)
    pool = Pool(group, False, torch.device("cpu"))
    pool.renew(*next(delivered))
    batch = {name: value[:1] for name, value in pool._batch().items()}
    batch["x"], batch["x_before"] = batch["sky"] / 2, batch["sky"] / 3
    generator, shapes = (
        torch.Generator().manual_seed(0),
        [(1, frame.CHANNELS, 32 >> j, 32 >> j) for j in range(4)],
    )
    shrinkage = Shrinkage.from_logits(
        [torch.randn(shape, generator=generator) - 3 for shape in [*shapes, (1, 8, 32, 32)]], 1.0
    )
    denoiser = FixedDenoiser(
        lambda planes: Positive().shrink(shrinkage.filtered(planes[None]), shrinkage.threshold)[0]
    )
    prior = SimpleNamespace(adapting=True, denoiser=lambda *_: denoiser)
    data, sky = (
        _PeriodicTerm(batch["dirty"][0], batch["signal"][0], 1.0),
        Sky(batch["x"][0], Components.none()),
    )
    # So late in a run, the momentum has reached its limit.
    state = State(
        sky,
        batch["x_before"][0],
        sky,
        data.residual(sky),
        NoiseModel(),
        Stopping(0, 10**4),
        1.0,
        iteration=1000,
        checked_at=1000,
    )
    schedule = AIRI.schedule.for_norm(group.samplings[0].operator_norm)
    Solver(data, Method(schedule, prior, [Positive()]), state).step()
    pool._advance(batch, shrinkage, batch["dirty"])
    assert (state.sky.planes - sky.planes).abs().max() > 1
    torch.testing.assert_close(batch["x"][0], state.sky.planes, atol=1e-3, rtol=1e-4)


def test_a_resumed_trainer_goes_on_with_its_learning_rate_and_its_mean():
    def trainer(done):
        return Trainer(
            DnCNN(2, 2), Recipe(0.01, 100, 1e-2, 0, 0, False, 0), procedural, torch.device("cpu"), done
        )

    torch.manual_seed(0)
    whole, resumed = trainer(0), trainer(60)
    for _ in range(60):
        whole.step()
    resumed.restore(copy.deepcopy({name: value.detach() for name, value in whole.state().items()}))
    resumed.rng, resumed.generator = (
        copy.deepcopy(whole.rng),
        torch.Generator().set_state(whole.generator.get_state()),
    )
    for run in (whole, resumed):
        run.step()
    assert resumed.optimisers[0].param_groups[0]["lr"] == pytest.approx(4e-3)
    torch.testing.assert_close(resumed.state(), whole.state())
    assert not torch.equal(whole.state()["layers.0.weight/mean"], whole.state()["layers.0.weight/weight"])


@pytest.mark.parametrize("shape", [{"width": 8}, {"depth": 5}, {"architecture": "compact"}])
def test_a_shape_that_the_initial_network_lacks_is_refused(tmp_path, shape):
    save_denoiser(initial := tmp_path / "first.safetensors", DnCNN(4, 3), 0.01, {})
    with pytest.raises(InputError, match=f"--{next(iter(shape))} .* first.safetensors"):
        pfb_airi.train(output=tmp_path / "net.safetensors", initial=initial, steps=1, **shape)
