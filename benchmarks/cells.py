"""Simulated single-cell counts: 8% non-zero, with varying depth, and 100 pairs of genes that share a program."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from scipy import optimize, sparse

NON_ZERO_FRACTION = 0.08
DEPTH_LOG_SD = 0.5
GENE_LOG_SD = 1.2
MAX_PAIR_COUNT = 100
LINKED_GENE_MEAN = 0.3  # of a gene in a pair
CHUNK_CELLS = 2**25


def get_true_pairs(p):
    """Return the indices (pairs, 2) of the linked genes."""
    return np.arange(2 * min(MAX_PAIR_COUNT, p // 10)).reshape(-1, 2)


def iterate_chunks(n, p, seed=0):
    """Yield the counts as CSR matrices of consecutive cells."""
    rng = np.random.default_rng(seed)
    pairs = len(get_true_pairs(p))
    means = rng.lognormal(0, GENE_LOG_SD, p - 2 * pairs)
    depths = rng.lognormal(0, DEPTH_LOG_SD, 200)[:, None]
    expected_non_zero_count = NON_ZERO_FRACTION * p - 2 * pairs * 0.25
    means *= optimize.brentq(
        lambda scale: -np.expm1(-scale * depths * means).mean(axis=0).sum() - expected_non_zero_count, 1e-4, 10
    )
    gene_lookup = 2 * pairs + np.repeat(
        np.arange(len(means), dtype=np.int32), np.rint(means / means.sum() * 2**22).astype(int)
    )
    step = max(CHUNK_CELLS // p, 1)

    def draw_chunk(chunk_start):
        # Independent Poisson counts are a Poisson number of reads, each of a random gene.
        rng = np.random.default_rng([seed, chunk_start])
        size = min(step, n - chunk_start)
        depth = rng.lognormal(0, DEPTH_LOG_SD, size)
        starts = np.concatenate([[0], rng.poisson(depth * means.sum()).cumsum()]).astype(np.int32)
        reads = gene_lookup[rng.integers(len(gene_lookup), size=starts[-1])]
        unlinked = sparse.csr_matrix((np.ones(len(reads), np.float32), reads, starts), (size, p))
        unlinked.sum_duplicates()
        programs = rng.gamma(1.0, size=(size, pairs)).repeat(2, axis=1)
        linked = sparse.csr_matrix(rng.poisson(LINKED_GENE_MEAN * depth[:, None] * programs).astype(np.float32))
        linked.resize(size, p)
        return unlinked + linked

    chunk_starts = range(0, n, step)
    workers = os.cpu_count()
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(chunk_starts), workers):
            yield from pool.map(draw_chunk, chunk_starts[start : start + workers])


def simulate_counts(n, p, seed=0):
    return sparse.vstack(list(iterate_chunks(n, p, seed)), format="csr")


def write_h5ad(path, n, p, seed=0):
    """Write the counts chunk by chunk."""
    import anndata
    import h5py

    obs, var = (pd.DataFrame(index=np.arange(size).astype(str)) for size in (n, p))
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    parts = iterate_chunks(n, p, seed)
    with h5py.File(path, "a") as file:
        anndata.io.write_elem(file, "X", next(parts), dataset_kwargs={"indptr_dtype": np.int64})
        for part in parts:
            anndata.io.sparse_dataset(file["X"]).append(part)


def count_recovered_pairs(network):
    """Count the edges that are linked pairs, and the other edges."""
    source, target = (
        network.edges[end].map(dict(zip(network.nodes["name"], network.nodes.index, strict=True)))
        for end in ("source", "target")
    )
    found = {(min(pair), max(pair)) for pair in zip(source.tolist(), target.tolist(), strict=True)}
    true = set(map(tuple, get_true_pairs(len(network.nodes)).tolist()))
    return {"planted found": len(found & true), "others": len(found - true)}
