"""The opencl backend beside cpu, and placement by measured time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module

from bench import tasks
from bench.cases import Case
from bench.engines import MARQUET, Engine
from bench.race import Race
from bench.report import Table
from bench.settings import Settings

CPU = replace(MARQUET, label="cpu")
OPENCL = replace(MARQUET, label="opencl", options={"backends": ["opencl", "cpu"]})
MEASURED = replace(MARQUET, label="measured", options={**OPENCL.options, "placement": "measured"})


def list_devices() -> str:
    """Such as `0 "Mali-G610" (GPU)`, from the reason that opencl gives for a device which it lacks."""
    rows = import_module(OPENCL.module).backends(backend_options={"opencl": {"device": "\n"}})
    return "".join((row.reason or "").partition('", only ')[2] for row in rows if row.name == "opencl")


def device_note(settings: Settings) -> str | None:
    """None if there is no device."""
    devices = settings.worker(OPENCL).call(list_devices)
    if not devices:
        return None
    warning = "" if "(GPU)" in devices else " None is a GPU, so these are not the speeds of one."
    return f"On the first GPU, or else the first, of these devices: {devices}.{warning}"


def placement_figures() -> dict[str, str | int]:
    session, inputs = tasks.current()
    report = session.model.explain({name: array.shape for name, array in inputs.items()})
    backends = [node["backend"] for node in report["nodes"]]
    return {
        "nodes on opencl": f"{backends.count('opencl')} of {len(backends)}",
        "partitions": len(report["partitions"]),
    }


def race_table(
    settings: Settings, title: str, cases: Sequence[Case], subject: Engine, *rivals: Engine
) -> Table:
    note = device_note(settings)
    if note is None:
        return Table(title, "Not measured: there is no OpenCL device.")
    table = Table(title, note)
    for case in cases:
        with table.row(case.name) as row:
            Race(settings, rivals, settings.rounds, subject).measure(row, case, max(settings.threads))
            if CPU in rivals:
                row.update(settings.worker(subject).call(placement_figures))
    table.add_geometric_mean()
    return table


def opencl(settings: Settings) -> Iterator[Table]:
    yield race_table(settings, "opencl against cpu", settings.suite_and_corpus(), OPENCL, CPU)


def placement(settings: Settings) -> Iterator[Table]:
    yield race_table(settings, "Measured placement", settings.suite_and_corpus(), MEASURED, CPU, OPENCL)
