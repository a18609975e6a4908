"""Each large layer gives a GPU of 32 compute units enough to do. Launches are counted, and not run."""

import re

import pytest
from opencl_layers import LAYERS
from posed_gpu import launches_in, run_posed

UNITS = 32
# Eight warps or four wavefronts: with fewer, a unit mostly waits for memory.
ITEMS_FOR_EACH_UNIT = 256


@pytest.mark.parametrize("discrete", [True, False], ids=["with local memory", "without"])
def test_every_large_layer_fills_the_device(tmp_path, discrete):
    told = run_posed(tmp_path, "opencl_layers.py", units=UNITS, discrete=discrete, idle=True)
    layers = dict(re.findall(r"<layer> (.*?)\n(.*?)<end>", told, re.DOTALL))
    assert list(layers) == list(LAYERS)

    def fills(launch):
        return launch.items >= UNITS * ITEMS_FOR_EACH_UNIT and launch.items // launch.group >= UNITS

    # A layer may also have a small launch, which joins the parts of its work.
    launches = {name: launches_in(text) for name, text in layers.items()}
    assert {name: own for name, own in launches.items() if not any(map(fills, own))} == {}
