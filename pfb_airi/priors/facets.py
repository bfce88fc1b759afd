"""Running a convolutional function on overlapping facets, with the result of the whole image."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import torch
from torch import Tensor


def _spans(length: int, largest: int, multiple: int) -> list[tuple[int, int]]:
    count = -(-length // max(multiple, largest // multiple * multiple))
    step = -(-length // (count * multiple)) * multiple
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def over_facets(
    function: Callable[..., list[Tensor]],
    images: Sequence[Tensor],
    size: int,
    reach: int,
    multiple: int,
    devices: Sequence[torch.device],
) -> list[Tensor]:
    """`function(*images)`, facet by facet, with the facets dealt out to the devices.

    Images are [1, 1, H, W]. Results may be coarser by a factor that divides `multiple`, and must
    not depend on pixels further away than `reach`.
    """
    height, width = images[0].shape[-2:]
    first, *others = facets = list(product(_spans(height, size, multiple), _spans(width, size, multiple)))
    if not others:
        return function(*images)
    results: list[Tensor] = []

    @torch.no_grad()
    def work(device: torch.device, share: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
        for (top, bottom), (left, right) in share:
            y, x = max(0, top - reach), max(0, left - reach)
            cut = [image[..., y : bottom + reach, x : right + reach].to(device) for image in images]
            for index, part in enumerate(function(*cut)):
                k = cut[0].shape[-1] // part.shape[-1]
                if index == len(results):
                    shape = 1, part.shape[1], height // k, width // k
                    layout, first_device = torch.channels_last, images[0].device
                    results.append(
                        torch.empty(shape, dtype=part.dtype, device=first_device, memory_format=layout)
                    )
                inner = part[..., (top - y) // k : (bottom - y) // k, (left - x) // k : (right - x) // k]
                results[index][..., top // k : bottom // k, left // k : right // k] = inner

    if len(devices) == 1:
        work(devices[0], facets)
    else:
        work(devices[0], [first])  # which makes the results, before threads share them
        with ThreadPoolExecutor(len(devices)) as threads:
            list(threads.map(work, devices, (others[i :: len(devices)] for i in range(len(devices)))))
    return results
