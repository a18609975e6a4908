"""The cases of the group `operators`: each operator alone, at the sizes of real models."""

import pkgutil
from importlib import import_module

from bench.operators import families
from bench.operators.trial import Trial


def all_trials(scale: int = 1) -> list[Trial]:
    """Each file in families/ has `trials(n)`, whose cases hold `n` times the work and keep their order."""
    modules = [
        import_module(f"{families.__name__}.{found.name}")
        for found in pkgutil.iter_modules(families.__path__)
    ]
    return [trial for module in modules for trial in module.trials(scale)]
