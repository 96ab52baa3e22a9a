"""Embeds sentences with sentence-transformers, before and after `accelerate`."""

import argparse

from sentence_transformers import SentenceTransformer

import tensorweld

SENTENCES = ["A cat sleeps on the sofa.", "Rates rose.", "The kitten is napping on a couch in the afternoon sun."]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    options = parser.parse_args()

    model = SentenceTransformer(options.model)
    expected = model.encode(options.sentences, batch_size=2)
    tensorweld.accelerate(model)
    vectors = model.encode(options.sentences, batch_size=2)

    print(model.similarity(vectors, vectors))
    print(f"Same as PyTorch: {abs(vectors - expected).max() < 1e-5}, to {abs(vectors - expected).max():.1e}")
    print(str(tensorweld.report(model)).partition("\nSteps")[0])


if __name__ == "__main__":
    main()
