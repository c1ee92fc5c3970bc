"""Sketches: low-rank Gaussian mixtures that summarise the states of a class, and sampling from them."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.cluster.vq import kmeans2

# At most one direction is kept per this many samples, so that the samples cannot be reconstructed from a sketch.
SAMPLES_PER_DIRECTION = 4
MIN_CLASS_SAMPLES = 4
MIN_SAMPLES_PER_GAUSSIAN = 64
MAX_SAMPLES_PER_GAUSSIAN = 1000


class ClassSketch(NamedTuple):
    """A Gaussian mixture for one class, with the mixture weights in `shares`.

    The rows of each Gaussian are its mean and then its principal directions, scaled by their standard deviations.
    """

    gaussians: Sequence[np.ndarray]
    shares: Sequence[float] = (1.0,)


def fit_class_sketch(states: np.ndarray, rank: int, gaussian_count: int = 1) -> ClassSketch:
    """Fit one Gaussian per k-means cluster of `states`. A small class gets fewer than `gaussian_count`."""
    aligned = _align_phases(states)
    clusters = _find_clusters(aligned, min(gaussian_count, len(states) // MIN_SAMPLES_PER_GAUSSIAN)) or [aligned]
    sizes = np.array([len(cluster) for cluster in clusters])
    storage_dtype = np.complex64 if np.iscomplexobj(states) else np.float32
    gaussians = [_fit_gaussian(cluster, rank).view(states.dtype).astype(storage_dtype) for cluster in clusters]
    return ClassSketch(gaussians, (sizes / sizes.sum()).tolist())


def _align_phases(states: np.ndarray) -> np.ndarray:
    """Align the arbitrary global phase of each state with the dominant eigenvector, and return a real view."""
    dominant = states[0]
    for _ in range(8):
        dominant = np.einsum("b,bi->i", np.einsum("bi,i->b", states.conj(), dominant), states)
        dominant /= np.linalg.norm(dominant)
    overlaps = np.einsum("bi,i->b", states.conj(), dominant)
    phases = np.where(overlaps == 0, 1, np.sign(overlaps))
    return (states * phases[:, None]).view(float)


def _find_clusters(rows: np.ndarray, cluster_count: int) -> list[np.ndarray]:
    """Split `rows` by k-means, and drop the small clusters, whose means would be close to single samples."""
    if cluster_count < 2:
        return []
    with warnings.catch_warnings(action="ignore"):  # It warns of empty clusters.
        _, assignments = kmeans2(rows, rows[np.arange(cluster_count) * (len(rows) // cluster_count)], minit="matrix")
    clusters = [rows[assignments == index] for index in range(cluster_count)]
    return [cluster for cluster in clusters if len(cluster) >= SAMPLES_PER_DIRECTION * MIN_CLASS_SAMPLES]


def _fit_gaussian(rows: np.ndarray, rank: int) -> np.ndarray:
    """Return the mean of `rows`, followed by at most `rank` scaled principal directions."""
    mean = rows.mean(axis=0)
    _, singular_values, directions = np.linalg.svd(rows - mean, full_matrices=False)
    direction_count = min(rank, len(rows) // SAMPLES_PER_DIRECTION - 1)
    # A singular vector's sign depends on the BLAS build and would change every sample, so a reference fixes it.
    reference = np.random.default_rng(0).normal(size=len(mean))
    signs = np.copysign(1, directions[:direction_count] @ reference)
    scales = (signs * singular_values[:direction_count])[:, None] / np.sqrt(len(rows))
    return np.vstack([mean, scales * directions[:direction_count]])


def sample_from_sketches(
    sketches: Sequence[ClassSketch], samples_per_class: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `samples_per_class` normalised states from each sketch, and their labels."""
    parts = []
    for sketch in sketches:
        for rows, count in zip(sketch.gaussians, rng.multinomial(samples_per_class, sketch.shares), strict=True):
            parts.append(rows[0] + rng.normal(size=(count, len(rows) - 1)) @ rows[1:])
    states = np.concatenate(parts)
    labels = np.repeat(np.arange(len(sketches)), samples_per_class)
    return states / np.linalg.norm(states, axis=1, keepdims=True), labels


def store_sketches(sketches: Sequence[ClassSketch], memory: dict[str, np.ndarray], prefix: str) -> None:
    """Write each sketch to `memory` as `prefix/label`, with further Gaussians and their weights below that key."""
    for label, (gaussians, weights) in enumerate(sketches):
        memory.update(zip(_list_gaussian_keys(prefix, label, len(gaussians)), gaussians, strict=True))
        if len(weights) > 1:
            memory[f"{prefix}/{label}/shares"] = np.array(weights)


def load_sketches(memory: dict[str, np.ndarray], prefix: str, class_count: int) -> list[ClassSketch]:
    """Read the sketches that `store_sketches` wrote under `prefix`."""
    sketches = []
    for label in range(class_count):
        weights = list(memory.get(f"{prefix}/{label}/shares", [1.0]))
        keys = _list_gaussian_keys(prefix, label, len(weights))
        sketches.append(ClassSketch([memory[key] for key in keys], weights))
    return sketches


def _list_gaussian_keys(prefix: str, label: int, gaussian_count: int) -> list[str]:
    return [f"{prefix}/{label}", *(f"{prefix}/{label}/{index}" for index in range(1, gaussian_count))]
