"""Drives tests/armnn/photo_server.cpp as Immich drives its library: through ctypes, from several threads.

One process can't hold both Arm NN and Marquet's layer, so call these in one of their own.
"""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_char_p, c_uint, c_void_p

import numpy as np


class Wishes(ctypes.Structure):
    _fields_ = [
        ("backend", c_char_p),
        ("allows_float16", c_bool),
        ("saves", c_bool),
        ("cached_network", c_char_p),
    ]


def write_model(library, path, filters):
    write = ctypes.CDLL(library).write_model
    write.restype = c_bool
    assert write(bytes(path), c_void_p(filters.ctypes.data))


def serve(library, path, images, backend, allows_float16=False, cached_network=None, threads=1, profile=None):
    """Each image's outputs. Each thread loads the model, and runs its share of the images."""
    calls = ctypes.CDLL(library)
    calls.start.restype = c_void_p
    calls.execute.restype = c_bool
    server = c_void_p(calls.start(bytes(path.with_name("tuning.csv"))))
    saves = cached_network is not None and not cached_network.exists()
    if saves:
        cached_network.touch()
    wishes = Wishes(backend.encode(), allows_float16, saves, cached_network and bytes(cached_network))

    def shapes(network, of_input):
        sizes = (c_uint * 6)()
        for index in itertools.count():
            if not (rank := calls.shape(server, network, c_bool(of_input), index, sizes)):
                return
            yield tuple(sizes[:rank])

    def execute(network, image, profile_path=None):
        assert list(shapes(network, True)) == [image.shape]
        outputs = [np.full(shape, np.nan, np.float32) for shape in shapes(network, False)]
        memory = (c_void_p * (1 + len(outputs)))(*(array.ctypes.data for array in [image, *outputs]))
        assert calls.execute(server, network, memory, profile_path)
        return outputs

    with ThreadPoolExecutor(threads) as pool:
        networks = list(
            pool.map(lambda _: calls.load(server, bytes(path), ctypes.byref(wishes)), range(threads))
        )
        assert min(networks) >= 0
        results = list(pool.map(execute, itertools.cycle(networks), images))
    if profile:
        execute(networks[0], images[0], bytes(profile))
    for network in networks:
        calls.unload(server, network)
    calls.stop(server)
    return results
