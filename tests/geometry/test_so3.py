import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rigflow.geometry import euler, kinematics, so3
from rigflow.geometry.manifolds import ROOTED_ROTATIONS, ROTATIONS

axes = (
    st.tuples(*[st.floats(-1, 1)] * 3)
    .filter(lambda v: np.linalg.norm(v) > 0.1)
    .map(lambda v: np.array(v) / np.linalg.norm(v))
)
angles = st.one_of(st.floats(0, math.pi), st.floats(0, 1e-5), st.floats(math.pi - 1e-5, math.pi))
rotvecs = st.builds(lambda axis, angle: torch.tensor(axis * angle), axes, angles)
ORDERS = ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"]


def is_close(a, b, tolerance=1e-5):
    return torch.allclose(torch.as_tensor(a).double(), torch.as_tensor(b).double(), atol=tolerance, rtol=0)


@given(rotvecs)
def test_exp_matches_scipy_and_log_inverts_it(rotvec):
    rotation = so3.exp(rotvec)
    assert is_close(rotation, Rotation.from_rotvec(rotvec.numpy()).as_matrix())
    assert is_close(so3.exp(so3.log(rotation.float())), rotation)
    assert is_close(so3.from_wxyz(so3.to_wxyz(rotation)), rotation)
    assert is_close(so3.from_rows(3 * rotation[:2]), rotation)


@given(rotvecs, rotvecs, rotvecs)
def test_angle_is_bi_invariant(a, b, c):
    left, right = so3.exp(a), so3.exp(b)
    assert is_close(so3.angle(left @ right, left @ so3.exp(c) @ right), c.norm())


@given(axes, axes, st.booleans())
def test_swing_aligns_directions(a, b, opposite):
    a, b = torch.tensor(a), torch.tensor(-a if opposite else b)
    assert is_close(so3.swing(a, b) @ a, b, 3e-4)


@pytest.mark.parametrize("angle", [0, 1e-7, 1e-3, 1, math.pi - 1e-3, math.pi - 1e-7, math.pi])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_correct_at_0_and_180_degrees(angle, dtype):
    axis = torch.tensor([2, -3, 6], dtype=dtype) / 7
    start = so3.exp(angle * axis)
    # A step about the same axis lengthens the rotation vector at a rate of 1, on either branch.
    jacobian = torch.autograd.functional.jacobian(lambda step: so3.log(start @ so3.exp(step)), 0 * axis)
    assert is_close(jacobian @ axis, axis, 1e-3)
    assert jacobian.abs().max() < 2
    gradient = torch.autograd.functional.jacobian(
        lambda step: so3.angle(torch.eye(3, dtype=dtype), start @ so3.exp(step)), 0 * axis
    )
    assert is_close(gradient, axis, 1e-3) if 1e-4 < angle < math.pi - 1e-4 else gradient.norm() <= 1.001


@pytest.mark.parametrize("manifold", [ROTATIONS, ROOTED_ROTATIONS])
def test_manifold_operations_are_consistent(manifold):
    torch.manual_seed(0)
    point = so3.exp(torch.randn(2, 4, 3).double())
    point = point if manifold is ROTATIONS else manifold.join(point[:, :3], torch.randn(2, 3).double())
    tangent, weights = 0.5 * torch.randn(2, 4, 3).double(), torch.randn_like(point)
    assert is_close(manifold.log(point, manifold.exp(point, tangent)), tangent)
    assert is_close(
        manifold.project(point + 1e-4 * manifold.embed(point, tangent)), manifold.exp(point, 1e-4 * tangent), 1e-7
    )
    gradient = torch.autograd.functional.jacobian(lambda step: (weights * manifold.exp(point, step)).sum(), 0 * tangent)
    assert is_close(manifold.gradient(point, weights), gradient)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_forward_kinematics_matches_naive_recursion(fractions):
    parents = [
        int(fraction * joint) - (fraction < 0.1) if joint else -1
        for joint, fraction in enumerate(np.clip(fractions, 0, 0.99))
    ]
    parents = [max(int(parent), -1) for parent in parents]
    torch.manual_seed(len(fractions))
    local, offsets = so3.exp(torch.randn(2, 3, len(parents), 3)), torch.randn(len(parents), 3)
    world, positions = kinematics.forward(local, offsets, parents)
    for joint, parent in enumerate(parents):
        parent_rotation, origin = (torch.eye(3), 0) if parent < 0 else (world[1, 2, parent], positions[1, 2, parent])
        assert is_close(world[1, 2, joint], parent_rotation @ local[1, 2, joint])
        assert is_close(positions[1, 2, joint], origin + parent_rotation @ offsets[joint])
    assert is_close(kinematics.to_local(world, parents), local)


@given(st.sampled_from(ORDERS), rotvecs, axes)
def test_euler_curves_follow_spin_without_wrapping(order, start, speeds):
    expected = start + torch.arange(200.0).double()[:, None] * 0.1 * torch.tensor(speeds) + 1e-3
    wxyz = euler.to_wxyz(order, expected)
    assert is_close(so3.from_wxyz(wxyz), Rotation.from_euler(order, expected.numpy()).as_matrix())
    assert is_close(euler.compute_continuous_curves(order, wxyz, expected + 0.2), expected, 1e-4)


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_euler_angles_round_trip_including_gimbal_lock(order):
    angles = 3 * torch.rand(300, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 1.5
    assert is_close(
        euler.from_wxyz(order, -euler.to_wxyz(order, angles * torch.tensor([2, 1, 2]))),
        angles * torch.tensor([2, 1, 2]),
    )
    angles[:, 1] = angles[:, 1].sign() * math.pi / 2
    locked = euler.from_wxyz(order, euler.to_wxyz(order, angles))
    assert is_close(*(so3.from_wxyz(euler.to_wxyz(order, values)) for values in (locked, angles)))
    assert is_close(locked[:, 2], 0 * locked[:, 2])


def test_projection_is_equal_with_and_without_gradients():
    matrices = torch.randn(200, 3, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert is_close(so3.project(matrices), so3.project(matrices.clone().requires_grad_()).detach())


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((40, 22), (40, 22)), ((40, 1), (22,)), ((), (3, 300))])
def test_multiply_matches_matmul_with_its_gradient(shapes):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(*shape, 3, 3, generator=generator).requires_grad_() for shape in shapes)
    actual, expected = so3.multiply(a.mT, b), a.mT @ b
    assert is_close(actual, expected)
    gradients = (torch.autograd.grad(product.square().mean(), (a, b)) for product in (actual, expected))
    assert all(map(is_close, *gradients))
