"""Time RigFlow's own numerical routines against the libraries' equivalents: python -m tests.benchmarks.libraries"""

import io

import numpy as np
import roma
import torch
from scipy.spatial.transform import Rotation

from rigflow.formats.decimals import format_rows
from rigflow.geometry import euler, so3
from rigflow.training.muon import Muon
from tests.support.timing import time_call


def make_optimiser_step(kind):
    matrices = [torch.randn(256, 256, requires_grad=True) for _ in range(8)]
    for matrix in matrices:
        matrix.grad = torch.randn_like(matrix)
    return kind(matrices, weight_decay=0.1).step


def main():
    rotvecs = torch.randn(18_000 * 22, 3)  # ten minutes
    rotations, table = so3.exp(rotvecs), rotvecs.view(18_000, -1)
    wxyz = so3.to_wxyz(rotations).double()
    cases = {
        "so3.exp / RoMa": (lambda: so3.exp(rotvecs), lambda: roma.rotvec_to_rotmat(rotvecs)),
        "so3.log / RoMa": (lambda: so3.log(rotations), lambda: roma.rotmat_to_rotvec(rotations)),
        "euler.to_wxyz / SciPy": (
            lambda: euler.to_wxyz("ZXY", rotvecs.double()),
            lambda: Rotation.from_euler("ZXY", rotvecs.numpy()),
        ),
        "euler.from_wxyz / SciPy": (
            lambda: euler.from_wxyz("ZXY", wxyz),
            lambda: Rotation.from_quat(wxyz.numpy(), scalar_first=True).as_euler("ZXY"),
        ),
        "format_rows / NumPy": (lambda: format_rows(table.numpy()), lambda: np.savetxt(io.StringIO(), table, "%.6f")),
        "Muon / PyTorch": (make_optimiser_step(Muon), make_optimiser_step(torch.optim.Muon)),
    }
    for name, calls in cases.items():
        own, library = (1000 * time_call(call, 3)[0] for call in calls)
        print(f"| {name} | {own:.0f} | {library:.0f} |", flush=True)


if __name__ == "__main__":
    main()
