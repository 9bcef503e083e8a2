"""A GRU layer on packed sequences, usually about twice as fast on a CPU as torch's own.

Only what depends on the previous step is in the loops, and there NumPy does the small operations.
All states are in one array: the initial ones, then the one after each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.cores.packed import Packing

#: BLAS makes a product with fewer columns sooner as its transpose.
_FEW_COLUMNS = 16
#: Each multiplies its first argument by the slope at which the function gave its second.
_sigmoid_slope, _tanh_slope = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward


def _places(packing: Packing) -> tuple[list[tuple[slice, slice, slice]], Tensor]:
    """For each time its steps, their states before and after; and each step's earlier state."""
    rows, sizes = packing.shape[0], packing.sizes.tolist()
    firsts = np.cumsum([0, rows, *sizes])
    spans = zip(sizes, firsts.tolist(), firsts[1:].tolist(), strict=False)
    steps = [
        (slice(new - rows, new - rows + n), slice(old, old + n), slice(new, new + n))
        for n, old, new in spans
    ]
    return steps, torch.from_numpy(firsts[packing.times] + packing.ranks)


class GRULayer(torch.autograd.Function):
    """It takes the steps, torch's four weights, and the initial states by falling length."""

    @staticmethod
    def forward(ctx: Any, packing: Packing, *inputs: Tensor) -> Tensor:
        x, w_x, w_h, b_x, b_h, start = inputs
        size, from_h, sizes = start.shape[1], w_h.t(), packing.sizes.tolist()
        ctx.sizes, (ctx.steps, ctx.previous) = sizes, _places(packing)
        bias = b_x.clone()
        bias[: 2 * size] += b_h[: 2 * size]
        gates = torch.addmm(bias, x, w_x.t())
        candidates = gates[:, 2 * size :].clone()
        gates[:, 2 * size :] = b_h[2 * size :]  # It will be the state's share of the candidate.
        states = start.new_empty(len(start) + len(x), size)
        states[: len(start)] = start
        reset, update, share = np.split(gates.numpy(), 3, 1)
        new, h = candidates.numpy(), states.numpy()
        views = gates.split(sizes), gates[:, : 2 * size].split(sizes)
        for (now, before, after), sums, pair in zip(ctx.steps, *views, strict=True):
            sums.addmm_(states[before], from_h)
            pair.sigmoid_()
            candidate, out = new[now], h[after]
            candidate += np.multiply(reset[now], share[now], out)
            np.tanh(candidate, candidate)
            np.subtract(h[before], candidate, out)
            out *= update[now]
            out += candidate
        ctx.save_for_backward(gates, candidates, states, *inputs)
        return states[len(start) :].clone()  # The caller may change it in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidates, states, *inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx.sizes, inputs, gradient)
        x, w_x, w_h, _, _, start = inputs
        earlier, (reset, update, share) = states.index_select(0, ctx.previous), gates.chunk(3, 1)
        # At first the slopes of a new state by its sums, and after the loop their gradients.
        slopes, by_candidate = torch.empty_like(gates), _tanh_slope(1 - update, candidates)
        parts = slopes.chunk(3, 1)
        _sigmoid_slope(by_candidate * share, reset, grad_input=parts[0])
        _sigmoid_slope(earlier - candidates, update, grad_input=parts[1])
        torch.mul(by_candidate, reset, out=parts[2])
        totals = torch.cat([torch.zeros_like(start), gradient])
        by_gate, total, kept = slopes.numpy().reshape(len(x), 3, -1), totals.numpy(), update.numpy()
        steps = list(zip(ctx.steps, slopes.split(ctx.sizes), strict=True))
        for (now, before, after), own in reversed(steps):
            by_gate[now] *= total[after, None]
            total[before] += total[after] * kept[now]
            totals[before].addmm_(own, w_h)
        of_w_h, of_b_h = slopes.t() @ earlier, slopes.sum(0)
        torch.mul(by_candidate, totals[len(start) :], out=parts[2])
        of_x = slopes @ w_x if ctx.needs_input_grad[1] else None
        of_b_x = torch.cat([of_b_h[: 2 * start.shape[1]], parts[2].sum(0)])
        of_w_x = (x.t() @ slopes).t() if x.shape[1] < _FEW_COLUMNS else slopes.t() @ x
        return None, of_x, of_w_x, of_w_h, of_b_x, of_b_h, totals[: len(start)]


def _differentiable_gradients(
    sizes: list[int], inputs: Sequence[Tensor], gradient: Tensor
) -> tuple[Tensor, ...]:
    """For a gradient of a gradient, which NumPy cannot give."""
    # Views, or the gradient of one input would include what reaches it through another.
    leaves = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
    states = [leaves[5]]
    for step in leaves[0].split(sizes):
        states.append(torch.gru_cell(step, states[-1][: len(step)], *leaves[1:5]))
    return torch.autograd.grad(torch.cat(states[1:]), leaves, gradient, create_graph=True)
