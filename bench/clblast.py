"""CLBlast as an engine, for a model of one MatMul or Conv. It runs on the device that `opencl` picks."""

import ctypes
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np
import onnx

from bench.cases import Array, Tensors
from bench.engines import Engine, Session

LIBRARY = "libclblast.so.1"
CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL = 4, 0xFFFFFFFF
CL_DEVICE_NAME, CL_DEVICE_VERSION = 0x102B, 0x102F
CL_MEM_COPY_HOST_PTR = 32
ROW_MAJOR, NOT_TRANSPOSED, CROSS_CORRELATION = 101, 111, 151


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL or CLBlast gave status {status}")


def sizes(*numbers: int) -> list[c_size_t]:
    return [c_size_t(number) for number in numbers]


class Device:
    """The first GPU, or else the first device. Its objects last as long as the process."""

    def __init__(self) -> None:
        self.cl = ctypes.CDLL("libOpenCL.so.1")
        platforms, count = (c_void_p * 16)(), c_uint()
        check(self.cl.clGetPlatformIDs(len(platforms), platforms, byref(count)))
        self.id = c_void_p()
        for kind in (CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL):
            for platform in platforms[: count.value]:
                if not self.id:
                    self.cl.clGetDeviceIDs(c_void_p(platform), c_uint64(kind), 1, byref(self.id), None)
        self.context = self.create("Context", None, 1, byref(self.id), None, None)
        self.queue = self.create("CommandQueue", self.context, self.id, c_uint64(0))

    def create(self, kind: str, *arguments: object) -> c_void_p:
        function = getattr(self.cl, f"clCreate{kind}")
        function.restype = c_void_p
        status = ctypes.c_int()
        made = c_void_p(function(*arguments, byref(status)))
        check(status.value)
        return made

    def text(self, name: int) -> str:
        value = ctypes.create_string_buffer(1024)
        check(self.cl.clGetDeviceInfo(self.id, name, c_size_t(len(value)), value, None))
        return value.value.decode()

    def upload(self, array: Array) -> c_void_p:
        flags = c_uint64(CL_MEM_COPY_HOST_PTR)
        return self.create("Buffer", self.context, flags, c_size_t(array.nbytes), c_void_p(array.ctypes.data))

    def download(self, buffer: c_void_p, array: Array) -> Array:
        place = c_void_p(array.ctypes.data)
        check(
            self.cl.clEnqueueReadBuffer(self.queue, buffer, 1, *sizes(0, array.nbytes), place, 0, None, None)
        )
        return array


def describe_device() -> str:
    device = Device()
    return f"{device.text(CL_DEVICE_NAME)}, {device.text(CL_DEVICE_VERSION)}"


_devices: list[Device] = []  # CLBlast keeps its programs by context, so all models share one.


class Layer:
    """Operands go to the device at the first run, and stay. Later runs move nothing."""

    def __init__(self, path: str, through_im2col: bool) -> None:
        if not _devices:
            _devices.append(Device())
        self.device = _devices[0]
        self.blas = ctypes.CDLL(LIBRARY)
        self.graph = onnx.load(path).graph
        self.through_im2col = through_im2col
        self.result = np.empty(
            [axis.dim_value for axis in self.graph.output[0].type.tensor_type.shape.dim], "f"
        )
        self.y = self.device.upload(self.result)
        self.calls: list[Callable[[], int]] = []

    def add_call(self, routine: str, *arguments: object) -> None:
        function = getattr(self.blas, f"CLBlastS{routine}")
        self.calls.append(lambda: int(function(*arguments, byref(self.device.queue), None)))

    def add_product(self, a: c_void_p, b: c_void_p, m: int, n: int, k: int) -> None:
        operands = (c_float(1), a, *sizes(0, k), b, *sizes(0, n), c_float(0), self.y, *sizes(0, n))
        self.add_call("gemm", ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, *sizes(m, n, k), *operands)

    def add_convolution(self, image: Array, weights: Array) -> None:
        x, w, start = self.device.upload(image), self.device.upload(weights), c_size_t(0)
        lists = {attribute.name: attribute.ints for attribute in self.graph.node[0].attribute}
        geometry = sizes(*image.shape[1:], *weights.shape[2:], *lists["pads"][:2], *lists["strides"], 1, 1)
        filters, pixels, depth = len(weights), self.result[0, 0].size, weights[0].size
        if not self.through_im2col:
            self.add_call(
                "convgemm",
                CROSS_CORRELATION,
                *geometry,
                *sizes(filters, 1),
                x,
                start,
                w,
                start,
                self.y,
                start,
            )
            return
        patches = x
        if weights[0, 0].size > 1 or pixels != image[0, 0].size:
            patches = self.device.upload(np.zeros(depth * pixels, "f"))
            self.add_call("im2col", CROSS_CORRELATION, *geometry, x, start, patches, start)
        self.add_product(w, patches, filters, pixels, depth)

    def run(self, inputs: Tensors) -> None:
        if not self.calls:
            constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self.graph.initializer}
            x, w = ((inputs | constants)[name] for name in self.graph.node[0].input)
            if self.graph.node[0].op_type == "Conv":
                self.add_convolution(x, w)
            else:
                self.add_product(self.device.upload(x), self.device.upload(w), len(x), w.shape[1], len(w))
        for call in self.calls:
            check(call())
        check(self.device.cl.clFinish(self.device.queue))


def load(_module: Any, path: str, _threads: int, options: Mapping[str, Any]) -> Session:
    layer = Layer(path, **options)
    return Session(layer, layer.run, lambda _: {"y": layer.device.download(layer.y, layer.result)})


GEMM = Engine("CLBlast's GEMM", __name__, load, {"through_im2col": True})
CONVGEMM = Engine("CLBlast's Convgemm", __name__, load, {"through_im2col": False})
