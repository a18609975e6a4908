"""Counts for the aarch64 wheels of LiteRT and ONNX Runtime, at the versions that are installed here."""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench.arm.cache import CACHE, made_once
from bench.arm.counter import count_between_calls

CORE = "a76"
# The peers choose kernels by what /proc/cpuinfo says, and qemu would show them the host's.
CPUINFO = {
    "Features": "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp",
    "CPU implementer": "0x41",
    "CPU architecture": "8",
    "CPU variant": "0x4",
    "CPU part": "0xd0b",
    "CPU revision": "1",
}
PLATFORMS = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28, 34)]
REPOSITORY = Path(__file__).resolve().parents[2]


def unpack_python(root: Path) -> None:
    """The distribution's arm64 Python and all that it needs. With a state of its own, apt needs no root."""
    state = root / "apt"
    for folder in ("lists", "archives"):
        (state / folder / "partial").mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",
        "Debug::NoLocking": "true",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"--option={key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], stdout=sys.stderr, check=True)
    download = ["install", "--download-only", "--no-install-recommends", "python3", "libstdc++6"]
    subprocess.run([*apt, *download], stdout=sys.stderr, check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    shutil.rmtree(state)
    fields = "".join(f"{key}\t: {value}\n" for key, value in CPUINFO.items())
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(
        "".join(f"processor\t: {cpu}\n{fields}\n" for cpu in range(os.cpu_count() or 1))
    )


def install_wheel(requirement: str, python: Path, folder: Path) -> None:
    python_version = python.name.removeprefix("python")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    choice = ["--only-binary=:all:", f"--python-version={python_version}", *PLATFORMS]
    subprocess.run([*pip, *choice, "--target", str(folder), requirement], check=True)


def pinned(distribution: str) -> str:
    return f"{distribution}=={version(distribution)}"


def run_peer(peer: str, model: Path, inputs_file: Path) -> int:
    root = made_once("root", unpack_python)
    python = (root / "usr/bin/python3").resolve()
    wheels = [made_once(wheel, partial(install_wheel, wheel, python)) for wheel in (peer, pinned("numpy"))]
    environment = os.environ | {
        "QEMU_LD_PREFIX": str(root),
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY, *wheels])),
        "PYTHONHASHSEED": "0",
        "OPENBLAS_CORETYPE": "ARMV8",
    }
    arguments: list[str | Path] = ["-m", "bench.arm.peer_program", model, inputs_file]
    return count_between_calls("getppid", python, arguments, CORE, environment).total()


def count_peer(model: Path, inputs_file: Path) -> int:
    """Counted once for each version, model and inputs."""
    peer = pinned("ai-edge-litert" if model.suffix == ".tflite" else "onnxruntime")
    digest = hashlib.sha256(model.read_bytes() + inputs_file.read_bytes()).hexdigest()[:16]
    record = CACHE / "counts" / f"{peer}-{model.name}-{digest}"
    if not record.exists():
        count = run_peer(peer, model, inputs_file)
        record.parent.mkdir(exist_ok=True)
        record.write_text(f"{count}\n")
    return int(record.read_text())
