"""The prior term."""

from torch import Tensor

from rigflow.solve.dflow import Trial


def compute_source_loss(trial: Trial) -> Tensor:
    """Return the source point's negative log density near the mean, up to a constant."""
    flow = trial.flow
    return 0.5 * (flow.manifold.log(flow.mean, trial.path[0]) / flow.std).square().flatten(1).sum(1)
