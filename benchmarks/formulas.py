"""The mathematics that reads the same in every library, given its functions as `xp`."""

from workloads import ODE_STEP


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def hierarchical(xp, take, point, groups, group, x, y):
    def normal(value, mean, log_spread):
        return xp.sum(-0.5 * ((value - mean) * xp.exp(-log_spread)) ** 2 - log_spread)

    intercepts, slopes = point[5 : 5 + groups], point[5 + groups :]
    prior = normal(intercepts, point[0], point[1]) + normal(slopes, point[2], point[3])
    fit = normal(y, take(intercepts, group) + take(slopes, group) * x, point[4])
    return prior + fit - 0.5 * xp.sum(point[:5] ** 2)


def mixture(xp, logsumexp, logits, means, spreads, points):
    scaled = (points[:, None, :] - means) * xp.exp(-spreads)
    densities = -0.5 * xp.sum(scaled**2, 2) - xp.sum(spreads, 1)
    return xp.sum(logsumexp(densities + logits - logsumexp(logits, 0), 1))


def runge_kutta(xp, rates, state):
    def slope(now):
        prey, predators = now[0], now[1]
        return xp.stack(
            [prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])]
        )

    first = slope(state)
    second = slope(state + ODE_STEP / 2 * first)
    third = slope(state + ODE_STEP / 2 * second)
    fourth = slope(state + ODE_STEP * third)
    return state + ODE_STEP / 6 * (first + 2 * second + 2 * third + fourth)


def chain(xp, sigmoid, x):
    return xp.mean(xp.tanh(x) * xp.exp(-(x**2) / 2) + xp.log(1 + x**2) * sigmoid(x))


def network(activation, parameters, x):
    for weight, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = activation(x @ weight + bias)
    return x @ parameters[-2] + parameters[-1]


def transformer(norm, attention, relu, parameters, x):
    """From embedded tokens to logits. `attention` takes the packed queries, keys and values."""
    x = x + parameters[1]
    for first in (2, 14):
        own = parameters[first : first + 12]
        x = x + attention(norm(x, *own[:2]) @ own[2] + own[3]) @ own[4] + own[5]
        x = x + network(relu, own[8:], norm(x, *own[6:8]))
    return norm(x, *parameters[-4:-2]) @ parameters[-2] + parameters[-1]
