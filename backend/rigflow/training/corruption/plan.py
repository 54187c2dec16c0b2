"""The faults of one window as arrays, and the random draws that faults share."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rigflow.motion import body
from rigflow.motion.canonical import PARTS

ROOT = PARTS - 1
ALL_PARTS = list(range(PARTS))
LIMB_JOINTS = [joint for limb in body.LIMBS for joint in limb]
LIMB_AXES = body.LIMB_AXES.numpy()


class Sampling:
    """For each frame and part, two source frames and the weight of the second."""

    def __init__(self, frame_count: int) -> None:
        self.before = np.tile(np.arange(frame_count)[:, None], (1, PARTS))
        self.after, self.weight = self.before.copy(), np.zeros((frame_count, PARTS), np.float32)
        self.is_identity = True

    def set(
        self, span: slice, parts: list[int], before: np.ndarray | int, after: np.ndarray | int, weight: np.ndarray
    ) -> None:
        for target, values in ((self.before, before), (self.after, after), (self.weight, weight)):
            target[span, parts] = np.reshape(values, (-1, 1))
        self.is_identity = False


class Plan:
    """The faults of one window. `corrupt_motion` applies the fields in the order in which they are set here."""

    def __init__(
        self,
        world_rotations: np.ndarray,
        positions: np.ndarray,
        residuals: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        """The clean window has world rotations (frames, joints, 3, 3) and positions (frames, joints, 3).

        `residuals` (any length, PARTS, 3) are real trackers' errors.
        """
        self.world_rotations, self.positions, self.residuals, self.rng = world_rotations, positions, residuals, rng
        self.frame_count = frame_count = len(positions)
        self.swapped, self.reset = np.zeros((2, frame_count, PARTS), bool)
        self.sensor_sampling = Sampling(frame_count)
        self.bone_error = np.zeros((frame_count, PARTS, 3), np.float32)  # a rotation that the children do not follow
        self.joint_error = np.zeros((frame_count, PARTS, 3), np.float32)  # one that they do; the root's translation
        self.stream_sampling = Sampling(frame_count)
        self.codecs: list[Callable[[np.ndarray], np.ndarray]] = []  # of rotation vectors and the root's position
        self.missing, self.outlier = np.zeros((2, frame_count, PARTS), bool)  # labels

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def draw_log_normal(self, median: float, sigma: float) -> float:
        return float(median * np.exp(min(max(self.rng.normal(), -2.5), 1.7) * sigma))

    def draw_direction(self) -> np.ndarray:
        direction = self.rng.normal(size=3)
        return direction / np.linalg.norm(direction)

    def draw_events(self, per_second: float, min_length: float, max_length: float) -> Iterator[slice]:
        for _ in range(max(1, self.rng.poisson(self.draw_log_normal(per_second, 0.6) * self.frame_count / 30))):
            length = min(round(self.draw_log_uniform(min_length, max_length)), self.frame_count * 2 // 3)
            start = int(self.rng.integers(1, self.frame_count - max(length - 2, 0)))
            yield slice(start, min(start + length, self.frame_count))

    def draw_smooth_noise(self, part_count: int, sigma: float) -> np.ndarray:
        """Return unit-variance noise (frames, part_count, 3) that is correlated over `sigma` frames."""
        if sigma < 0.3:
            return self.rng.standard_normal((self.frame_count, part_count, 3), np.float32)
        white = self.rng.standard_normal((self.frame_count + int(6 * sigma), part_count, 3), np.float32)
        blurred = gaussian_filter1d(white, sigma, axis=0, mode="wrap", truncate=3)[: self.frame_count]
        gain = max(2 * np.pi**0.5 * sigma, 1) ** 0.5
        return blurred * np.float32(gain)

    def draw_envelope(self, span: slice) -> np.ndarray:
        """Return a box (length, 1), at times with soft ends, as resampling or an earlier filter leaves them."""
        envelope = np.ones((span.stop - span.start, 1))
        if self.rng.random() < 0.35:
            envelope[[0, -1], 0] = self.rng.uniform(0.25, 1, 2)
        return envelope

    def draw_parts(self) -> list[int]:
        """Return the parts that are occluded together: mostly one limb."""
        side, kind = self.rng.integers(2), self.rng.random()
        limb = (body.ARMS, body.LEGS)[self.rng.integers(2)][side]
        if kind < 0.55:
            return limb
        if kind < 0.7:
            return [*limb, (body.TOES if limb in body.LEGS else body.CLAVICLES)[side]]
        if kind < 0.8:
            return limb[self.rng.integers(1, 3) :]
        return [int(self.rng.integers(body.COUNT))] if kind < 0.92 else ALL_PARTS

    def add_outlier(self, span: slice, joint: int, error: np.ndarray, children_follow: bool) -> None:
        """Add `error` (length, 3) to one part, and label the frames on which it is a large fraction of its peak."""
        (self.joint_error if children_follow else self.bone_error)[span, joint] += error
        children = [child for child, parent in enumerate(body.PARENTS) if parent == joint and not children_follow]
        size = np.linalg.norm(error, axis=-1, keepdims=True)
        self.outlier[span, [joint, *children]] |= size > 0.2 * size.max()

    def rotate_to_bones(self, world_errors: np.ndarray) -> np.ndarray:
        """Express world rotation vectors (frames, joints or 1, 3) in each bone's own frame."""
        return (world_errors[..., None] * self.world_rotations).sum(-2)


Fault = Callable[[Plan], None]
