"""Warm runs beside the peers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.cases import ARCHITECTURES_SUITE, BATCH8_SUITE, F32_SUITE, INT8_SUITE, Case
from bench.engines import LITERT, MARQUET, ONNXRUNTIME, OPENVINO
from bench.machine import cpu_has
from bench.race import Race
from bench.report import Table
from bench.settings import Settings


def at_each_thread_count(race: Race, title: str, cases: Sequence[Case]) -> Iterator[Table]:
    if cases:
        for threads in race.settings.threads:
            yield race.table(title, cases, threads)


def onnx_race(settings: Settings) -> Race:
    return Race(settings, settings.chosen(ONNXRUNTIME, OPENVINO), settings.rounds)


def tflite_race(settings: Settings) -> Race:
    return Race(settings, settings.chosen(LITERT), settings.rounds)


def named(settings: Settings, cases: Sequence[Case]) -> Iterator[Table]:
    yield from at_each_thread_count(
        onnx_race(settings), "ONNX", [case for case in cases if not case.is_tflite]
    )
    yield from at_each_thread_count(
        tflite_race(settings), "TFLite", [case for case in cases if case.is_tflite]
    )


def f32(settings: Settings) -> Iterator[Table]:
    yield from at_each_thread_count(onnx_race(settings), "Float32", settings.made(F32_SUITE))


def int8(settings: Settings) -> Iterator[Table]:
    yield from at_each_thread_count(onnx_race(settings), "Int8", settings.made(INT8_SUITE))


def architectures(settings: Settings) -> Iterator[Table]:
    cases = settings.made(ARCHITECTURES_SUITE)
    yield from at_each_thread_count(onnx_race(settings), "Other architectures", cases)


def corpus(settings: Settings) -> Iterator[Table]:
    if settings.corpus is None:
        yield Table("Corpus", "Not measured: neither --corpus nor MARQUET_CORPUS names the folder.")
    cases = settings.corpus_cases()
    race = replace(onnx_race(settings), rivals=settings.chosen(ONNXRUNTIME))
    yield from at_each_thread_count(race, "Corpus, ONNX", [case for case in cases if not case.is_tflite])
    yield from at_each_thread_count(
        tflite_race(settings), "Corpus, TFLite", [case for case in cases if case.is_tflite]
    )


def batch8(settings: Settings) -> Iterator[Table]:
    race = replace(onnx_race(settings), rounds=settings.slow_rounds)
    yield race.table("Float32, batch 8", settings.made(BATCH8_SUITE), max(settings.threads))


def avx2(settings: Settings) -> Iterator[Table]:
    title = "Float32 capped at AVX2"
    if not cpu_has("avx512f"):
        yield Table(title, "Not measured: this CPU has no AVX-512, so the cap would change nothing.")
        return
    marquet = replace(MARQUET, label="Marquet on AVX2", options={"backend_options": {"cpu": {"isa": "avx2"}}})
    rivals = [
        replace(peer, label="OpenVINO on AVX2", environment={"ONEDNN_MAX_CPU_ISA": "AVX2"})
        for peer in settings.chosen(OPENVINO)
    ]
    table = Race(settings, rivals, settings.rounds, marquet).table(
        title, settings.made(F32_SUITE), min(settings.threads)
    )
    table.note = "ONNX Runtime has no setting that caps it."
    yield table


def bf16(settings: Settings) -> Iterator[Table]:
    title = "Bfloat16 against float32"
    if not cpu_has("avx512_bf16"):
        yield Table(title, "Not measured: this CPU lacks the AVX-512 bf16 instructions.")
        return
    marquet = replace(MARQUET, label="Marquet in bf16", options={"precision": "bf16"})
    race = Race(settings, [MARQUET], settings.rounds, marquet, lossy=True)
    yield from at_each_thread_count(race, title, settings.made(["resnet50", "vit_b16"]))
