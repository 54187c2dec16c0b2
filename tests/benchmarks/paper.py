"""PoseD-Flow's tables, on the test clips: python -m tests.benchmarks.paper [DATA [PART...]]

DATA is where ../shared/mocap/unpack.py wrote the clips. The parts are generation, completion, paired, ablation,
convergence, denoising, limbs and speed. It needs the `markerless` extra for its skinned body.
On one core it takes about an hour.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.linalg import sqrtm
from scipy.signal import butter, sosfiltfilt

import rigflow
from rigflow.denoising import paper
from rigflow.flows.flow import Euler, Midpoint
from rigflow.flows.likelihood import compute_log_likelihood
from rigflow.formats.point_names import match_joint_names
from rigflow.geometry import so3
from rigflow.jobs import sample
from rigflow.models import weights
from rigflow.models.context import Context
from rigflow.models.lifter import HumanLifter
from rigflow.models.motion_prior import Hints
from rigflow.models.pose_prior import JOINTS, FlatPosePrior, PosePrior
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.motion.points import Points, gather_points
from rigflow.motion.skeleton_template import HUMAN, JOINTED
from rigflow.motion.standard_skeleton import make_standard_motion
from rigflow.progress import ignore_progress
from rigflow.reconstruction.point_fitting import fit_points
from rigflow.solve.dflow import Settings
from rigflow.solve.initial_pose import aim_bones
from rigflow.solve.optimisers import Adam
from rigflow.solve.plausibility import complete_poses_by_dflow
from tests.support import baselines
from tests.support.captures import draw_frame_ranges
from tests.support.paths import unpack_mocap
from tests.support.timing import time_call
from tests.support.views import compute_human_points, get_core_points

CPU = torch.device("cpu")
RFM, FM = weights.load(PosePrior, CPU), weights.load(FlatPosePrior, CPU)
GAUSSIAN = weights.load(HumanLifter, CPU).gaussian
MEAN_POSE, PRECISION = so3.exp(GAUSSIAN.usual[1:]), GAUSSIAN.compute_precisions()[0, 3:, 3:]
HIDDEN = {
    "left leg": body.CHAINS[3],
    "legs": body.CHAINS[3] + body.CHAINS[4],
    "arms": body.CHAINS[1] + body.CHAINS[2],
    "trunk": body.SPINE + body.CLAVICLES,
}
HYPOTHESES, SLOW_POSES, SLOW_TAKES = 10, 10, 3


class NoPrior:
    """A flow with zero velocity, so that D-Flow optimises the rotations directly."""

    points = rotations = staticmethod(torch.as_tensor)

    def flow(self, count):
        return replace(RFM.flow(count), velocity=lambda x, t: 0 * x[..., 0])


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def draw_real_poses(directory, count):
    return torch.cat([motion.rotations[:, 1:] for motion, _ in draw_frame_ranges(directory, count, 1)])


def add_root(poses):
    return torch.cat([torch.eye(3).expand(len(poses), 1, 3, 3), poses], 1)


def compute_positions(poses):
    return make_standard_motion(add_root(poses), torch.zeros(len(poses), 3)).world()[1]


def sample_gaussian(poses, hidden, generator):
    """Return samples of the `hidden` joints, conditioned on the others."""
    is_hidden, deviations = hidden.repeat_interleave(3), so3.log(MEAN_POSE.mT @ poses).flatten(1)
    covariance = PRECISION[is_hidden][:, is_hidden].inverse()
    noise = torch.randn(len(poses), int(is_hidden.sum()), generator=generator) @ torch.linalg.cholesky(covariance).T
    deviations[:, is_hidden] = noise - deviations[:, ~is_hidden] @ PRECISION[~is_hidden][:, is_hidden] @ covariance
    return MEAN_POSE @ so3.exp(deviations.view(-1, JOINTS, 3))


def benchmark_generation(data):
    real, training_poses = (
        draw_real_poses(data / "test", 5000),
        so3.to_wxyz(draw_real_poses(data / "train/cmu24", 20_000)),
    )
    reference, count = compute_positions(real).flatten(1).double().numpy(), 500

    def score_samples(poses):
        joints = compute_positions(poses)
        flat = joints.flatten(1).double().numpy()
        a, b = np.cov(flat.T), np.cov(reference.T)
        fid = np.square(flat.mean(0) - reference.mean(0)).sum() + np.trace(
            a + b - 2 * sqrtm(a @ b + 1e-12 * np.eye(66)).real
        )
        diversity = torch.cdist(*[joints.transpose(0, 1)] * 2).mean()
        nearest = [
            (training_poses * pose).sum(-1).abs().clamp(max=1).acos().mean(1).min() for pose in so3.to_wxyz(poses[:200])
        ]
        return float(fid), 100 * float(diversity), float(torch.stack(nearest).mean())

    def draw_samples(prior, flow, ode):
        return prior.rotations(ode.integrate(flow, flow.draw_source(torch.Generator().manual_seed(0)))[-1])

    all_joints = torch.ones(JOINTS, dtype=torch.bool)
    methods = {
        "Real poses, from the largest training set": lambda: draw_real_poses(data / "train/cmu24", count),
        "No prior: the source": lambda: RFM.flow(count).draw_source(torch.Generator().manual_seed(0)),
        "Gaussian": lambda: sample_gaussian(real[:count], all_joints, torch.Generator().manual_seed(0)),
        "PoseFM": partial(draw_samples, FM, FM.flow(count), Midpoint(100)),
        "rigflow sample": partial(draw_samples, RFM, RFM.flow(count), sample.ODE),
        "The flow for posing, 6 steps": partial(
            draw_samples, RFM, RFM.make_posing_flow(count), Euler(6, time_exponent=1.5)
        ),
    }
    for steps, solver, retraction in product((100, 1000), (Euler, Midpoint), ("last", "every", "exp")):
        methods[f"PoseRFM, {solver.__name__}, {retraction}, {steps}"] = partial(
            draw_samples, RFM, RFM.flow(count), solver(steps, retraction)
        )
    print_row("Generation", "FID", "APD, cm", "d_NN", "Seconds")
    for name, method in methods.items():
        seconds, poses = time_call(method, 1)
        print_row(name, *score_samples(poses), seconds)
    for name, flow in (("PoseRFM", RFM.flow), ("The flow for posing", RFM.make_posing_flow)):
        bent = real[:100].clone()
        bent[:, body.LEGS[0][1] - 1] = so3.exp(torch.tensor([-1.0, 0, 0]))
        likelihoods = (
            compute_log_likelihood(flow(100), poses, Midpoint(40, time_exponent=2), probes=4)
            for poses in (real[:100], bent)
        )
        print(
            "{}: median log-likelihood {:.0f}, and {:.0f} with a knee bent backwards".format(
                name, *(likelihood.median() for likelihood in likelihoods)
            )
        )


@cache
def get_actor():
    from tests.benchmarks.markerless.actor import Actor

    return Actor(make_standard_motion(add_root(MEAN_POSE[None]), torch.zeros(1, 3)), np.random.default_rng(0))


def measure_vertex_errors(samples, ground_truth, hidden):
    """Return MPVPE in millimetres for each pose, on the skin of the `hidden` joints."""
    skin, pairs = (
        get_actor().weights[:, 1:][:, hidden].sum(1) > 0.5,
        zip(samples.split(100), ground_truth.split(100), strict=True),
    )
    residuals = (
        (get_actor().compute_vertices(add_root(a)) - get_actor().compute_vertices(add_root(b)))[:, skin]
        for a, b in pairs
    )
    return 1000 * torch.cat([residual.norm(dim=-1).mean(1) for residual in residuals])


def get_completion_settings(part):
    return replace(baselines.COMPLETION, iterations=300 if part == "arms" else 200)


def score_completion(samples, ground_truth, hidden):
    """Return the mean MPVPE, the APD of the hidden joints in centimetres, and the best MPVPE."""
    groups = compute_positions(samples)[:, 1:][:, hidden].unflatten(0, (-1, HYPOTHESES)).transpose(1, 2)
    residuals, diversity = (
        measure_vertex_errors(samples, ground_truth, hidden).view(-1, HYPOTHESES),
        100 * torch.cdist(groups, groups).mean(),
    )
    return float(residuals.mean()), float(diversity) / (1 - 1 / HYPOTHESES), float(residuals.amin(1).mean())


def make_completion_task(data, count, part):
    ground_truth, hidden = (
        draw_real_poses(data / "test", count).repeat_interleave(HYPOTHESES, 0),
        body.make_joint_mask(HIDDEN[part])[1:],
    )
    return ground_truth, hidden, torch.where(hidden[:, None, None], MEAN_POSE, ground_truth)


def complete_by_default(given, hidden):
    noise = torch.randn(len(given), JOINTS, 3, generator=torch.Generator().manual_seed(0))
    return complete_poses_by_dflow(RFM, add_root(given), torch.cat([torch.tensor([False]), hidden]), noise)[:, 1:]


def benchmark_completion(data):
    print_row("Completion", "Method", "Poses", "MPVPE, mm", "APD, cm", "Best of 10", "Seconds")
    for part in HIDDEN:
        settings = get_completion_settings(part)
        quick = {
            "No prior: the mean pose": lambda given, hidden: given,
            "Gaussian": lambda given, hidden: sample_gaussian(given, hidden, torch.Generator().manual_seed(0)),
            "Default": complete_by_default,
        }
        slow = {
            "PoseRFM": partial(baselines.complete, RFM, settings),
            "PoseFM": partial(baselines.complete, FM, settings),
        }
        for count, methods in ((200, quick), (SLOW_POSES, quick | slow)):
            ground_truth, hidden, given = make_completion_task(data, count, part)
            for name, method in methods.items():
                seconds, samples = time_call(partial(method, given, hidden), 1)
                assert name != "Default" or torch.equal(samples[:, ~hidden], ground_truth[:, ~hidden])
                print_row(part, name, count, *score_completion(samples, ground_truth, hidden), seconds)


def benchmark_paired(data):
    """Compare on 100 poses with one hypothesis each, since ten poses are too few to rank two methods."""
    print_row("100 poses", "Default", "PoseRFM", "Standard error of the difference", "Times quicker")
    ground_truth = draw_real_poses(data / "test", 100)
    for part, joints in HIDDEN.items():
        hidden, settings = body.make_joint_mask(joints)[1:], get_completion_settings(part)
        given, methods = (
            torch.where(hidden[:, None, None], MEAN_POSE, ground_truth),
            (complete_by_default, partial(baselines.complete, RFM, settings)),
        )
        (quick, ours), (slow, theirs) = (time_call(partial(method, given, hidden), 1) for method in methods)
        ours, theirs = (measure_vertex_errors(samples, ground_truth, hidden) for samples in (ours, theirs))
        print_row(part, float(ours.mean()), float(theirs.mean()), float((ours - theirs).std()) / 10, slow / quick)


def benchmark_ablation(data):
    print_row("Table E.2", "Solver", "Retraction", "MPVPE, mm", "APD, cm", "Best of 10", "Seconds")
    for part, solver, retraction in product(("left leg", "legs"), (Euler, Midpoint), ("last", "exp")):
        ground_truth, hidden, given = make_completion_task(data, 2, part)
        settings = replace(baselines.COMPLETION, ode=solver(100, retraction))
        seconds, samples = time_call(partial(baselines.complete, RFM, settings, given, hidden), 1)
        print_row(part, solver.__name__, retraction, *score_completion(samples, ground_truth, hidden), seconds)


def benchmark_convergence(data):
    ground_truth, hidden, given = make_completion_task(data, 3, "legs")
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels, adam = figure.subplots(1, 2), baselines.COMPLETION.optimiser
    methods = {
        "PoseRFM, Adam": (RFM, adam),
        "PoseRFM, SGD": (RFM, partial(baselines.SGD, 0.1 * len(given))),
        "PoseFM, Adam": (FM, adam),
    }
    for name, (prior, optimiser) in methods.items():
        iterates = []
        baselines.complete(
            prior, replace(baselines.COMPLETION, optimiser=optimiser), given, hidden, callback=iterates.append
        )
        curves = np.array(
            [
                score_completion(torch.where(hidden[:, None, None], p, ground_truth), ground_truth, hidden)
                for p in iterates[::10]
            ]
        )
        for panel, curve in zip(panels, curves.T[:2], strict=True):
            panel.plot(10 * np.arange(len(curve)), curve, label=name)
        print_row(name, *map(float, curves[[0, 5, -1], 0]))
    default = score_completion(complete_by_default(given, hidden), ground_truth, hidden)
    for panel, label, level in zip(panels, ("MPVPE, mm", "APD, cm"), default[:2], strict=True):
        panel.axhline(level, color="k", linestyle=":", label="Default, after its 25")
        panel.set(xlabel="Iterations", ylabel=label)
    panels[0].legend()
    figure.savefig("convergence.png")


def measure_errors(results, ground_truths):
    return torch.tensor([1000 * (a - b).norm(dim=-1).mean() for a, b in zip(results, ground_truths, strict=False)])


def measure_tuned_filter_errors(noisy, takes, ground_truths):
    """Return the errors of the Butterworth filter with the best cut-off for these takes."""

    def apply_filter(hertz):
        pairs = zip(noisy, takes, strict=True)
        return [torch.tensor(sosfiltfilt(butter(2, hertz, fs=fps, output="sos"), y, 0).copy()) for y, (_, fps) in pairs]

    return min(
        (measure_errors(apply_filter(hertz), ground_truths) for hertz in np.geomspace(0.5, 8, 17)), key=torch.mean
    )


def benchmark_denoising(data):
    takes = draw_frame_ranges(data / "test", 60, 60)
    ground_truths = [motion.world()[1] for motion, _ in takes]

    def denoise_by_fit(y, motion, fps):
        points, root = (
            Points(JOINTED, *gather_points(JOINTED, match_joint_names(JOINTED), y)),
            (motion.rotations[:, 0], motion.root),
        )
        return fit_points(points, fps, Context("cpu"), (motion.offsets,), root).world()[1]

    def denoise_by_paper(prior, settings, smoothness, y, motion, fps):
        points = gather_points(JOINTED, match_joint_names(JOINTED), y)
        first = aim_bones(JOINTED, so3.exp(GAUSSIAN.usual), motion.offsets, points[0], points[1].any(0))[0]
        start = replace(motion, rotations=torch.cat([motion.rotations[:, :1], first[:, 1:]], 1)).windows(
            torch.arange(60)[None]
        )
        empty_mask = torch.zeros(1, 60, PARTS, dtype=torch.bool)
        return paper.denoise(
            prior, settings, start, Hints(empty_mask, empty_mask), ignore_progress, y, smoothness
        ).motion.positions[0]

    print_row("Denoising", "Method", f"MPJPE on {len(takes)} takes", f"On the first {SLOW_TAKES}", "Seconds each")
    for noise, iterations, smoothness in ((0.04, 300, 1e-2), (0.1, 400, 1e-1)):
        generator, settings = torch.Generator().manual_seed(0), replace(paper.DENOISING, iterations=iterations)
        noisy = [
            ground_truth + noise * torch.randn(ground_truth.shape, generator=generator)
            for ground_truth in ground_truths
        ]
        for name, take_errors in (
            ("As given", measure_errors(noisy, ground_truths)),
            ("Tuned Butterworth", measure_tuned_filter_errors(noisy, takes, ground_truths)),
        ):
            print_row(
                f"{1000 * noise:.0f} mm", name, float(take_errors.mean()), float(take_errors[:SLOW_TAKES].mean()), ""
            )
        methods = {
            "Default": (denoise_by_fit, len(takes)),
            "No prior": (
                partial(denoise_by_paper, NoPrior(), Settings(Euler(1), partial(Adam, 0.03), iterations), smoothness),
                SLOW_TAKES,
            ),
            "PoseRFM": (partial(denoise_by_paper, RFM, settings, smoothness), SLOW_TAKES),
            "PoseFM": (partial(denoise_by_paper, FM, settings, smoothness), SLOW_TAKES),
        }
        for name, (method, count) in methods.items():
            start = time.perf_counter()
            take_errors = measure_errors(
                [method(y, *take) for y, take in zip(noisy[:count], takes, strict=False)], ground_truths
            )
            overall_error = float(take_errors.mean()) if count == len(takes) else ""
            print_row(
                f"{1000 * noise:.0f} mm",
                name,
                overall_error,
                float(take_errors[:SLOW_TAKES].mean()),
                (time.perf_counter() - start) / count,
            )


def benchmark_limbs(data):
    """Denoise the limb joints with the root and the body's size unknown."""
    takes, generator = draw_frame_ranges(data / "test", 60, 60), torch.Generator().manual_seed(0)
    ground_truths = [compute_human_points(motion)[:, HUMAN.index(*HUMAN.core)] for motion, _ in takes]
    noisy = [
        ground_truth + 0.04 * torch.randn(ground_truth.shape, generator=generator) for ground_truth in ground_truths
    ]
    fitted = [get_core_points(rigflow.fit(y, fps=fps, up="+Y")) for y, (_, fps) in zip(noisy, takes, strict=True)]
    ours, peer = (
        measure_errors(fitted, ground_truths).mean(),
        measure_tuned_filter_errors(noisy, takes, ground_truths).mean(),
    )
    print(f"12 limb joints, 40 mm: {ours:.1f} mm against the tuned filter's {peer:.1f}, or {ours / peer:.2f} of it")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_generation,
            benchmark_completion,
            benchmark_paired,
            benchmark_ablation,
            benchmark_convergence,
            benchmark_denoising,
            benchmark_limbs,
        )
    }
    with tempfile.TemporaryDirectory() as unpacked, torch.no_grad():
        directory = Path(sys.argv[1]) if sys.argv[1:] else unpack_mocap(Path(unpacked), "test", "train/cmu24")
        for name in sys.argv[2:] or parts:
            parts[name](directory)
