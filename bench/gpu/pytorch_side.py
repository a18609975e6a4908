"""Runs nets in eager PyTorch for pytorch_side.cpp, with the target's own Python, which may be as old as 3.8.

A request is a line: the name of a method of Server, and its argument. An answer is a line that starts with
"+", or with "-" for an error.
"""

from __future__ import annotations

import array
import importlib
import math
import os
import statistics
import sys
import time
import warnings
from typing import Any, BinaryIO

torch: Any = None
F: Any = None


def rms_norm(x: Any, scale: Any) -> Any:
    if hasattr(F, "rms_norm"):
        return F.rms_norm(x, scale.shape, scale, 1e-5)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * scale


def rotate(x: Any, cosines: Any, sines: Any) -> Any:
    first, second = x.chunk(2, -1)
    return torch.cat((first * cosines - second * sines, first * sines + second * cosines), -1)


def attend(queries: Any, keys: Any, values: Any) -> Any:
    # Nothing is masked, so the heads that share keys can be rows of one head.
    rows = queries.reshape(1, keys.shape[1], -1, queries.shape[-1])
    return F.scaled_dot_product_attention(rows, keys, values).reshape(queries.shape)


class Server:
    def __init__(self, requests: BinaryIO) -> None:
        global torch, F
        torch, F = importlib.import_module("torch"), importlib.import_module("torch.nn.functional")
        torch.set_grad_enabled(False)
        # TF32 keeps 10 bits, so it is no peer of float32.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        present = [
            kind for kind in ("cuda", "xpu") if hasattr(torch, kind) and getattr(torch, kind).is_available()
        ]
        self.device = present[0] if present else "cpu"
        self.gpu = getattr(torch, self.device) if present else None
        self.requests = requests
        self.names: dict[str, Any] = {}
        self.dtype = torch.float32
        self.last: Any = None

    def describe(self) -> str:
        return f"{torch.__version__} on {self.gpu.get_device_name() if self.gpu else 'the CPU'}"

    def start(self, dtype: str) -> str:
        self.names = {"torch": torch, "F": F, "rms_norm": rms_norm, "rotate": rotate, "attend": attend}
        self.dtype = getattr(torch, dtype)
        return "yes" if self.gpu or dtype == "float32" else "no"

    def array(self, name_and_sizes: str) -> str:
        name, *sizes = name_and_sizes.split()
        shape = [int(size) for size in sizes]
        values = torch.frombuffer(bytearray(self.requests.read(4 * math.prod(shape))), dtype=torch.float32)
        self.names[name] = values.reshape(shape).to(self.device, self.dtype, copy=True)
        return ""

    def define(self, body: str) -> str:
        exec(f"def forward(): {body}", self.names)
        return ""

    def time(self, seconds: str) -> str:
        times: list[float] = []
        end = time.perf_counter() + float(seconds)
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self.last = self.names["forward"]()
            if self.gpu:
                self.gpu.synchronize()
            times.append(time.perf_counter() - start)
        return str(statistics.median_low(times))

    def result(self, _: str) -> bytes:
        return array.array("f", self.last.flatten().tolist()).tobytes()


def serve(requests: BinaryIO, answers: BinaryIO) -> None:
    def reply(sign: str, answer: str | bytes) -> None:
        line = str(len(answer)) if isinstance(answer, bytes) else " ".join(answer.split())
        answers.write(f"{sign}{line}\n".encode() + (answer if isinstance(answer, bytes) else b""))
        answers.flush()

    try:
        server = Server(requests)
        reply("+", server.describe())
    except Exception as error:
        reply("-", str(error))
        return
    for request in requests:
        method, _, argument = request.decode().strip().partition(" ")
        try:
            reply("+", getattr(server, method)(argument))
        except Exception as error:
            reply("-", str(error))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with os.fdopen(os.dup(1), "wb") as private_output:
        os.dup2(2, 1)  # What a library prints must not pass for an answer.
        serve(sys.stdin.buffer, private_output)
