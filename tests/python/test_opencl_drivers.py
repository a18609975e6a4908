"""How the opencl plugin finds a driver on a system that lacks the ICD file, the loader or both."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
POCL_ICD = Path("/etc/OpenCL/vendors/pocl.icd")
X = np.arange(100, dtype=np.int32)


@pytest.fixture
def system(cli, tmp_path, tmp_path_factory):
    """The program, with libraries in the folder `lib` and ICD files in `vendors`. Both start empty."""
    for name in ("lib", "vendors"):
        (tmp_path / name).mkdir()
    cli.environment = {
        "LD_LIBRARY_PATH": str(tmp_path / "lib"),
        "OCL_ICD_VENDORS": str(tmp_path / "vendors"),
        "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "driver_caches"),
    }
    if not listing(cli).startswith("no OpenCL driver"):
        pytest.skip("this machine has a vendor's driver, which would be found first")
    return cli


def listing(cli):
    rows = cli.json("backends", "--backend-option=opencl.device=99")
    return next(row["reason"] for row in rows if row["name"] == "opencl")


def spoil_loader(cli):
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        cli.write(f"lib/{name}", "")


def install(cli, name, form):
    functions = re.findall(r"\bX\(\w+\)", (ROOT / "plugins/opencl/api.hpp").read_text())
    macros = [form, f'REAL_DRIVER="{POCL_ICD.read_text().strip()}"', f"FUNCTIONS(X)={' '.join(functions)}"]
    source = Path(__file__).parent / "plugins/vendor_driver.c"
    command = ["cc", "-shared", "-fPIC", *(f"-D{macro}" for macro in macros), source]
    subprocess.run([*command, "-o", cli.folder / "lib" / name], check=True)


def assert_runs(cli, *flags):
    cli.model("g (int32[100] x) => (int32[100] y) { y = Add(x, x) }")
    np.save(cli.folder / "x.npy", X)
    np.testing.assert_array_equal(cli.result("-i", "x.npy", "--backends", "opencl", *flags), 2 * X)


@pytest.mark.parametrize("has_loader", [True, False])
@pytest.mark.parametrize(
    "name, form",
    [
        ("libnvidia-opencl.so.1", "LOOK_UP"),
        ("libmali.so.1", "ICD_ENTRY"),
        ("libOpenCL.so", "ALL_OF_OPENCL"),
    ],
)
def test_a_driver_without_an_icd_file_is_found_by_its_name(system, name, form, has_loader):
    if not has_loader:
        spoil_loader(system)
    install(system, name, form)
    assert_runs(system)


def test_icd_files_serve_without_a_loader(system):
    spoil_loader(system)
    assert "no OpenCL driver is installed; the OpenCL loader can't be opened" in listing(system)
    system.write("vendors/broken.icd", "\n")
    system.write("vendors/pocl.icd", POCL_ICD.read_text().strip() + " \r\n")
    assert_runs(system)


def test_a_hidden_gpu_joins_the_loaders_devices_unless_the_caller_chose_the_drivers(system):
    install(system, "libnvidia-opencl.so.1", "IDLE_GPU")
    system.write("vendors/pocl.icd", POCL_ICD.read_text())
    assert "Idle" not in listing(system)
    system.environment["OCL_ICD_VENDORS"] = ""
    if re.search(r'"(?!Idle)[^"]*" \(GPU\)', listing(system)):
        pytest.skip("this machine has a GPU, which ends the search")
    assert re.search(r'only 0 "[^"]+" \(CPU\), .*"Idle" \(GPU\)$', listing(system))
    assert_runs(system, "--backend-option=opencl.device=0")


def test_a_vendors_library_that_cannot_serve_is_named(system):
    system.write("lib/libmali.so", "")
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", system.folder / "lib/libMali.so"], check=True)
    reason = listing(system)
    assert "libmali.so can't be opened" in reason and "libMali.so lacks OpenCL 1.2's functions" in reason
    assert "nvidia" not in reason
