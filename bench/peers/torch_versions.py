"""The functions of programs/arrays.grid, as a PyTorch user would write them for torch.compile."""

import torch
from torch.nn import functional

compiled = torch.compile(dynamic=False)


def kmeans_step(points, centres):
    nearest = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(2).argmin(1)
    member = nearest[:, None] == torch.arange(len(centres), device=points.device)
    return (member[:, :, None] * points[:, None, :]).sum(0) / member.sum(0).clamp(min=1)[:, None]


def stencil(a):
    return 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])


@compiled
def heat_step(a):
    return functional.pad(stencil(a), (1, 1, 1, 1))


def heat(start):
    a = functional.pad(start[1:-1, 1:-1], (1, 1, 1, 1))
    for _ in range(20):
        a = heat_step(a)
    return a


@compiled
def poisson_step(u, source):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return functional.pad(0.25 * (around + source[1:-1, 1:-1]), (1, 1, 1, 1))


def poisson(source):
    u = torch.zeros_like(source)
    for _ in range(50):
        u = poisson_step(u, source)
    return u


def life_step(cells):
    rows = cells[:-2] + cells[1:-1] + cells[2:]
    around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    return ((around == 3) | ((around == 4) & (cells[1:-1, 1:-1] == 1))).to(torch.uint8)


def arc_distance(lat, lon, other_lat, other_lon):
    half = ((other_lat - lat) / 2).sin() ** 2 + lat.cos() * other_lat.cos() * ((other_lon - lon) / 2).sin() ** 2
    return 2 * torch.atan2(half.sqrt(), (1 - half).sqrt())


def accelerations(positions, masses):
    apart = positions[None, :, :] - positions[:, None, :]
    squares = (apart * apart).sum(2) + 0.01
    return (apart * (masses / (squares * squares.sqrt()))[:, :, None]).sum(1)


def laplacian_3d(a):
    sides = a[:-2, 1:-1, 1:-1] + a[2:, 1:-1, 1:-1] + a[1:-1, :-2, 1:-1] + a[1:-1, 2:, 1:-1]
    return sides + a[1:-1, 1:-1, :-2] + a[1:-1, 1:-1, 2:] - 6 * a[1:-1, 1:-1, 1:-1]


def drawdown(returns):
    path = returns.cumsum(1)
    return path.amax(1) - path[:, -1]


@compiled
def wave_step(before, now):
    before[1:-1, 1:-1] = now[1:-1, 1:-1] + stencil(now) - before[1:-1, 1:-1]


def wave(start):
    before, now = start.clone(), start.clone()
    for _ in range(20):
        wave_step(before, now)
        before, now = now, before
    return now


def sobel(a):
    across, down = a[:, 2:] - a[:, :-2], a[2:] - a[:-2]
    return torch.hypot(across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])


def moving_average(x):
    sums = x.cumsum(0)
    return (sums[100:] - sums[:-100]) / 100


def group_means(groups, x):
    return torch.bincount(groups, x, minlength=1000) / torch.bincount(groups, minlength=1000)


def expected_payoff(noise):
    prices = 100 * (0.01 + 0.2 * noise).exp()
    return torch.where(prices < 120, (prices - 100).clamp(min=0), 0).mean()


COMPILED = {
    "saxpy": lambda x, y: y.add_(2.5 * x),
    "blend": lambda u, v: ((3 * u.to(torch.int16) + v) >> 2).to(torch.uint8),
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "total": lambda x: x.sum(),
    "transpose": lambda a: a.T.contiguous(),
    "stencil": stencil,
    "softmax": lambda a: a.softmax(1),
    "shifted_sum": lambda x, y: x[1:] + y[:-1],
    "clipped_difference": lambda x, y: (x - y).clamp(-100, 100),
    "every_other": lambda x: x[::2] * x[1::2],
    "scale_and_shift": lambda a, row, column: a * row + column[:, None],
    "add_transposed": lambda a, b: a + b.T,
    "column_sums": lambda a: a.sum(0),
    "second_axis_sums": lambda a: a.sum(1),
    "row_argmax": lambda a: a.argmax(1),
    "variance": lambda x: x.var(correction=0),
    "distance": lambda x, y: ((x - y) ** 2).sum().sqrt(),
    "running_row_totals": lambda a: a.cumsum(1),
    "gather": lambda x, places: x[places],
    "chain": lambda x, y: (x * x + y * y).sqrt(),
    "layer_norm": lambda a, gain, bias: functional.layer_norm(a, gain.shape, gain, bias),
    "kmeans_step": kmeans_step,
    "standardise": lambda x: (x - x.mean()) / x.std(correction=0),
    "periodic_laplacian": lambda a: a.roll(1, 0) + a.roll(-1, 0) + a.roll(1, 1) + a.roll(-1, 1) - 4 * a,
    "grey": lambda image: (0.25 * image[:, 0] + 0.5 * image[:, 1] + 0.25 * image[:, 2]).to(torch.uint8),
    "polar": lambda x, y: torch.stack((torch.hypot(x, y), torch.atan2(y, x)), -1),
    "log_sum_exp": lambda a: a.logsumexp(1),
    "running_column_totals": lambda a: a.cumsum(0),
    "max_pool": lambda a: a.reshape(a.shape[0] // 2, 2, a.shape[1] // 2, 2).amax((1, 3)),
    "nearest_distances": lambda points, others: ((points[:, None] - others[None]) ** 2).sum(2).amin(1).sqrt(),
    "life_step": life_step,
    "arc_distance": arc_distance,
    "accelerations": accelerations,
    "batch_norm": lambda x: functional.batch_norm(x, None, None, training=True),
    "cross_entropy": lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    "laplacian_3d": laplacian_3d,
    "channels_last": lambda images: images.permute(0, 2, 3, 1).contiguous().float() / 255,
    "cosine": lambda a, b: (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)).sqrt(),
    "drawdown": drawdown,
    "rms_norm": lambda a, gain: functional.rms_norm(a, gain.shape, gain, 1e-6),
    "directions": lambda points, centre: functional.normalize(points - centre),
    "sobel": sobel,
    "moving_average": moving_average,
    "density": lambda points, samples: (-50 * ((points[:, None] - samples[None]) ** 2).sum(2)).exp().mean(1),
    "expected_payoff": expected_payoff,
    "standard_scores": lambda a: (a - a.mean(0)) / a.std(0, correction=0),
}

# Single library calls, which compiling cannot improve, and loops whose bodies are compiled.
AS_THEY_ARE = {
    "running_total": lambda x: x.cumsum(0),
    "histogram": lambda u: torch.bincount(u, minlength=256),
    "product": lambda a, b: a @ b,
    "select": lambda x: x[x > 0.5],
    "ordered": lambda x: x.sort().values,
    "heat": heat,
    "poisson": poisson,
    "wave": wave,
    "group_means": group_means,
}


def version(name):
    return AS_THEY_ARE.get(name) or compiled(COMPILED[name])
