"""Small models that together hold every TFLite operator, across its types and options."""

from . import arithmetic, convolution, customs, indexing, movement, recurrent, subgraphs, text
from .case import seed


def all_cases():
    for family in (arithmetic, convolution, customs, indexing, movement, recurrent, subgraphs, text):
        for name, make in vars(family).items():
            if name.endswith("_cases"):
                seed(name)
                yield from make()
