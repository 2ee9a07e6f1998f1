"""Sampling an unmodified GPT-2, against building and running it."""

from functools import partial

import torch
from timing import best_seconds, figure, seconds_for_a_network, table

import nngp_torch as nngp

TARGETS = {768: 30, 2048: 150}  # by width
TOKENS = torch.randint(1000, (2, 9), generator=torch.Generator().manual_seed(0))


def gpt2(width):
    """With a small vocabulary, so that the peer's time goes into the blocks."""
    from transformers import GPT2Config, GPT2Model

    sizes = {"n_embd": width, "n_head": width // 64, "n_layer": 2, "n_positions": 32}
    return GPT2Model(GPT2Config(**sizes, vocab_size=1000, bos_token_id=0, eos_token_id=0))


@torch.no_grad()
def built_and_run(width, device):
    """The last layer's kernel of one network."""
    with torch.device(device):
        a = gpt2(width)(TOKENS.to(device)).last_hidden_state.flatten(1)
    return (a @ a.T / a.shape[1]).cpu()


def modules(settings):
    """Networks a second. Ours includes reading the module, once in each call."""
    rows, net = [], nngp.FromModule(gpt2)
    for width, target in ({128: None} if settings.quick else TARGETS).items():
        draw = partial(nngp.estimate, net, TOKENS, width, device=settings.device)
        ours = seconds_for_a_network(draw, 8 * settings.budget)
        peer = best_seconds(partial(built_and_run, width, settings.device), 2 * settings.budget)
        rates = [figure(1 / ours), figure(1 / peer), f"{figure(peer / ours)}×"]
        rows.append([f"{width:,}", *rates, f"{target}×" if target else ""])
    return table(["N", "ours", "building and running it", "ratio", "target"], rows)
