"""Scientific programs as their users would first write them, for any library.

Each takes a library's functions as `xp`, a random generator and a scale for its main size. It gives
a function of arrays that returns a list, and that function's arguments. All is in float64.
"""

import numpy as np


def _with_gradient(xp, loss):
    return lambda parameters, *data: list(xp.value_and_grad(lambda p: loss(p, *data), parameters))


def kalman(xp, rng, scale):
    """The log likelihood of a linear Gaussian model with 6 states and 3 observations."""
    observe, noise = rng.normal(size=(3, 6)), 0.5 * np.eye(3)

    def likelihood(transition, observations):
        def step(state, y):
            mean, covariance, total = state
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + 0.1 * np.eye(6)
            residual, spread = y - observe @ mean, observe @ covariance @ observe.T + noise
            gain = xp.linalg.solve(spread, observe @ covariance).T
            misfit = residual @ xp.linalg.solve(spread, residual) + xp.linalg.slogdet(spread)[1]
            covariance = covariance - gain @ spread @ gain.T
            return (mean + gain @ residual, covariance, total - misfit / 2), None

        return xp.scan(step, (np.zeros(6), np.eye(6), np.float64(0)), observations)[0][2]

    transition = 0.8 * np.eye(6) + 0.03 * rng.normal(size=(6, 6))
    return _with_gradient(xp, likelihood), (transition, rng.normal(size=(round(1000 * scale), 3)))


def stiff(xp, rng, scale):
    """Robertson's reactions by backward Euler, with four of Newton's iterations in each step."""

    def loss(log_rates, steps):
        k = xp.exp(log_rates)

        def slope(y):
            first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return xp.stack([third - first, first - second - third, second])

        def step(y, h):
            def residual(z):
                return z - y - h * slope(z)

            z = y
            for _ in range(4):
                z = z - xp.linalg.solve(xp.jacobian(residual, z), residual(z))
            return z, z

        return xp.sum(xp.scan(step, np.array([1.0, 0, 0]), steps)[1][:, 2] ** 2)

    steps = np.geomspace(1e-5, 1, round(400 * scale))
    return _with_gradient(xp, loss), (np.log([0.04, 3e7, 1e4]), steps)


def gp_small(xp, rng, scale):
    """A Gaussian process's marginal likelihood, in three dimensions."""

    def loss(logs, x, y):
        scaled = x / xp.exp(logs[:3])
        distances = xp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1)
        kernel = xp.exp(logs[3] - distances / 2) + xp.exp(logs[4]) * xp.eye(len(y))
        factor = xp.linalg.cholesky(kernel)
        white = xp.solve_triangular(factor, y, lower=True)
        return white @ white / 2 + xp.sum(xp.log(xp.diagonal(factor)))

    x = rng.normal(size=(round(50 * scale), 3))
    return _with_gradient(xp, loss), (np.array([0.0, 0, 0, 0, -2]), x, np.sin(x).sum(1))


def gp_large(xp, rng, scale):
    return gp_small(xp, rng, 10 * scale)


def spectral(xp, rng, scale):
    """Allen and Cahn's equation, with its diffusion solved in Fourier space."""
    side = 2 * round(64 * scale)
    waves = np.fft.fftfreq(side)[:, None] ** 2 + np.fft.rfftfreq(side) ** 2
    damping = 1 / (1 + 4 * waves)

    def loss(start):
        def step(u, _):
            return xp.fft.irfft2(xp.fft.rfft2(u + 0.05 * (u - u**3)) * damping), None

        return xp.mean(xp.scan(step, start, None, length=100)[0] ** 2)

    return _with_gradient(xp, loss), (0.1 * rng.normal(size=(side, side)),)


def forces(xp, rng, scale):
    """Lennard-Jones forces in a periodic box."""
    count = round(500 * scale)
    side = int(np.ceil(count ** (1 / 3)))
    box = 1.2 * side

    def energy(positions):
        differences = positions[:, None] - positions[None]
        differences = differences - box * xp.round(differences / box)
        is_pair = ~xp.eye(count, dtype=bool)
        r2 = xp.where(is_pair, xp.sum(differences**2, axis=-1), 1.0)
        sixth = r2**-3
        return 2 * xp.sum(xp.where(is_pair, sixth**2 - sixth, 0.0))

    lattice = 1.2 * np.indices((side,) * 3).reshape(3, -1).T[:count]
    return _with_gradient(xp, energy), (lattice + 0.03 * rng.normal(size=(count, 3)),)


def leapfrog(xp, rng, scale):
    """A Hamiltonian trajectory for a negative-binomial regression."""

    def trajectory(start, momentum, x, counts):
        def potential(point):
            eta, log_r = x @ point[:8], point[8]
            r, total = xp.exp(log_r), xp.logaddexp(eta, log_r)
            fit = xp.gammaln(counts + r) - xp.gammaln(r) + r * (log_r - total)
            return xp.sum(point**2) / 2 - xp.sum(fit + counts * (eta - total))

        def step(state, _):
            point, p = state
            point = point + 0.0025 * p
            p = p - 0.005 * xp.value_and_grad(potential, point)[1]
            return (point + 0.0025 * p, p), None

        return list(xp.scan(step, (start, momentum), None, length=200)[0])

    x = rng.normal(size=(round(1000 * scale), 8)) / 3
    return trajectory, (np.zeros(9), rng.normal(size=9), x, 1.0 * rng.poisson(2, len(x)))


def newton(xp, rng, scale):
    """Kepler's equation for each row, by Newton's method with long steps cut short."""

    def anomaly(mean, eccentricity):
        def error(angle):
            return angle - eccentricity * xp.sin(angle) - mean

        def improved(angle):
            step = error(angle) / (1 - eccentricity * xp.cos(angle))
            return angle - xp.cond(xp.abs(step) > 1, lambda: xp.sign(step), lambda: step)

        return xp.while_loop(lambda angle: xp.abs(error(angle)) > 1e-12, improved, mean)

    def solve(means, eccentricities):
        return list(xp.jvp(lambda e: xp.vmap(anomaly)(means, e), eccentricities))

    rows = round(10_000 * scale)
    return solve, (rng.uniform(0, 2 * np.pi, rows), rng.uniform(0, 0.9, rows))


def table(xp, rng, scale):
    """A table that is filled row by row, each from the one before."""

    def loss(weights, inputs):
        def fill(rows, i):
            return rows.at[i].set(xp.tanh(rows[i - 1] * weights + inputs[i])), None

        rows, _ = xp.scan(fill, xp.zeros(inputs.shape), np.arange(1, len(inputs)))
        return xp.sum(rows**2)

    inputs = rng.normal(size=(round(2000 * scale), 20))
    return _with_gradient(xp, loss), (rng.normal(size=20), inputs)


def descent(xp, rng, scale):
    """Gradient descent whose step is accepted or halved, inside another such descent."""
    most = round(100 * scale)

    def minimise(function, slope, start):
        def trip(state):
            count, x, value, rate = state
            trial = x - rate * slope(x)
            new = function(trial)
            accepted, halved = (trial, new, rate * 1.1), (x, value, rate / 2)
            return count + 1, *xp.cond(new < value, lambda: accepted, lambda: halved)

        first = (np.int64(0), start, function(start), np.float64(0.1))
        return xp.while_loop(lambda state: state[0] < most, trip, first)[1:3]

    def optimum(start):
        def inner(y, x):
            return (y[0] - x[0]) ** 2 + 10 * (y[1] - y[0] ** 2) ** 2 + (y[1] - x[1]) ** 2

        def gradient(function):
            return lambda at: xp.value_and_grad(function, at)[1]

        def response(x):
            return minimise(lambda y: inner(y, x), gradient(lambda y: inner(y, x)), x)[0]

        def outer(x, y):
            return inner(y, x) + xp.sum((x - np.array([1.0, 2])) ** 2)

        def slope(x):
            y = response(x)
            return gradient(lambda at: outer(at, y))(x)

        return list(minimise(lambda x: outer(x, response(x)), slope, start))

    return optimum, (np.array([-0.5, 0.5]),)


def markov(xp, rng, scale):
    """The forward algorithm of a hidden Markov model with 8 states and 12 symbols."""

    def likelihood(logits, symbols):
        moves, emissions = xp.log_softmax(logits[:, :8]), xp.log_softmax(logits[:, 8:])

        def step(alpha, symbol):
            return xp.logsumexp(alpha[:, None] + moves, axis=0) + emissions[:, symbol], None

        return xp.logsumexp(xp.scan(step, np.full(8, -np.log(8)), symbols)[0])

    symbols = rng.integers(0, 12, round(2000 * scale))
    return _with_gradient(xp, likelihood), (rng.normal(size=(8, 20)), symbols)


def kinematics(xp, rng, scale):
    """How far the hands of many seven-jointed arms are from their goals, by Rodrigues' formula."""
    axes, links = rng.normal(size=(2, 7, 3))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    generators = np.cross(np.eye(3), axes[:, None])

    def hand(angles):
        rotation, position = xp.eye(3), xp.zeros(3)
        for joint, (k, link) in enumerate(zip(generators, links, strict=True)):
            turn = np.eye(3) + xp.sin(angles[joint]) * k + (1 - xp.cos(angles[joint])) * (k @ k)
            rotation = rotation @ turn
            position = position + rotation @ link
        return position

    def loss(angles, goals):
        return xp.sum((xp.vmap(hand)(angles) - goals) ** 2)

    arms = round(2000 * scale)
    return _with_gradient(xp, loss), (rng.normal(size=(arms, 7)), rng.normal(size=(arms, 3)))


def rollout(xp, rng, scale):
    """The cost of a sequence of forces on a cart that carries a pole."""

    def cost(pushes):
        def step(state, push):
            x, speed, angle, spin = state[0], state[1], state[2], state[3]
            sine, cosine = xp.sin(angle), xp.cos(angle)
            common = (xp.clip(push, -10, 10) + 0.05 * spin**2 * sine) / 1.1
            turning = (9.8 * sine - cosine * common) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
            rates = xp.stack([speed, common - 0.05 * turning * cosine / 1.1, spin, turning])
            return state + 0.01 * rates, 1 - cosine + 0.1 * x**2 + 1e-3 * push**2

        return xp.sum(xp.scan(step, np.array([0.0, 0, 3, 0]), pushes)[1])

    return _with_gradient(xp, cost), (rng.normal(size=round(500 * scale)),)


def elements(xp, rng, scale):
    """The neo-Hookean energy of a sheet of triangles, whose gradient assembles its forces."""
    side = round(100 * scale)
    rest = np.indices((side, side)).reshape(2, -1).T * 1.0
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = np.concatenate([corners + np.array(t) for t in ([0, side, 1], [side + 1, 1, side])])
    inverses = np.linalg.inv((rest[triangles[:, 1:]] - rest[triangles[:, :1]]).mT)

    def energy(points):
        vertices = points[triangles]
        strain = xp.swapaxes(vertices[:, 1:] - vertices[:, :1], 1, 2) @ inverses
        volume = xp.log(xp.linalg.det(strain))
        return xp.sum((xp.sum(strain**2, axis=(1, 2)) - 2) / 2 - volume + 2 * volume**2)

    return _with_gradient(xp, energy), (rest + 0.05 * rng.normal(size=rest.shape),)


def particles(xp, rng, scale):
    """A particle filter for stochastic volatility, with systematic resampling."""
    count = round(1000 * scale)

    def likelihood(parameters, returns, noises, offsets):
        def step(volatilities, inputs):
            observed, noise, offset = inputs
            moved = parameters[0] * volatilities + xp.exp(parameters[1]) * noise
            logs = -(moved + observed**2 * xp.exp(-moved)) / 2
            places = (xp.arange(count) + offset) / count
            chosen = xp.searchsorted(xp.cumsum(xp.softmax(logs)), places)
            return moved[xp.minimum(chosen, count - 1)], xp.logsumexp(logs)

        return xp.sum(xp.scan(step, xp.zeros(count), (returns, noises, offsets))[1])

    data = rng.normal(size=100), rng.normal(size=(100, count)), rng.uniform(size=100)
    return _with_gradient(xp, likelihood), (np.array([0.9, -1.0]), *data)
