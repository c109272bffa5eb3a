"""What nvcc has made of the kernels that memory bounds, on an H100."""

import functools
import os
import re
from importlib.metadata import files
from pathlib import Path

import pytest

from harness import LOCKSTEP, run

pytestmark = [pytest.mark.stand_in_gpu, pytest.mark.cuobjdump]


@functools.cache
def machine_code():
    """The instructions of each kernel, by its mangled name."""
    tool = Path(next(file for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump").locate())
    path = {"PATH": f"{tool.parent}:{os.environ['PATH']}"}  # It calls nvdisasm, which lies beside it.
    listing = run(tool, "-sass -arch sm_90", LOCKSTEP, env=path, limit_s=150).expect(0).stdout
    return {
        name: re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ )?([A-Z][\w.]*)", code)
        for name, code in re.findall(r"Function : (\S+)(.*?)(?=Function : |\Z)", listing, re.DOTALL)
    }


def instructions_of(kernel, packs="WholePacksILNS_7StorageE1E"):
    """By default, for tensors in bf16."""
    (code,) = [code for name, code in machine_code().items() if re.search(rf"\d{kernel}.*{packs}", name)]
    return code


def loads_in_flight(code):
    """The most loads of 128 bits between two branches or stores."""
    blocks = re.split(r"BRA|STG", " ".join(code))
    return max(len(re.findall(r"LDG?\.\S*128", block)) for block in blocks)


# Each with the loads that a thread should have in flight.
KERNELS = {
    "AddKernel": 2,
    "SwiGluKernel": 2,
    "SwiGluGradientKernel": 3,
    "ActivationGradientKernelILNS_10ActivationE5E": 2,
    "RowNormKernel": 4,
    "RowNormGradientKernel": 4,
    "CrossEntropyKernelINS_12BlockPerItem": 4,
    "ColumnSumKernelILNS_11ColumnTermsE0E": 8,
    "ColumnSumKernelILNS_11ColumnTermsE1E": 8,
    "SumKernelE": 4,
    "BatchNormKernel": 4,
    "BatchNormGradientKernel": 4,
    "UpdateKernel": 4,
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_thread_has_several_whole_packs_in_flight_and_spills_nothing(kernel):
    code = instructions_of(kernel)
    assert loads_in_flight(code) >= KERNELS[kernel]
    assert not [word for word in code if re.match(r"(LD|ST)G\S*\.U16|STL|LDL", word)]


def test_the_variant_that_checks_each_pack_would_not_pass():
    code = instructions_of("SumKernelE", "CheckedPacks")
    assert loads_in_flight(code) < KERNELS["SumKernelE"]
    assert "LDG.E.U16" in code


def test_a_pack_is_rounded_by_four_conversions():
    code = instructions_of("MultiplyKernel")
    assert code.count("F2FP.BF16.F32.PACK_AB") == 4 * code.count("STG.E.128") > 0
