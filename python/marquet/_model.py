from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

from . import _core
from ._buffer import Buffer
from ._builder import Builder, Call, replay
from ._decoder import Decoder, integer
from ._errors import Error, InvalidInput, InvalidModel
from ._futures import Courier, RunFuture, await_delivery
from ._options import Options, Path, absolute, backend_settings, cache_folder, input_shapes, plugin_paths
from ._subgraph import Subgraph
from ._tables import Table, TableReader
from ._tensors import TensorInfo, tensor_info

# What a model can be loaded from again: an absolute path, a file's content, or a builder's calls.
Recipe = str | bytes | list[Call]

_STEP_FIELDS = ("name", "op", "backend", "kernel", "start", "seconds", "flops")


class Context:
    """One stream of runs with its own state, from `Model.context`. Its runs take turns."""

    def __init__(
        self, model: _core.Model, context: _core.Context | None, tables: TableReader, may_copy: bool
    ) -> None:
        self._model = model
        self._context = context
        self._tables = tables
        self._may_copy = may_copy
        self._courier = Courier()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a context's state can't be pickled: pickle its model, and make a new context")

    def run(
        self,
        inputs: Mapping[str, Any] | Table,
        *,
        outputs: Sequence[str] | None = None,
        out: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Runs the model without the GIL, and returns arrays by name, which no later run overwrites.

        Quantised tensors go in and out as raw integers, sequences as lists, and empty optionals as None.
        Strings are arrays of `str` objects, a map is a dict, and ZipMap gives a list of dicts.

        Args:
            inputs: NumPy or DLPack arrays or buffers, read in place. Numbers and lists take the input's type.
                Or a table with a column for each input: a DataFrame, a structured array, an Arrow table or a
                dict of columns.
            outputs: The tensors wanted, intermediate ones too. By default, the model's outputs.
            out: The caller's arrays or buffers to write some of them into.
            timeout: Seconds after which the run ends with `Cancelled`.
        """
        earlier = self._courier.latest
        # Even a call that finds no table would show in the time of the smallest models.
        tables = self._tables
        feeds = inputs if type(inputs) is dict and not tables.takes_dicts else tables.feeds(inputs)
        arrays = self._model.run(self._context, feeds, outputs, out, timeout, self._may_copy)
        if earlier is not None:
            await_delivery(earlier)
        return arrays

    def submit(
        self,
        inputs: Mapping[str, Any] | Table,
        *,
        outputs: Sequence[str] | None = None,
        out: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Future[dict[str, Any]]:
        """Queues a `run`, and at once returns a future for what that returns or raises.

        Runs end in the order of the calls, later ones to `run` and `reset` included, and those of any models
        that share memory take effect in that order. The timeout counts from this call.

        Input arrays are copied, so you may refill them. These are used in place, and are the run's until it
        is done: buffers, descriptors, `out`, an input that overlaps the `out` of this or an unfinished run,
        and all inputs under `zero_copy="require"`.
        """
        out = dict(out) if isinstance(out, Mapping) else out
        run: _core.Submission | Error
        try:
            feeds = self._tables.feeds(inputs)
            run = self._model.submit(self._context, feeds, outputs, out, timeout, self._may_copy)
        except Error as error:
            run = error.with_traceback(None)
        future = RunFuture(self._courier, run, out)
        self._courier.add(future)
        return future

    def reset(self) -> None:
        """Returns the state to its start."""
        earlier = self._courier.latest
        (self._context or self._model).reset()
        if earlier is not None:
            await_delivery(earlier)


class Model(Context):
    """A model from `load`, with a state of its own.

    Every method is thread-safe. Runs of a stateless model go in parallel; those of a stateful one take turns.
    A copy shares the weights and plans. A pickle holds the path or the bytes that the model was loaded from
    and its options, and is refused once that file has changed. Both start with a fresh state.
    """

    def __init__(
        self, native: _core.Model, recipe: Recipe, options: Options, signature: str | None = None
    ) -> None:
        may_copy = options.zero_copy != "require"
        super().__init__(native, None, TableReader(native, may_copy), may_copy)
        self._recipe = recipe
        self._options = options
        self._signature = signature  # Chosen after loading. The options' shapes are for the one loaded.
        self._known_fingerprint: int | None = None

    @property
    def inputs(self) -> list[TensorInfo]:
        """What `run` takes."""
        return [tensor_info(row) for row in self._model.inputs()]

    @property
    def overridable_inputs(self) -> list[TensorInfo]:
        """What `run` also takes, in place of a value in the file."""
        return [tensor_info(row) for row in self._model.overridable_inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """What `run` returns by default."""
        return [tensor_info(row) for row in self._model.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """The file's own key-value metadata."""
        return self._model.metadata()

    def graph(self) -> Subgraph:
        """The graph as imported. Any tensor that it names can be asked of a run."""
        return Subgraph(self._model.graph())

    def allocate(self, name: str, shape: Sequence[int] | None = None) -> Buffer:
        """An uninitialised buffer for an input or output, in the memory and layout that its backend wants.

        It needs a `shape` if the model's is open.
        """
        sizes = None if shape is None else [integer("shape", size) for size in shape]
        return Buffer(self._model.allocate(name, sizes))

    def context(self) -> Context:
        """An independent `run`, `submit` and `reset` with a fresh state, for streaming models."""
        return Context(self._model, self._model.context(), self._tables, self._may_copy)

    def signature(self, name: str) -> Model:
        """Another signature of the same TFLite file, on the same weights and variables."""
        if not isinstance(name, str):
            raise InvalidInput(f"a signature is chosen by its name, not by {name!r}")
        return Model(self._model.signature(name), self._recipe, self._options, name)

    def decoder(self, max_length: int | None = None, *, inputs: Mapping[str, Any] | None = None) -> Decoder:
        """A new conversation with a language model, whose cache, mask and position inputs it finds itself.

        Args:
            max_length: The most tokens that it may hold. The model's own limit applies as well.
            inputs: Those that stay the same at each step, such as an encoder's result. They are copied.
        """
        most = None if max_length is None else integer("max_length", max_length)
        return Decoder(self._model.decoder(most, {} if inputs is None else inputs))

    def explain(
        self, shapes: Mapping[str, Sequence[int]] | None = None, *, descriptors: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Where each node runs and why not elsewhere, each copy and its cause, and the memory plan.

        An open size that `shapes` doesn't give is taken as 1. `descriptors` names the inputs and outputs that
        runs will bring from `from_descriptor`.
        """
        names = [descriptors] if isinstance(descriptors, str) else list(descriptors)
        report: dict[str, Any] = json.loads(self._model.explain(dict(shapes or {}), names))
        return report

    def profile(self, inputs: Mapping[str, Any] | Table) -> list[dict[str, Any]]:
        """Times one warm run, leaving the state alone.

        Each step has `name`, `op`, `backend`, `kernel`, `start`, `seconds` and `flops`.
        """
        rows = self._model.profile(self._tables.feeds(inputs))
        return [dict(zip(_STEP_FIELDS, row, strict=True)) for row in rows]

    def __copy__(self) -> Model:
        return Model(self._model.clone(), self._recipe, self._options, self._signature)

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (
            self._recipe,
            self._options,
            self._fingerprint() if isinstance(self._recipe, str) else None,
            self._signature,
        )

    def _fingerprint(self) -> int:
        if self._known_fingerprint is None:
            self._known_fingerprint = self._model.fingerprint()
        return self._known_fingerprint

    def __repr__(self) -> str:
        inputs, outputs = ([tensor.name for tensor in side] for side in (self.inputs, self.outputs))
        return f"<marquet.Model from {inputs} to {outputs}>"


def _reload(
    recipe: Recipe, options: Options, fingerprint: int | None = None, signature: str | None = None
) -> Model:
    """Pickles name this function and its arguments."""
    if isinstance(recipe, str):
        native = _core.Model.from_path(recipe, options.native(), None)
    elif isinstance(recipe, bytes):
        native = _core.Model.from_bytes(recipe, options.native(), None)
    else:
        native = _core.Model.from_builder(replay(recipe), options.native(), None)
    model = Model(native, recipe, options)
    if fingerprint is not None and model._fingerprint() != fingerprint:
        raise InvalidModel(
            f"{recipe!s}: the file or its external data has changed since the pickled model was loaded"
        )
    return model if signature is None else model.signature(signature)


def load(
    source: Path | bytes | bytearray | memoryview | Builder,
    *,
    backends: Sequence[str] = ("cpu",),
    threads: int | None = None,
    precision: Literal["f32", "bf16", "f16"] = "f32",
    placement: Literal["preference", "measured"] = "preference",
    pin: Mapping[str, str] | None = None,
    plugins: Sequence[Path] = (),
    zero_copy: Literal["prefer", "require"] = "prefer",
    signature: str | None = None,
    backend_options: Mapping[str, Mapping[str, object]] | None = None,
    limits: Mapping[str, int] | None = None,
    map_weights: bool = False,
    carry: Mapping[str, str] | None = None,
    cache: Path | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    member: str | None = None,
    timeout: float | None = None,
) -> Model:
    """Loads an ONNX, TFLite or Arm NN model, told by content, or a builder's graph.

    Args:
        source: A path, a file's bytes, or a `Builder`.
        backends: Names, best first.
        threads: By default, one for each strong physical core that the process may use.
        precision: The least precision that backends may compute in. Tensors keep their types.
        placement: "measured" times the backends instead of following their order.
        pin: A node's name or a glob, and the backend that it must run on.
        plugins: Files or folders. The bundled plugins are found unasked.
        zero_copy: "require" makes an error of any copy between backends or of a caller's array.
        signature: The signature of a TFLite model to run, with its names.
        backend_options: Per backend, such as `{"opencl": {"device": 1}}`.
        limits: Any of memory_bytes, rank, nodes, nesting, function_nodes, folded_bytes and device_seconds.
        map_weights: Leaves weights in the mapped file, so that processes share them. You then promise not to
            write to the file while the model lives.
        carry: Outputs, each with the input that it becomes in the next run. A * in both names stands for the
            same text. Each pair is then state, which `run` neither takes nor returns.
        cache: The folder where backends keep what they compile: by default `marquet` in the user's cache
            folder. An empty name keeps nothing.
        shapes: Shapes for inputs, in place of the file's. A size of None is open.
        member: The model to take from a zip bundle, such as MediaPipe's .task. Without it, there must be only
            one.
        timeout: Seconds after which loading ends with `Cancelled`.
    """
    options = Options(
        backends=[backends] if isinstance(backends, str) else list(backends),
        threads=threads,
        precision=precision,
        placement=placement,
        pin=dict(pin or {}),
        plugins=plugin_paths(plugins),
        zero_copy=zero_copy,
        signature=signature,
        backend_options=backend_settings(backend_options),
        limits=dict(limits or {}),
        map_weights=bool(map_weights),
        carry=tuple((carry or {}).items()),
        cache=cache_folder(cache),
        shapes=input_shapes(shapes),
        member=member,
    )
    if isinstance(source, Builder):
        return Model(
            _core.Model.from_builder(source._native, options.native(), timeout), list(source._calls), options
        )
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        return Model(_core.Model.from_bytes(content, options.native(), timeout), content, options)
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"a model is loaded from a path, bytes or a Builder, not {type(source).__name__}")
    path = os.fsdecode(source)
    return Model(_core.Model.from_path(path, options.native(), timeout), absolute(path), options)


class BackendInfo(NamedTuple):
    """A backend, and the reason if it is not available."""

    name: str
    available: bool
    reason: str


def backends(
    *, plugins: Sequence[Path] = (), backend_options: Mapping[str, Mapping[str, object]] | None = None
) -> list[BackendInfo]:
    """The built-in backends and every plugin file found."""
    options = Options(plugins=plugin_paths(plugins), backend_options=backend_settings(backend_options))
    return [BackendInfo(*row) for row in _core.backends(options.native())]
