"""What AIRI adds to its network: freezing, flux debiasing and the thresholds against a pedestal."""

import numpy as np
import pytest
import torch
from denoising import CPU, WHITE, noisy_sky

from pfb_airi.interfaces import NoiseLevel
from pfb_airi.priors.constraints import Positive, Signed
from pfb_airi.priors.debiasing import revised_debias
from pfb_airi.priors.freezing import Freezing
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.pedestal import pedestal_heights, pedestal_threshold
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.shelf import Member, open_shelf, shipped

ZERO = torch.zeros(4, 4)


def weights(freezing, misfits, final=True):
    return [freezing.next_weight(ZERO, ZERO + misfit, final) for misfit in misfits]


def test_the_denoiser_freezes_only_at_the_final_level_once_the_fit_stops_improving():
    freezing = Freezing()
    assert all(weights(freezing, [1] * 30, final=False)) and all(weights(freezing, 0.9 ** np.arange(30)))
    stalled = weights(freezing, [1] * 12)
    assert stalled == sorted(stalled, reverse=True) and stalled[0] > 0 == stalled[-1]
    assert not any(weights(freezing, [1e-3])) and torch.equal(freezing.frozen_model, ZERO)
    assert all(weights(freezing, [1], final=False)) and freezing.frozen_model is None


def test_the_frozen_logits_lie_between_choices_that_alternate():
    freezing, sign = Freezing(), 1.0
    while weight := weights(freezing, [1])[0]:
        freezing.add([ZERO + (sign := -sign)], weight)
    swing = 1 / 3  # of a running mean whose weight stays at a half
    assert freezing.logits[0].abs().max() < 0.6 * swing


def test_a_frozen_denoiser_is_a_fixed_contraction_that_a_checkpoint_keeps():
    def make():
        return LearnedPrior(open_shelf("universal"), 300.0, Coverage(*WHITE), Hardware([CPU]))

    prior, (sky, image), model = make(), noisy_sky(48, 48), torch.zeros(48, 48)
    for _ in range(20):
        model = prior.denoiser(model, image, NoiseLevel(), Positive())(image)
    assert not prior.adapting and (model - sky).std() < 0.7 * (image - sky).std()
    (resumed := make()).restore(prior.state())
    later = resumed.denoiser(2 * model, 3 * image, NoiseLevel(), Positive())
    assert torch.equal(later(image), model) and (later(image + 1) - model).norm() < torch.ones(48, 48).norm()


def test_a_blend_of_two_networks_is_recorded():
    """The dirty image's peak chooses one network, and the model's peak then chooses another."""
    members = [Member(level, member.path) for level, member in zip((1e-6, 5e-3), shipped(), strict=True)]
    sky, image = noisy_sky(32, 32)
    prior, names = (
        LearnedPrior(members, 1e7, Coverage(*WHITE), Hardware([CPU])),
        [member.path.name for member in members],
    )
    prior.denoiser(0 * sky, image, NoiseLevel(continuation=2), Positive())
    assert prior.summary()["denoiser_shares"] == {names[0]: 1}
    for _ in range(3):  # the peak is steady from the second
        prior.denoiser(sky / 10, image, NoiseLevel(), Positive())
    left = 1 / 2 * 2 / 3  # what two rounds that do not improve the fit leave of a running mean
    assert prior.summary()["denoiser_shares"] == pytest.approx(
        {names[0]: left, names[-1]: 1 - left}, abs=1e-3
    )
    assert prior.summary()["denoiser"] == names[-1]


@pytest.mark.parametrize("sign", [1, -1])
def test_debiasing_gives_flux_back_to_compact_sources_alone(sign):
    """With H = I and a threshold of 2, every pixel would be 2 too faint."""
    sky = torch.zeros(96, 96)
    sky[10, 10], sky[10, 80], sky[48:, :] = 30, 1.5, 30
    sky, debias, model = sign * sky, None, 0 * sky
    for _ in range(30):
        debias = revised_debias(debias, model, sky, 1.0, 1.0, 0.5)
        before, model = model, Signed().shrink(sky, 2 - debias)
    lost = sign * (sky - model)
    assert torch.allclose(model, before, atol=1e-3) and 0 <= lost[10, 10] < 1.2
    assert (lost[48:] == 2).all() and model[10, 80] == 0


def without_zero_spacing(sky, model, threshold):
    """The fixed point for data that measure everything but the mean, with noise of a fifth of the level."""
    data = sky + 0.2 * torch.randn(sky.shape, generator=torch.Generator().manual_seed(0))
    for _ in range(1000):
        model = Positive().shrink(data - (data - model).mean(), threshold(model))
    return model


def test_the_pedestal_threshold_clears_empty_sky_and_spares_sources():
    sky = torch.zeros(32, 32)
    sky[:8, :8] = 20
    free = without_zero_spacing(sky, 0 * sky, torch.zeros_like)
    held = without_zero_spacing(
        sky, 0 * sky, lambda model: pedestal_threshold(model, *pedestal_heights(0.02, 1.0))
    )
    assert held[8:].mean() < 0.4 * free[8:].mean() and held[:8, :8].mean() == pytest.approx(20, abs=0.2)
    assert pedestal_heights(0.0, 3.0) == (0, 0)  # with a zero spacing, there is no need


def test_a_bright_pedestal_goes_where_the_data_have_errors():
    sky = torch.zeros(32, 32)
    thermal, errors = (
        without_zero_spacing(
            sky,
            sky + 20,
            lambda model, excess=excess: pedestal_threshold(model, *pedestal_heights(0.02, excess)),
        )
        for excess in (1.0, 3.0)
    )
    assert errors.mean() < 0.2 and thermal.mean() > 19  # which might be real emission
