import math

import numba
import numpy as np
import pytest
import torch
from laws import Z_BOUND, is_uniform, z_of_mean
from scipy import stats

from nngp_torch.primitives.compiled import normals
from nngp_torch.primitives.compiled import vectors as v
from nngp_torch.primitives.streams import NetworkSequence, TorchStream

CPU = torch.device("cpu")


def stream(networks, seed=1, key=(0,), dtype=torch.float32, device=CPU):
    sequence = NetworkSequence(seed, key, torch.device(device), 2**16, dtype)
    return sequence.stream(np.asarray(networks))


def draw(count, networks=(0,), **options):
    return stream(networks, **options).normals((count,), torch.float64).cpu()


def plain_philox(counter, key):
    for _ in range(10):
        left, right = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        words = (right >> 32) ^ counter[1] ^ key[0], right, (left >> 32) ^ counter[3] ^ key[1], left
        counter, key = [w % 2**32 for w in words], (key[0] + 0x9E3779B9, key[1] + 0xBB67AE85)
    return counter


def bits(key, step, network, count):
    out = np.empty(count + normals.SPARE, np.uint64)
    normals.fill_bits(np.array([*key, step], np.uint64), np.array([network]), count, out)
    return out[:count].view(np.uint32).reshape(-1, 2, 16, 2).transpose(0, 2, 1, 3).reshape(-1, 4)


def test_the_bits_are_philox():
    published = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's answer for zeros
    assert bits((0, 0), 0, 0, 32)[0].tolist() == plain_philox([0] * 4, (0, 0)) == published
    key, network = (0xDEADBEEF, 12345), 2**33 + 7
    expected = [plain_philox([place, 9, 7, 2], key) for place in range(48)]
    assert bits(key, 9, network, 96).tolist() == expected


def test_the_polynomials_give_box_and_mullers_normals():
    key, count = (3, 4), 2**22
    out = np.empty(count + normals.SPARE, np.float32)
    normals.fill_normals(np.array([*key, 1], np.uint64), np.array([5]), count, out)
    words = bits(key, 1, 5, count // 2)
    for_radius, for_angle = words[:, :2].ravel(), words[:, 2:].ravel()
    radius = np.sqrt(-2 * np.log((for_radius + 0.5) / 2**32))
    angle = ((for_angle << 1).view(np.int32) | 1) * (math.pi / 2**32)
    cosine = np.where(for_angle >> 31, -np.cos(angle), np.cos(angle))
    errors = np.abs(out[:count].reshape(-1, 2) - (radius * [np.sin(angle), cosine]).T).max(1)
    assert errors[radius > 0.1].max() < 2e-6  # nearer to zero, float32 rounds the uniform itself
    assert errors.max() < 4e-4


def test_the_series_give_box_and_mullers_normals_in_float64():
    @numba.njit
    def pairs(for_radius, for_angle, out):
        for start in range(0, len(for_radius), 8):
            zero = v.zeros(for_radius, 64)
            words = v.load(for_radius, start, zero), v.load(for_angle, start, zero)
            sines, cosines = normals.double_box_muller(*words)
            v.store(out, 2 * start, v.interleaved(sines, cosines))

    for_radius, for_angle = np.random.default_rng(0).integers(2**64, size=(2, 2**14), dtype="u8")
    for_radius[0], for_radius[1:65] = 0, np.uint64(1) << np.arange(64, dtype="u8")  # the rarest
    out = np.empty((2**14, 2))
    pairs(for_radius, for_angle, out)
    radius = np.sqrt(-2 * np.log((for_radius + 0.5) / 2**64))
    angle = ((for_angle << 1).view(np.int64) | 1) * (math.pi / 2**64)
    cosine = np.where(for_angle >> 63, -np.cos(angle), np.cos(angle))
    assert np.abs(out - (radius * [np.sin(angle), cosine]).T).max() < 1e-14
    assert np.hypot(*out[0]) == pytest.approx(9.49, abs=0.005)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_centred_uniforms_are_the_same_in_either_precision(dtype, device):
    single, double = (
        stream(range(8), dtype=dtype, device=device).centred_uniforms((33, 301), each).cpu()
        for each in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(single.double(), double, rtol=1e-7, atol=0)
    assert is_uniform((double.flatten() + 1) / 2)
    assert not is_uniform((0.95 * double.flatten() + 1) / 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_moments_and_shape(dtype, device):
    z = draw(2**14 + 1, range(128), dtype=dtype, device=device).flatten()
    assert is_uniform(torch.special.ndtr(z))
    assert not is_uniform(torch.special.ndtr(1.01 * z))
    for power in range(1, 7):
        assert z_of_mean(z**power, stats.norm.moment(power)) < Z_BOUND
    assert z_of_mean((1.005 * z) ** 2, 1) > Z_BOUND


def test_tails_against_the_exact_law():
    levels, total, source = np.array([3, 4, 4.5, 5, 5.5]), 2**30, stream(range(16))
    counts = np.zeros(len(levels))
    for _ in range(total // 2**20):
        z = source.normals((2**16,), torch.float32).numpy()
        counts += (np.abs(z[np.abs(z) > 3])[:, None] > levels).sum(0)

    def largest_gap(deviation):
        expected = total * 2 * stats.norm.sf(levels / deviation)
        return np.abs((counts - expected) / expected**0.5).max()

    assert largest_gap(1) < Z_BOUND < largest_gap(1.001)


def test_the_far_tail_reaches_as_far_as_stated():
    """No sample could show this, so the rarest bits are fed in by hand."""

    @numba.njit
    def radii(words, out):
        for start in range(0, len(words), 16):
            zero = v.zeros(words, 64)
            v.store(out, start, normals.box_muller(v.load(words, start, zero), zero, 1.0)[1])

    words, out = np.r_[0:64, 2 ** np.arange(32)].astype(np.uint32), np.empty(96, np.float32)
    radii(words, out)
    assert out == pytest.approx(np.sqrt(-2 * np.log((words + 0.5) / 2**32)), rel=3e-7)
    assert out[0] == pytest.approx(6.76, abs=0.005)


def dependence(a, b):
    """The largest z of correlations among the values and their squares."""
    sides = [[z, (z * z - 1) / 2**0.5] for z in (a, b)]
    return max(float((u.mT @ w).abs().max()) for u in sides[0] for w in sides[1]) / len(a) ** 0.5


def test_lanes_are_independent():
    z = draw(2**22).view(-1, 128)  # two blocks of the generator
    bound = stats.norm.isf(1e-4 / (2 * 3 * 128 * 64))
    both = torch.cat([z, (z * z - 1) / 2**0.5], 1)
    of_two_lanes = torch.eye(128).repeat(2, 2) == 0
    assert (both.T @ both / len(z) ** 0.5)[of_two_lanes].abs().max() < bound
    assert dependence(z[:, :1], (z[:, :1] * z[:, 1:2].sign())) > bound


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_networks_steps_keys_and_seeds_are_independent(dtype, device):
    count, options = 2**16, {"dtype": dtype, "device": device}
    source = stream([0], **options)
    streams = [source.normals((count,), torch.float64).cpu() for _ in range(3)]
    streams += [draw(count, [1, 2, 3, 2**32, 2**32 + 1], **options)]
    streams += [draw(count, seed=seed, **options) for seed in (0, 2, 2**32 + 1)]
    streams += [draw(count, key=key, **options) for key in ((1,), (0, 0))]
    z = torch.cat(streams).T
    for place in range(1, z.shape[1]):
        assert dependence(z[:, :place], z[:, place : place + 1]) < Z_BOUND
    assert dependence(z[:, :1], draw(count, **options).T) > Z_BOUND


@pytest.mark.parametrize("by_torch", [False, True])
def test_a_network_gets_the_same_numbers_in_any_company(by_torch, device):
    sequence = NetworkSequence(3, (7,), torch.device(device), 2**18)

    def numbers(networks):
        networks = np.array(networks)
        source = TorchStream(sequence, networks) if by_torch else sequence.stream(networks)
        factor = torch.ones(1, 3, 5, device=device).tril()
        parts = source.normals((5,), torch.float32), source.uniforms(3), source.product(factor, 70)
        return torch.cat([part.flatten(1) for part in parts], 1)

    every = numbers(range(200))
    for some in ([0], [199], [3, 4, 5], [1, 63, 64, 130]):
        torch.testing.assert_close(numbers(some), every[some], rtol=0, atol=1e-6)
    assert len(every[:, 0].unique()) == 200
