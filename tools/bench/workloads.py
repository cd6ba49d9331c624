"""The benchmark data sets, built once and kept as .npy files in a cache folder."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(os.environ.get("STREAMKM_BENCH", Path.home() / ".cache/streamkm-bench"))


def mixture(n: int, d: int, groups: int = 100, seed: int = 0) -> np.ndarray:
    """Unit Gaussians around means that are drawn with a spread of 1.5."""
    rng = np.random.default_rng(seed)
    means = 1.5 * rng.standard_normal((groups, d), np.float32)
    rows = rng.standard_normal((n, d), np.float32)
    rows += means[rng.integers(groups, size=n)]
    return rows


def sift(step: int = 4) -> np.ndarray:
    """SIFT descriptors on a dense grid over the photos that scikit-image ships."""
    import cv2
    from skimage import color, data, util

    photos = "astronaut brick camera chelsea coffee coins grass gravel moon rocket"
    parts = []
    for name in (*photos.split(), "hubble_deep_field"):
        photo = getattr(data, name)()
        grey = util.img_as_ubyte(color.rgb2gray(photo)) if photo.ndim == 3 else photo
        height, width = grey.shape
        grid = [(x, y) for y in range(8, height - 8, step) for x in range(8, width - 8, step)]
        parts.append(cv2.SIFT_create().compute(grey, [cv2.KeyPoint(x, y, 8) for x, y in grid])[1])
    return np.concatenate(parts)


def fashion() -> np.ndarray:
    """Fashion-MNIST's training images, from Debian's dataset-fashion-mnist."""
    with gzip.open("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz") as images:
        return np.frombuffer(images.read(), np.uint8, offset=16).reshape(-1, 784)


def tokens() -> np.ndarray:
    """The word embeddings of a multilingual sentence model."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as weights:
        return weights.get_tensor("embeddings.word_embeddings.weight")


def gcide() -> tuple[Any, np.ndarray]:
    """The TF-IDF of a dictionary's paragraphs, from Debian's dict-gcide, and its terms."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    with gzip.open("/usr/share/dictd/gcide.dict.dz", "rt", errors="replace") as file:
        paragraphs = [text for text in file.read().split("\n\n") if len(text) > 80]
    vectorizer = TfidfVectorizer(min_df=3, stop_words="english")
    return vectorizer.fit_transform(paragraphs), vectorizer.get_feature_names_out()


WORKLOADS: dict[str, tuple[Callable[[], np.ndarray], int]] = {
    "narrow": (lambda: mixture(4_000_000, 16), 64),
    "sift": (sift, 256),
    "fashion": (fashion, 100),
    "tokens": (tokens, 1024),
}
LARGE: dict[str, tuple[Callable[[], np.ndarray], int]] = {
    "sift3m": (lambda: sift(step=1), 65_536),
    "many": (lambda: mixture(16_000_000, 64, groups=10_000), 1_048_576),
}


def load(name: str) -> tuple[np.ndarray, int]:
    """The float32 rows of a workload, and its k."""
    build, k = (WORKLOADS | LARGE)[name]
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, np.asarray(build(), np.float32))
    return np.load(path), k
