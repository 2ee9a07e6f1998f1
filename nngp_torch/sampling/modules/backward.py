"""The backward pass of a batch of modules. Inputs may interact, so each output gets a pass of its own."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...primitives import triangles
from ..batch import Batch
from ..tangents import tangent_of
from .weights import Meeting, Weights, nonzero_rows


def scalar_outputs(batch: Batch, output: Tensor) -> Tensor:
    """[draws, P], from [draws, P, ...]: the component along a random unit vector of each network's.

    The mean NTK is then the mean over the outputs, and a single output stays as it is.
    """
    output = output.reshape(*output.shape[:2], -1)
    direction = batch.normals(output.shape[2], 1)
    direction /= direction.norm(dim=1, keepdim=True) * direction[:, :1].sign()
    return (output @ direction)[..., 0]


def backward_pass(
    outputs: Tensor, weights: Weights, probes: list[Tensor], tangent: Tensor
) -> list[list[Tensor]]:
    """Fills `tangent` with the NTK's triangles, and returns ∂f_μ/∂probe by probe and by μ."""
    leaves = list(weights.leaves.values())
    meetings = [each for of_parameter in weights.meetings.values() for each in of_parameter]
    wanted = [*probes, *leaves, *(each.probe for each in meetings)]
    gradients: dict[Tensor, list[Tensor]] = {each: [] for each in wanted}
    for output in outputs.unbind(1):
        of_each = torch.ones_like(output)
        found = torch.autograd.grad(output, wanted, of_each, True, materialize_grads=True)
        for each, gradient in zip(wanted, found):
            gradients[each].append(gradient)
    tangent.zero_()
    for leaf in leaves:
        tangent.add_(triangles.grams(torch.stack(gradients[leaf], 1)))
    for of_parameter in weights.meetings.values():
        tangent.add_(_of_a_lazy_matrix(of_parameter, gradients, outputs.shape[1]))
    return [gradients[probe] for probe in probes]


def _of_a_lazy_matrix(
    meetings: list[Meeting], gradients: dict[Tensor, list[Tensor]], points: int
) -> Tensor:
    lefts, rights = [], []  # for each output, [the rows that it depends on, draws, size]
    for point in range(points):
        pairs = []
        for meeting in meetings:
            delta = gradients[meeting.probe][point]
            rows = nonzero_rows(delta)
            pair = meeting.rows[:, rows], delta[:, rows]
            pairs.append(pair[::-1] if meeting.transposed else pair)
        lefts.append(torch.cat([left for left, _ in pairs], 1).transpose(0, 1))
        rights.append(torch.cat([right for _, right in pairs], 1).transpose(0, 1))
    return tangent_of(*(pad_sequence(side).permute(2, 1, 0, 3) for side in (lefts, rights)))
