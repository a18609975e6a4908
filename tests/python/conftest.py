import os
import shutil
from pathlib import Path

import marquet
import pytest
from command_line import CommandLine

# The peers would otherwise report their use, and read these when they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")

# The flags in /proc/cpuinfo that each instruction set needs.
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
ISA_FLAGS = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avxvnni": {"avx_vnni"},
    "avx512": AVX512,
    "avx512vnni": AVX512 | {"avx512_vnni"},
    "avx512bf16": AVX512 | {"avx512_vnni", "avx512_bf16"},
    "neon": {"asimd"},
    "neonfp16": {"asimdhp"},
    "neondot": {"asimddp"},
    "neoni8mm": {"asimddp", "i8mm"},
}
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
ISAS = [isa for isa, flags in ISA_FLAGS.items() if flags <= CPU_FLAGS]


def options_for(name):
    if name == "reference":
        return {"backends": ["reference"]}
    return {"backends": ["cpu"], "backend_options": {"cpu": {"isa": name}}}


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps what backends compile out of the user's cache folder. All of a run's workers share it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    downloads = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(downloads)))
        patch.setenv("XDG_CACHE_HOME", str(folder / "caches"))
        yield


@pytest.fixture(params=["reference", *ISAS])
def load_options(request):
    """Arguments for marquet.load: the reference backend, then cpu at each instruction set of this machine."""
    return options_for(request.param)


@pytest.fixture(params=ISAS)
def cpu_options(request):
    """As load_options, without the reference backend."""
    return options_for(request.param)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real models and inputs."""
    if not os.environ.get("MARQUET_CORPUS"):
        pytest.skip("MARQUET_CORPUS is not set")
    folder = Path(os.environ["MARQUET_CORPUS"]).resolve()
    assert folder.is_dir(), f"MARQUET_CORPUS names {folder}, which is not a folder"
    return folder


@pytest.fixture
def downloads():
    if not os.environ.get("MARQUET_DOWNLOADS"):
        pytest.skip("MARQUET_DOWNLOADS is not set, and this test fetches a model from Hugging Face")


@pytest.fixture(scope="session")
def program():
    """The marquet program of the build tree that holds the package under test, or else the installed one."""
    built = Path(marquet.__file__).parents[2] / "bin" / "marquet"
    return built if built.exists() else Path(shutil.which("marquet") or built)


@pytest.fixture
def cli(program, tmp_path):
    return CommandLine(program, tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With the corpus at hand, a corpus test that is skipped has failed."""
    report = yield
    needs_corpus = "corpus" in getattr(item, "fixturenames", ())
    if report.skipped and needs_corpus and os.environ.get("MARQUET_CORPUS"):
        report.outcome = "failed"
        report.longrepr = f"a corpus test was skipped although MARQUET_CORPUS is set: {report.longrepr}"
    return report
