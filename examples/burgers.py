"""A physics-informed network for Burgers' equation, u_t + u u_x = nu u_xx, from u = -sin(pi x).

It trains on the equation's residual alone, and is plotted against Cole and Hopf's exact solution.
"""

import argparse
import math

import numpy as np
from matplotlib.figure import Figure

import tensorplay as tp
from tensorplay import nn

VISCOSITY = 0.01 / math.pi
POINTS = 2048


def exact(x, t):
    """Cole and Hopf's integrals, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = x[:, None] - math.sqrt(4 * VISCOSITY * t) * nodes
    density = weights * np.exp(-np.cos(math.pi * y) / (2 * math.pi * VISCOSITY))
    return -(np.sin(math.pi * y) * density).sum(axis=1) / density.sum(axis=1)


class Solution(nn.Module):
    """It meets the initial and boundary conditions by its form."""

    def __init__(self, width=32):
        sizes = [2, width, width, width, width, 1]
        self.layers = [nn.Linear(*sizes[i : i + 2], init=nn.init.xavier_normal) for i in range(5)]

    def forward(self, x, t):
        hidden = tp.stack([4 * x, 2 * t - 1], axis=1)
        for layer in self.layers[:-1]:
            hidden = tp.tanh(layer(hidden))
        return t * (1 - x**2) * self.layers[-1](hidden)[:, 0] - tp.sin(math.pi * x)


def build(steps):
    """The network, the loss at fresh random points, and the training step."""
    solution = Solution()
    # Cubing puts more points near the shock at 0.
    x, t = tp.random.uniform((POINTS,), -1, 1) ** 3, tp.random.uniform((POINTS,))
    u = solution(x, t)
    u_x, u_t = tp.gradients(u, [x, t])
    (u_xx,) = tp.gradients(u_x, [x])
    loss = tp.mean((u_t + u * u_x - VISCOSITY * u_xx) ** 2)
    optimizer = tp.optim.Adam(tp.optim.schedules.cosine_decay(5e-3, steps), clip_norm=1)
    return solution, loss, optimizer.minimize(loss)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--output", default="burgers.png")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)

    grid, times = np.linspace(-1, 1, 401, dtype="float32"), (0.25, 0.5, 0.95)
    with tp.Graph(), tp.Session(device=options.device, seed=0) as session:
        solution, loss, step = build(options.steps)
        for number in range(options.steps):
            value, _ = session.run([loss, step])
            if number % 1000 == 0:
                print(f"step {number}: residual {value:.2e}")
        found = session.run([solution(tp.constant(grid), tp.full_like(grid, t)) for t in times])

    figure, wanted = Figure(figsize=(11, 3.4), layout="tight"), [exact(grid, t) for t in times]
    for axes, t, ours, theirs in zip(figure.subplots(1, 3), times, found, wanted, strict=True):
        axes.plot(grid, theirs, linewidth=3, color="0.75", label="exact")
        axes.plot(grid, ours, "--", label="network")
        axes.set(title=f"t = {t}", xlabel="x", ylabel="u")
    axes.legend()
    figure.savefig(options.output)
    error = np.linalg.norm(np.subtract(found, wanted)) / np.linalg.norm(wanted)
    print(f"relative error {error:.2%}; wrote {options.output}")
    return error


if __name__ == "__main__":
    main()
