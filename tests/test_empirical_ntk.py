"""`empirical_ntk` against plain autograd, one input and one output at a time."""

import copy
from contextlib import nullcontext

import models
import pytest
import torch
from conftest import normal_inputs
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, rnn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import nngp_torch as nngp
from nngp_torch.primitives.long_products import long_overlaps
from nngp_torch.sampling.empirical import api, contraction, gradients, plan

P = 6
VECTORS, SEQUENCES = normal_inputs(P, 6), normal_inputs(P, 36).view(P, 6, 6)
IMAGES = normal_inputs(P, 144).view(P, 4, 6, 6)
TOKENS = torch.randint(5, (P, 3), generator=torch.Generator().manual_seed(0))


def jacobian(module, x, parameters, output):
    rows = []
    for row in range(len(tree_leaves(x)[0])):
        one = tree_map_only(torch.Tensor, lambda each, row=row: each[row : row + 1].clone(), x)
        own = copy.deepcopy(module) if list(module.buffers()) else module
        result = own(**one) if isinstance(x, dict) else own(*tree_leaves(one))
        chosen = [own.get_parameter(name) for name in parameters]
        for value in torch.cat([each.flatten() for each in tree_leaves(output(result))]):
            found = torch.autograd.grad(value, chosen, retain_graph=True, materialize_grads=True)
            rows.append(torch.cat([each.to_dense().flatten() for each in found]))
    return torch.stack(rows).unflatten(0, (row + 1, -1))


def by_autograd(module, x, parameters=None, output=lambda result: result):
    gradients = jacobian(module, x, parameters or dict(module.named_parameters()), output)
    return torch.einsum("aip,bjp->abij", gradients, gradients)


def traced(full):
    return full.diagonal(dim1=2, dim2=3).mean(2)


def assert_close(actual, expected, tolerance=1e-11):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


class Custom(nn.Module):
    """Shapes stand for parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(
                self, name, nn.Parameter(torch.randn(part)) if isinstance(part, tuple) else part
            )

    def forward(self, *arguments):
        return self.function(self, *arguments)


class Doubled(nn.Linear):
    def forward(self, a):
        return super().forward(a).tanh() * self.weight.sum() + self.bias


def linear(outputs=6):
    return nn.Linear(6, outputs)


def mlp():
    return nn.Sequential(linear(), nn.ReLU(inplace=True), linear(), nn.Tanh(), linear(3))


def convnet(*layers):
    return nn.Sequential(*layers, nn.Tanh(), nn.Flatten(), nn.LazyLinear(2))


def triple_the_gradient(layer, given, h):
    h.register_hook(lambda gradient: 3 * gradient)


def hooked():
    module = mlp()
    module[0].register_forward_hook(lambda layer, given, h: h * h + layer.bias)
    module[2].register_forward_pre_hook(lambda layer, given: given[0].sin())
    module[2].register_forward_hook(triple_the_gradient)
    module[4].register_full_backward_hook(lambda *_: None)
    return module


def with_statistics(layer):
    layer.running_mean.normal_(), layer.running_var.uniform_(1, 2), layer.weight.data.normal_()
    return layer.eval()


def tied_head():
    module = Custom(
        lambda m, x: m.head(m.table(x).tanh().mean(1)), table=nn.Embedding(5, 6), head=linear(5)
    )
    module.head.weight = module.table.weight
    return module


def experts(m, x):
    h, is_first = torch.zeros_like(x), x[:, 0] > 0
    h[is_first], h[~is_first] = m.a(x[is_first]), m.b(x[~is_first])
    return h.tanh()


def sorted_inside(m, x):
    order = x[:, 0].argsort()
    return m.b(m.a(x[order]).tanh()[order.argsort()])


def packed(m, x):
    lengths = 1 + (x[:, :, 0] > 0).sum(1).clamp(max=5)
    return m.gru(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1]


def sequence_first(m, x):
    h = m.a(x.transpose(0, 1)).relu_()
    return m.norm(m.attention(h, h, h)[0])[-1]


# Those whose parameters all have a simple form.
REGULAR = {
    "mlp": (mlp, VECTORS),
    "sequences": (lambda: nn.Sequential(mlp(), nn.Flatten(), nn.Linear(18, 1)), SEQUENCES),
    "squeezed": (lambda: Custom(lambda m, x: m.a(x).tanh().squeeze(), a=linear(1)), VECTORS),
    "reused": (lambda: Custom(lambda m, x: m.a(m.a(x).tanh()), a=linear()), VECTORS),
    "transposed": (lambda: Custom(lambda m, x: m.a(x).tanh() @ m.a.weight, a=linear(4)), VECTORS),
    "on the left": (lambda: Custom(lambda m, x: (m.w @ x.T).tanh().T, w=(3, 6)), VECTORS),
    "scaled": (
        lambda: Custom(
            lambda m, x: torch.addmm(m.b, x, m.w, beta=2, alpha=3).add(m.c, alpha=4).tanh() * m.g,
            **{"b": (2,), "w": (6, 2), "c": (1, 2), "g": ()},
        ),
        VECTORS,
    ),
    "unused": (lambda: Custom(lambda m, x: m.a(x), a=linear(), b=linear()), VECTORS),
    "hooks": (hooked, VECTORS),
    "writes to x": (lambda: nn.Sequential(nn.ELU(inplace=True), linear()), VECTORS),
    "two heads": (lambda: Custom(lambda m, x: (m.a(x), [m.b(x)]), a=mlp(), b=linear(2)), VECTORS),
    "convolutions": (
        lambda: convnet(
            nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
            with_statistics(nn.BatchNorm2d(4)),
            nn.Conv2d(4, 6, (2, 3), stride=(2, 1), padding=2, dilation=2, groups=2),
            nn.GroupNorm(2, 6),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 3, 2),
        ),
        IMAGES,
    ),
    "conv1d": (lambda: convnet(nn.Conv1d(6, 6, 3, padding="same", groups=6)), SEQUENCES),
    "conv3d": (lambda: convnet(nn.Conv3d(1, 2, 3, stride=2)), IMAGES[:, None]),
    "conv transpose": (
        lambda: convnet(nn.ConvTranspose2d(4, 2, 2, (2, 1), 1, (1, 1), groups=2, dilation=2)),
        IMAGES,
    ),
    "frames": (
        lambda: Custom(
            lambda m, x: m.a(x.transpose(0, 1).reshape(-1, 1, 6, 6)).view(4, -1, 2).tanh().sum(0),
            a=nn.Conv2d(1, 2, 6),
        ),
        IMAGES,
    ),
    "tokens": (lambda: convnet(nn.Embedding(50, 4, padding_idx=1)), TOKENS),
    "few tokens": (lambda: convnet(nn.Embedding(5, 4, padding_idx=0)), TOKENS),
    "tied head": (tied_head, TOKENS),
    "positions": (
        lambda: Custom(
            lambda m, x: (m.a(x + m.at) * m.first.expand(len(x), -1, -1)).tanh().sum(1),
            **{"a": linear(2), "at": (6, 6), "first": (1, 1, 2)},
        ),
        SEQUENCES,
    ),
    "sequence first": (
        lambda: Custom(
            sequence_first, a=linear(), attention=nn.MultiheadAttention(6, 2), norm=nn.LayerNorm(6)
        ),
        SEQUENCES,
    ),
    "checkpoint": (
        lambda: Custom(lambda m, x: checkpoint(m.a, x, use_reentrant=False), a=mlp()),
        VECTORS,
    ),
}
IRREGULAR = {
    "subclass": (lambda: nn.Sequential(Doubled(6, 6), nn.PReLU(), linear(2)), VECTORS),
    "weight norm": (lambda: convnet(parametrizations.weight_norm(linear())), VECTORS),
    "spectral norm": (lambda: convnet(parametrizations.spectral_norm(linear())), VECTORS),
    "two matrices": (lambda: Custom(lambda m, x: x @ (m.u @ m.v), u=(6, 6), v=(6, 2)), VECTORS),
    "complex": (
        lambda: Custom(lambda m, x: torch.fft.irfft(torch.fft.rfft(x) * m.w + m.b), w=(4,), b=(4,)),
        VECTORS,
    ),
    "experts": (lambda: Custom(experts, a=linear(), b=linear()), VECTORS),
    "sorted": (lambda: Custom(sorted_inside, a=linear(), b=linear(2)), VECTORS),
    "instance norm": (lambda: convnet(nn.InstanceNorm2d(4, affine=True)), IMAGES),
    "lstm": (lambda: nn.LSTM(6, 2, 2, batch_first=True), SEQUENCES[:, :2]),
    "packed": (lambda: Custom(packed, gru=nn.GRU(6, 2)), SEQUENCES),
    "cross attention": (
        lambda: Custom(
            lambda m, x, y: m.a(y[:, None], x, x, need_weights=False)[0],
            a=nn.MultiheadAttention(6, 2, batch_first=True),
        ),
        (SEQUENCES, VECTORS),
    ),
}


def built(name):
    torch.manual_seed(0)
    build, x = (REGULAR | IRREGULAR)[name]
    module = build().double()
    module(*(each.clone() for each in tree_leaves(x)))  # for the lazy layers
    return module, x


@pytest.mark.parametrize("name", REGULAR | IRREGULAR)
def test_it_is_autograds(name, monkeypatch):
    module, x = built(name)
    expected = by_autograd(module, x)
    if name in REGULAR:
        monkeypatch.delattr(gradients, "_fill_by_autograd")
    for is_explicit in (False, True):
        monkeypatch.setattr(plan, "gradients_are_cheaper", lambda *_, answer=is_explicit: answer)
        assert_close(nngp.empirical_ntk(module, x, trace=False), expected)
        assert_close(nngp.empirical_ntk(module, x), traced(expected))


@pytest.mark.parametrize("name", models.MODELS)
def test_library_models(name):
    torch.manual_seed(0)
    build, x = models.MODELS[name]
    module = build(8).double().eval()

    def output(result):
        first = result if isinstance(result, torch.Tensor) else result[0]
        return (first.transpose(0, 1) if name == "encoder" else first).flatten(1)[:, -3:]

    actual = nngp.empirical_ntk(module, x, trace=False, output=output)
    # Llama normalises in float32.
    assert_close(actual, by_autograd(module, x, output=output), 1e-5 if name == "llama" else 1e-11)


@pytest.mark.parametrize("name", ["sequences", "tokens", "subclass"])
@pytest.mark.parametrize("room", [1, 6000])
def test_blocks_change_nothing(name, room, monkeypatch):
    module, x = built(name)
    expected = by_autograd(module, x)
    monkeypatch.setattr(api, "HELD_BYTES", room)
    monkeypatch.setitem(contraction._TILE_ROWS, "cpu", 4)
    for trace, whole in ((False, expected), (True, traced(expected))):
        assert_close(nngp.empirical_ntk(module, x, None, trace), whole)
        assert_close(nngp.empirical_ntk(module, x, x[1:3], trace), whole[:, 1:3])
        assert_close(nngp.empirical_ntk(module, x[:1], x, trace), whole[:1])


def test_the_gradients_held_stay_within_the_room(monkeypatch):
    module, sizes = built("convolutions")[0], []

    def measured(*arguments, **keywords):
        found = gradients.room_for(*arguments, **keywords)
        parts = [found.explicit, *found.activations.values(), *found.deltas.values()]
        sizes.append(sum(each.nbytes for each in parts))
        return found

    monkeypatch.setattr(api, "room_for", measured)
    monkeypatch.setattr(api, "HELD_BYTES", 2**16)
    nngp.empirical_ntk(module, normal_inputs(40, 144).view(-1, 4, 6, 6))
    assert 2**15 < sum(sizes) <= 2**16


@pytest.mark.parametrize("trace", [True, False])
def test_many_inputs_in_float32(trace, device):
    torch.manual_seed(0)
    module, x = (
        nn.Sequential(nn.Linear(70, 90), nn.Tanh(), nn.Linear(90, 2)),
        normal_inputs(601, 70),
    )
    actual = nngp.empirical_ntk(module.to(device), x.numpy(), trace=trace)
    assert (actual.dtype, actual.device) == (torch.float32, torch.device(device))
    assert torch.equal(actual, actual.T if trace else actual.permute(1, 0, 3, 2))
    expected = by_autograd(module.cpu().double(), x[::20])
    assert_close(actual[::20, ::20].cpu(), traced(expected) if trace else expected, 1e-5)


@pytest.mark.parametrize(("rows", "threads"), [(7, 1), (203, 3), (333, 1), (333, 3)])
def test_compiled_overlaps_are_torchs(rows, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    a, b = normal_inputs(rows, 1031), normal_inputs(195, 1031, seed=1)
    assert_close(long_overlaps(a, b), a @ b.T)
    assert_close(long_overlaps(a, a, is_lower=True).tril(), (a @ a.T).tril())


def test_inputs_of_two_lengths():
    module = Custom(lambda m, x: m.a(x).tanh().mean(1), a=nn.Linear(6, 40)).double()
    short = SEQUENCES[:2, :1]
    expected = traced(by_autograd(module, torch.cat([short.expand(-1, 6, -1), SEQUENCES])))
    assert_close(nngp.empirical_ntk(module, short, SEQUENCES), expected[:2, 2:])


def test_subsets_of_parameters():
    module, x = built("mlp")
    expected = traced(by_autograd(module, x, ["0.weight", "0.bias", "4.bias"]))
    module[0].requires_grad_(False)
    for chosen in (["0", "4.bias"], ["0.", "0.bias", module[4].bias]):
        assert_close(nngp.empirical_ntk(module, x, parameters=chosen), expected)
    rest = nngp.empirical_ntk(module, x, parameters=module[2:].parameters())
    assert_close(nngp.empirical_ntk(module, x), rest)
    assert_close(nngp.empirical_ntk(module, x, parameters="4.bias"), torch.ones(P, P))
    assert not module[0].weight.requires_grad


@pytest.mark.parametrize(
    "mode", [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_any_mode_leaves_the_module_as_it_was(mode):
    def build():
        torch.manual_seed(0)
        table = nn.Embedding(5, 6, max_norm=1)
        return nn.Sequential(table, parametrizations.spectral_norm(linear()), nn.Tanh(), linear(1))

    expected = nngp.empirical_ntk(build(), TOKENS)
    with mode():
        module = build()
        before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
        identities = list(map(id, module.parameters()))
        assert torch.equal(nngp.empirical_ntk(module, TOKENS.clone()), expected)
    assert all(torch.equal(each, before[name]) for name, each in module.state_dict().items())
    assert all(each.grad is None and each.requires_grad for each in module.parameters())
    assert list(map(id, module.parameters())) == identities
    assert module.training
    assert torch.equal(torch.get_rng_state(), generator)


def after(function):
    return Custom(lambda m, x: function(m.a(x)), a=linear())


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (nn.Sequential(linear(), nn.BatchNorm1d(6)), {}, r"interact; call module.eval\(\)"),
        (nn.BatchNorm1d(6, track_running_stats=False).eval(), {}, "track_running_stats"),
        (after(functional.dropout), {}, r"random numbers.*module.eval\(\)"),
        (after(lambda h: h - h.mean(0).detach()), {}, "changes with the other inputs"),
        (nn.GRU(6, 2), {"output": lambda result: result[0]}, "batch_first"),
        (after(torch.sum), {}, "for one input and"),
        (after(lambda h: h.argmax(1)), {}, "no tensor of floats"),
        (after(torch.sqrt), {}, "NaN"),
        (mlp().requires_grad_(False), {}, "no parameter that requires grad"),
        (mlp(), {"parameters": "0.wieght"}, "did you mean 0.weight"),
        (mlp(), {"parameters": torch.ones(3)}, "no parameter of the module"),
        (mlp(), {"x2": VECTORS[:0]}, "x2 must have a row"),
        (nn.Linear(5, 1), {}, "fails on one or two rows of x .*cannot be multiplied"),
        (torch.tanh, {}, "must be an nn.Module"),
    ],
)
def test_refusals(module, options, message):
    generator = torch.get_rng_state()
    with pytest.raises(ValueError, match=message):
        nngp.empirical_ntk(module, VECTORS, **options)
    assert torch.equal(torch.get_rng_state(), generator)
