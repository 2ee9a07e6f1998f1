"""Hamiltonian Monte Carlo for N(0, I) × evidence, which rotates the Gaussian part exactly.

So the step size answers to the evidence alone, and not to the number of weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...primitives.streams import Stream

_QUARTER_TURN = math.pi / 2  # without data, this gives an independent draw
_ACCEPTANCE = 0.65
_MOST_STEPS = 512  # in a trajectory
_MOST_RANDOM_STEPS = 64  # between recorded states, where there is no force
_JITTER = 0.4  # of the step, so that no mode's period matches the trajectory
_OWN_TUNING, _SHARED_TUNING = 48, 32  # iterations of the two stages of `warm_up`
_TUNING_AT_A_LENGTH = 8  # iterations after which the first stage's trajectories double


@dataclass(frozen=True)
class Target:
    """Functions of positions [chains, size]. Only the energy must be exact for the chain to be."""

    energy: Callable[[Tensor], Tensor]  # −log evidence [chains]
    slope: Callable[[Tensor], Tensor] | None  # its gradient; None for a step function


class State(NamedTuple):
    position: Tensor
    energy: Tensor
    slope: Tensor

    @classmethod
    def at(cls, position: Tensor, target: Target) -> "State":
        slope = target.slope(position) if target.slope else torch.zeros_like(position)
        return cls(position, target.energy(position), slope)


class Tuning(NamedTuple):
    step: Tensor  # the angle of one step, [chains]
    steps: int  # in a trajectory
    trajectories: int = 1  # from one recorded state to the next

    @classmethod
    def of(cls, step: Tensor, target: Target, most_steps: int = _MOST_STEPS) -> "Tuning":
        steps = math.ceil(_QUARTER_TURN / float(step.median()))
        if target.slope is None:  # a random walk, which needs the square of that
            return cls(step, 1, min(steps**2, most_steps, _MOST_RANDOM_STEPS))
        return cls(step.clamp(max=_QUARTER_TURN / steps), min(steps, most_steps))

    @property
    def cost(self) -> int:
        return self.steps * self.trajectories


def _squares(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=1, dtype=torch.float64).square()


def _trajectory(
    state: State, target: Target, tuning: Tuning, stream: Stream
) -> tuple[State, Tensor]:
    position, slope = state.position, state.slope
    momentum = stream.normals((position.shape[1],), position.dtype)
    jitter, threshold = stream.uniforms(2).unbind(1)
    angle = (tuning.step * (1 + _JITTER * (2 * jitter - 1)))[:, None].to(position.dtype)
    cosine, sine = angle.cos(), angle.sin()
    before = state.energy + (_squares(position) + _squares(momentum)) / 2
    for step in range(tuning.steps):
        momentum.addcmul_(angle, slope, value=-1 if step else -0.5)
        turned = (position * cosine).addcmul_(sine, momentum)
        momentum.mul_(cosine).addcmul_(sine, position, value=-1)
        position = turned
        slope = target.slope(position) if target.slope else slope
    momentum.addcmul_(angle, slope, value=-0.5)
    energy = target.energy(position)
    after = energy + (_squares(position) + _squares(momentum)) / 2
    chance = (before - after).clamp(max=0).exp().nan_to_num(0.0)
    accepted = threshold < chance
    moved = State(
        torch.where(accepted[:, None], position, state.position),
        torch.where(accepted, energy, state.energy),
        torch.where(accepted[:, None], slope, state.slope),
    )
    return moved, chance


def advance(state: State, target: Target, tuning: Tuning, stream: Stream) -> tuple[State, Tensor]:
    """The next state to record, and each chain's mean chance of acceptance on the way."""
    total = torch.zeros_like(state.energy)
    for _ in range(tuning.trajectories):
        state, chance = _trajectory(state, target, tuning, stream)
        total += chance
    return state, total / tuning.trajectories


def warm_up(state: State, target: Target, stream: Stream, most_steps: int) -> tuple[State, Tuning]:
    """From prior draws to the posterior, with a step that is accepted often enough.

    Each chain first finds its own step, on trajectories that grow, since the way in may be far stiffer
    than the posterior. Then they share one, which settles as the gain falls.
    """
    step = torch.full_like(state.energy, 0.1)
    for iteration in range(_OWN_TUNING):
        longest = min(most_steps, 4 * 2 ** (iteration // _TUNING_AT_A_LENGTH))
        state, chance = advance(state, target, Tuning.of(step, target, longest), stream)
        gain = 1.5 if iteration < _OWN_TUNING // 2 else 0.5
        step = (step * (gain * (chance - _ACCEPTANCE)).exp()).clamp(max=_QUARTER_TURN)
    step = step.log().mean().exp().expand_as(step)
    most_steps = min(most_steps, _MOST_STEPS)
    for iteration in range(_SHARED_TUNING):
        state, chance = advance(state, target, Tuning.of(step, target, most_steps), stream)
        gain = 3 / (iteration + 4)
        step = (step * (gain * (chance.mean() - _ACCEPTANCE)).exp()).clamp(max=_QUARTER_TURN)
    return state, Tuning.of(step, target, most_steps)
