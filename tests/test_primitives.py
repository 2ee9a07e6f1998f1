"""Each compiled primitive against its torch twin and a plain formula, and how compiling is kept."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT, normal_inputs
from hypothesis import given
from hypothesis import strategies as st

from nngp_torch.primitives import bases, products, triangles
from nngp_torch.primitives.streams import NetworkSequence

DTYPES = st.sampled_from([torch.float32, torch.float64])
SIZES = st.integers(1, 40) | st.integers(60, 150)


def matrices(count, rows, columns, dtype=torch.float64):
    return normal_inputs(count * rows, columns).view(count, rows, columns).to(dtype)


def both_forms(call):
    with pytest.MonkeyPatch.context() as patch:
        for module in (triangles, bases, products):
            patch.setattr(module, "runs_compiled", lambda array: False)
        by_torch = call()
    return call(), by_torch


def assert_near(actual, expected):
    tolerance = 300 * torch.finfo(actual.dtype).eps * float(expected.abs().max())
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance)


@given(st.integers(1, 7), SIZES, SIZES | st.integers(500, 9000), st.integers(1, 4), DTYPES)
def test_gram_matrices(count, rows, columns, group, dtype):
    a = matrices(count, rows, columns, dtype)
    expected = torch.stack([(part @ part.mT).sum(0) for part in a.double().split(group)])
    for result in both_forms(lambda: triangles.whole(triangles.grams(a, group=group))):
        assert_near(result, expected)


@given(st.integers(1, 40), SIZES, DTYPES)
def test_cholesky_factors(count, rows, dtype):
    a = matrices(count, rows, 2 * rows + 4)
    covariance = 0.5 * a @ a.mT + 0.25
    expected = torch.linalg.cholesky(covariance)
    shares = expected.diagonal(dim1=1, dim2=2) ** 2 / covariance.diagonal(dim1=1, dim2=2)

    def factor():
        least = torch.ones(count, dtype=dtype)
        return triangles.cholesky(triangles.grams(a.to(dtype)), least, 0.5, 0.25), least

    for result, least in both_forms(factor):
        assert_near(result, expected)
        assert_near(least, shares.amin(1))


def test_cholesky_of_silent_and_indefinite_matrices():
    silent = torch.tensor([[4.0, 0, 2], [0, 0, 0], [2, 0, 2]])
    indefinite = torch.tensor([[1.0, 2, 0], [2, 1, 0], [0, 0, 1]])

    def factor():
        least = torch.ones(2)
        return triangles.cholesky(triangles.lower(torch.stack([silent, indefinite])), least), least

    for result, least in both_forms(factor):
        assert result[0].tolist() == [[2, 0, 0], [0, 0, 0], [1, 0, 1]]
        assert least.tolist() == [0.5, 0]


@given(st.integers(96, 400), st.data())
def test_the_least_gap_is_found_anywhere(rows, data):
    a = matrices(1, rows, 40)
    first, second = data.draw(st.permutations(range(rows)))[:2]
    a[0, first] = -3 * a[0, second] + 0.01

    def gap():
        least = torch.ones(1, dtype=torch.float64)
        triangles.lower_to_least_gap(triangles.grams(a), least)
        return least

    for least in both_forms(gap):
        assert torch.allclose(least, 1 + torch.cosine_similarity(a[0, first], a[0, second], dim=0))


@given(st.integers(1, 3), SIZES, SIZES, SIZES, st.booleans(), DTYPES)
def test_products_with_normals(count, rows, rank, columns, is_triangular, dtype):
    """Their normals are read back through an identity matrix."""
    sequence = NetworkSequence(0, (), torch.device("cpu"), 1)
    a = matrices(count, rank, rank).tril() if is_triangular else matrices(count, rows, rank)
    z = sequence.stream(np.arange(count)).product(torch.eye(rank)[None], columns)
    product = sequence.stream(np.arange(count)).product
    assert_near(
        product(a.to(dtype), columns, 0.5, is_triangular=is_triangular), 0.5 * a @ z.double()
    )
    assert len(z.unique()) > 0.99 * z.numel()


@given(st.integers(1, 4), st.integers(1, 20), st.integers(1, 140), SIZES)
def test_products_over_windows(taps, rows, rank, columns):
    sequence = NetworkSequence(0, (), torch.device("cpu"), 1)

    def product(a, reads):
        return sequence.stream(np.arange(2)).product(a, columns, reads=reads)

    # Each tap in turn reads the identity, while the others read the row of zeros below it.
    padded = torch.eye(rank + 1, rank, dtype=torch.float64)[None]
    z = product(padded, torch.block_diag(*[torch.arange(1, rank + 1)] * taps).sub(1) % (rank + 1))
    a = matrices(2, 9, rank)
    reads = torch.randint(9, (taps, rows), generator=torch.Generator().manual_seed(0))
    assert_near(product(a, reads), a[:, reads.T].flatten(2) @ z)
    a[:, -1], reads = 0, torch.where(reads % 2 == 0, 8, reads)  # padding, whose reads are skipped
    assert_near(product(a, reads), a[:, reads.T].flatten(2) @ z)


@given(st.integers(1, 12), st.integers(0, 7), st.integers(40, 90), st.booleans())
def test_new_directions_are_those_of_qr(rows, known, size, may_be_quick):
    a = matrices(3, known + rows, size)
    q, r = torch.linalg.qr(a.mT)
    expected = (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).mT
    least = torch.ones(3, dtype=torch.float64) if may_be_quick else None
    for basis, factor in both_forms(
        lambda: bases.extended(expected[:, :known], a[:, known:], least)
    ):
        assert_near(basis, expected)
        assert_near(factor @ basis, a[:, known:])


def test_dependent_rows_add_no_direction():
    a = matrices(2, 8, 5)
    a[:, 1], a[:, 2], a[:, 4] = 0, 3 * a[:, 0], a[:, 3] + 1e-11 * a[:, 4]
    for basis, factor in both_forms(lambda: bases.extended(None, a, None)):
        assert_near(basis @ basis.mT, torch.tensor([1, 0, 0, 1, 1, 1, 1, 0]).diag().expand(2, 8, 8))
        assert_near(factor @ basis, a)


@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), SIZES, DTYPES)
def test_products_of_few_rows(count, rows, terms, columns, dtype):
    a, b, c = (
        matrices(count, *s, dtype) for s in ((rows, terms), (terms, columns), (rows, columns))
    )

    def results():
        return products.product(a, b), products.product(a, b, c.clone()), products.overlaps(c, b)

    for found in both_forms(results):
        for result, expected in zip(found, (a @ b, c + a @ b, c @ b.mT)):
            assert_near(result, expected)


SCRIPT = """
import logging, numpy as np, torch
from nngp_torch.primitives import triangles
from nngp_torch.primitives.streams import NetworkSequence
logging.basicConfig(level=logging.INFO)
for rows in {sizes}:
    stream = NetworkSequence(0, (), torch.device("cpu"), 1).stream(np.arange(2))
    h = stream.product(torch.ones(1, rows, rows).tril(), 77, is_triangular=True)
    print(*triangles.cholesky(triangles.grams(h), torch.ones(2)).flatten().tolist())
"""


def start(sizes, **environment):
    command = [sys.executable, "-c", SCRIPT.format(sizes=sizes)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, cwd="/", **pipes)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return np.array(out.split(), float), "Compiling" in err


def test_parallel_jobs_compile_once_for_another_processor_from_a_read_only_install(tmp_path):
    shutil.copytree(ROOT / "nngp_torch", tmp_path / "nngp_torch", ignore=lambda *_: ["__pycache__"])
    # Files in the place of the caches' folders stop even root from writing there.
    (tmp_path / "nngp_torch/primitives/compiled/__pycache__").touch()
    (tmp_path / "home").touch()
    elsewhere = {
        "PYTHONPATH": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path),
        "NUMBA_CPU_NAME": "generic",
    }
    first, second = map(finish, [start([19], **elsewhere) for _ in range(2)])
    assert first[1] or second[1]
    later, compiled_again = finish(start([19, 5], **elsewhere))
    assert not compiled_again
    assert later == pytest.approx(finish(start([19, 5]))[0], abs=1e-3)
    assert first[0].tolist() == second[0].tolist() == later[: len(first[0])].tolist()
