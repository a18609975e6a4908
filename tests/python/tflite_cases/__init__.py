"""Small models that together hold every TFLite operator, across its types and options."""

from . import arithmetic, convolution, indexing, movement, recurrent, subgraphs
from .case import seed


def all_cases():
    for family in (arithmetic, convolution, indexing, movement, recurrent, subgraphs):
        for name, make in vars(family).items():
            if name.endswith("_cases"):
                seed(name)
                yield from make()
