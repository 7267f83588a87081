"""Real rows for the benchmarks of heads. Embeddings are made once, and kept in a folder.

    python benchmarks/head_data.py

It needs the embed extra and Debian's dataset-fashion-mnist, wordnet-base and fortunes. The labels
are those of Zalando Research, of Princeton's WordNet 3.0, and of the fortune files' editors.
"""

import os
from functools import cache, wraps
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import sgdcurves as sg

KEPT = Path(os.environ.get("SGDCURVES_BENCHMARK_DATA", Path.home() / ".cache/sgdcurves-benchmarks"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FORTUNES = "art computers definitions law linux literature politics science startrek work"


@cache
def digits():
    x, y = load_digits(return_X_y=True)
    return (x / 16).astype(np.float32), y


@cache
def fashion():
    """The 60,000 training images, and then the 10,000 test images."""
    from sgdcurves.heads.files.readers import read_parts

    x, y = map(np.concatenate, zip(*read_parts(FASHION_MNIST), strict=True))
    return x / np.float32(255), y


def kept(make):
    @cache
    @wraps(make)
    def read():
        path = KEPT / f"{make.__name__}.npz"
        if not path.exists():
            x, y = make()
            KEPT.mkdir(parents=True, exist_ok=True)
            np.savez(path, x=x, y=y)
        return tuple(map(np.array, sg.read_features(path)))

    return read


def definitions(nouns=False):
    lines = Path("/usr/share/wordnet/data.noun").read_text("utf-8").splitlines()
    entries = [
        (words[4].replace("_", " ") if nouns else line.split("| ")[1].split(";")[0], words[1])
        for line in lines
        if "| " in line and (words := line.split())
    ]
    texts, labels = map(np.array, zip(*entries, strict=True))
    files, sizes = np.unique(labels, return_counts=True)
    rows = np.flatnonzero(np.isin(labels, files[np.argsort(sizes)[-10:]]))
    rows = np.random.default_rng(0).permutation(rows)[:16_000]
    return texts[rows].tolist(), labels[rows]


@kept
def glosses():
    """MiniLM on 16,000 definitions of nouns, labelled by the ten largest lexicographer files."""
    texts, labels = definitions()
    return _sentences(texts), labels


@kept
def reworded_glosses():
    """MiniLM on 200 definitions, each also as "Re: …" and "… Thanks.", and then on 1,000 more."""
    return _reworded(*definitions(), MINILM)


@kept
def reworded_nouns():
    """The same with E5 on the nouns alone, which are so short that the affixes move them far."""
    return _reworded(*definitions(nouns=True), "intfloat/e5-small-v2")


def _reworded(texts, labels, model):
    forms = "{}", "Re: {}", "{} Thanks."
    texts = [form.format(text.strip()) for form in forms for text in texts[:200]] + texts[200:1200]
    return _sentences(texts, model), np.r_[np.tile(labels[:200], 3), labels[200:1200]]


@kept
def fortunes():
    """MiniLM on short quotations, labelled by their files."""
    entries = {
        text: name
        for name in FORTUNES.split()
        for text in Path("/usr/share/games/fortunes", name).read_text("utf-8").split("\n%\n")
        if 0 < len(text) < 300
    }
    return _sentences(list(entries)), np.array(list(entries.values()))


@kept
def dinov2():
    """DINOv2-small on 14,000 images of Fashion-MNIST, at 56 pixels."""
    import torch
    from transformers import AutoModel

    network, (x, y) = AutoModel.from_pretrained("facebook/dinov2-small").eval(), fashion()
    rows = []
    with torch.inference_mode():
        for batch in torch.from_numpy(x[:14_000]).reshape(-1, 1, 28, 28).split(100):
            pixels = torch.nn.functional.interpolate((batch - 0.45) / 0.225, 56, mode="bilinear")
            rows.append(network(pixels.expand(-1, 3, -1, -1)).pooler_output.numpy())
    return np.concatenate(rows), y[:14_000]


def _sentences(texts, model=MINILM):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model).encode(texts)


if __name__ == "__main__":
    for source in glosses, reworded_glosses, reworded_nouns, fortunes, dinov2:
        print(*(part.shape for part in source()))
