"""The monotone rational-quadratic spline.

It equals zuko's `MonotonicRQSTransform`, and a test holds it to that. It is written out because
rows run along the last axis here, so that a CPU vectorises over rows and not over a few bins.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

LOG_SLOPE = abs(math.log(1e-3))


class Spline:
    """G * n splines on [-bound, bound], each the identity outside. Arguments are (G, draws, n).

    Args:
        parameters: Bin widths, bin heights and inner slopes, unconstrained, (G, 3 * bins - 1, n).
        bound: Half the width of the interval.
    """

    def __init__(self, parameters: Tensor, bound: float) -> None:
        groups, count, rows = parameters.shape
        bins = (count + 1) // 3
        sizes, slopes = parameters.split([2 * bins, bins - 1], 1)
        sizes = (sizes / (1 + sizes.abs() * (2 / LOG_SLOPE))).view(groups, 2, bins, rows)
        edges = torch.arange(bins + 1, device=parameters.device)
        signs = (edges[:, None] > edges[:-1]).to(parameters.dtype) * (2 * bound) - bound
        self.knots = signs @ sizes.softmax(2)
        self.slopes = pad(slopes, (0, 0, 1, 1))
        self.bound = bound
        self.bins = bins

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image of x, and the log of the derivative there."""
        inside = x.clamp(-self.bound, self.bound)
        x0, y0, width, height, d0, d1 = self._bin(inside, axis=0)
        slope = height / width
        z = (inside - x0) / width
        bend = d0 + d1 - 2 * slope
        between = z - z * z
        denominator = torch.addcmul(slope, bend, between)
        y = y0 + height * (slope * z * z + d0 * between) / denominator
        derivative = torch.lerp(d0, d1, z) - bend * between
        # The outer slopes are 1, so the clamped point's derivative also holds beyond the bound.
        return y + (x - inside), (derivative * (slope / denominator).square()).log()

    def inverse(self, y: Tensor) -> Tensor:
        inside = y.clamp(-self.bound, self.bound)
        x0, y0, width, height, d0, d1 = self._bin(inside, axis=1)
        slope = height / width
        rise = inside - y0
        bend = rise * (d0 + d1 - 2 * slope)
        a = height * (slope - d0) + bend
        b = height * d0 - bend
        c = slope * rise
        z = 2 * c / (b + (b * b + 4 * a * c).clamp(min=0).sqrt())
        return x0 + z * width + (y - inside)

    def _bin(self, values: Tensor, axis: int) -> tuple[Tensor, ...]:
        """The corner, size and end slopes of the bin that holds each value."""
        with torch.no_grad():
            inner = self.knots[:, axis, 1:-1, None]
            left = (values[:, None] - inner).sign_().clamp_(min=0).sum(1).long()
            ends = torch.cat([left, left + 1], 1)
        start, end = self.knots.gather(2, ends[:, None].expand(-1, 2, -1, -1)).chunk(2, 2)
        slopes = self.slopes.gather(1, ends)
        slopes = (slopes / (1 + slopes.abs() / LOG_SLOPE)).exp()
        return *start.unbind(1), *(end - start).unbind(1), *slopes.chunk(2, 1)
