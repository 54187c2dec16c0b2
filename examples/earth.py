"""RigFlow's flow and solver on the sphere: where would events lie in a region that is hidden?

    python examples/earth.py DIRECTORY -o earth.png

DIRECTORY holds volcano.csv, earthquake.csv, flood.csv or fire.csv, with a latitude and a longitude on each line. For
each, this trains a flow, hides the test events of one region, and has D-Flow reproduce the others and fill the region.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from rigflow.flows.flow import Flow, Midpoint, compute_matching_loss
from rigflow.flows.likelihood import compute_log_likelihood
from rigflow.geometry import so3
from rigflow.geometry.manifolds import FLAT, SPHERE
from rigflow.solve.dflow import Settings, blend_sources, optimise
from rigflow.solve.optimisers import Adam

# The latitude, longitude and radius of each hidden cap, in degrees.
REGIONS = {"volcano": (37, 139, 14), "earthquake": (-8, -75, 32), "flood": (16, 98, 28), "fire": (0, 20, 36)}
SETTINGS = Settings(Midpoint(10, time_exponent=2), partial(Adam, 0.05), iterations=100)
FINE_SOLVER = Midpoint(60, time_exponent=3)


class UniformFlow(Flow):
    def make_source(self, noise: Tensor) -> Tensor:
        return so3.unit(noise)

    def log_source_density(self, points: Tensor) -> Tensor:
        return torch.full(points.shape[:1], -np.log(4 * np.pi))


class Field(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frequencies = torch.randn(4, 48) * torch.logspace(0, 1.3, 48)
        hidden = [part for size in (100, 192, 192) for part in (nn.Linear(size, 192), nn.SiLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(192, 3))

    def velocity(self, x: Tensor, t: Tensor) -> Tensor:
        x = so3.unit(x)
        inputs = torch.cat([x[:, 0], t[:, None]], 1)
        phases = inputs @ self.frequencies
        return SPHERE.gradient(x, self.layers(torch.cat([inputs, phases.sin(), phases.cos()], 1))[:, None])

    def flow(self, count: int) -> Flow:
        return UniformFlow(SPHERE, torch.zeros(count, 1, 3), torch.ones(count, 1, 3), self.velocity)


def degrees_to_points(degrees: np.ndarray) -> Tensor:
    latitude, longitude = torch.tensor(degrees, dtype=torch.float32).deg2rad().T
    return torch.stack([latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()], 1)[:, None]


def measure_distance(a: Tensor, b: Tensor) -> Tensor:
    return so3.length(SPHERE.log(so3.unit(a), b))[:, 0]


def train_field(events: Tensor, steps: int, generator: torch.Generator) -> Field:
    field = Field()
    optimiser = torch.optim.AdamW(field.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        compute_matching_loss(field.flow(512), events[torch.randint(len(events), (512,))], generator).backward()
        optimiser.step()
        schedule.step()
    return field.requires_grad_(False)


def fill_region(flow: Flow, observed: Tensor, centre: Tensor, radius: float, generator: torch.Generator) -> Tensor:
    """Return samples in the hidden cap. The first points are fitted to `observed`; the rest only to the cap."""

    def compute_loss(path: list[Tensor]) -> Tensor:
        ends, others = path[-1].split([len(observed), len(path[-1]) - len(observed)])
        return measure_distance(ends, observed).sum() + (measure_distance(others, centre) - radius).relu().sum()

    initial_points = torch.cat([observed, centre.expand(len(flow.mean) - len(observed), 1, 3)])
    start = blend_sources(flow, initial_points, SETTINGS.ode, 0.75, generator)
    return so3.unit(optimise(flow, start, compute_loss, SETTINGS))[len(observed) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("earth.png"))
    parser.add_argument("--steps", type=int, default=4000, help="of training, for each kind of event")
    options, figure = parser.parse_args(), Figure(figsize=(12, 7), layout="constrained")
    print("| Events | Hidden | The hidden events | Uniform in the region | Euclidean D-Flow | Riemannian D-Flow |")
    for panel_index, (name, (*centre_degrees, radius_degrees)) in enumerate(REGIONS.items(), 1):
        if not (path := options.directory / f"{name}.csv").exists():
            continue
        generator, table = torch.manual_seed(0), np.genfromtxt(path, delimiter=",")
        events = degrees_to_points(table[np.isfinite(table).all(1)])
        test, training = events[torch.randperm(len(events))].tensor_split([len(events) // 10])
        field, centre, radius = (
            train_field(training, options.steps, generator),
            degrees_to_points(np.array([centre_degrees])),
            np.radians(radius_degrees),
        )
        inside, flow, uniform_points = (
            measure_distance(test, centre) < radius,
            field.flow(len(test)),
            so3.unit(torch.randn(50_000, 1, 3)),
        )
        results = {
            "hidden": test[inside],
            "uniform": uniform_points[measure_distance(uniform_points, centre) < radius][:500],
            "Euclidean": fill_region(replace(flow, manifold=FLAT), test[~inside], centre, radius, generator),
            "Riemannian": fill_region(flow, test[~inside], centre, radius, generator),
        }
        scores = [
            -compute_log_likelihood(field.flow(len(points)), points, FINE_SOLVER).mean() for points in results.values()
        ]
        print(f"| {name} | {int(inside.sum())} | " + " | ".join(f"{score:.2f}" for score in scores) + " |", flush=True)

        axes = figure.add_subplot(2, 2, panel_index, projection="mollweide")
        axes.set(title=name, xticklabels=[], yticklabels=[])
        layers = {"all events": ("0.8", events)} | {
            key: (f"C{i}", results[key]) for i, key in enumerate(results) if i != 1
        }
        for label, (colour, points) in layers.items():
            x, y, z = points[:, 0].T
            axes.scatter(torch.atan2(y, x), z.asin(), 3, colour, label=label, linewidths=0)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=4)
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
