import itertools

import pytest
import torch

from distmvs.models.pointmvsnet.graph import EdgeConv, Graph


def grid_points(depth):
    """[1, 5, H, W, 3] around a depth map [H, W]."""
    trial, y, x = torch.meshgrid(*(torch.arange(float(side)) for side in (5, *depth.shape)), indexing="ij")
    return torch.stack([x, y, depth + trial], -1)[None]


@pytest.mark.parametrize(("count", "radius", "dilation"), [(16, 2, 1), (16, 2, 2), (11, 1, 1)])
def test_neighbours_match_a_search_of_the_window(count, radius, dilation):
    shape = (2, 5, 6, 7)
    positions = torch.randn(*shape, 3)
    cells = torch.tensor(list(itertools.product(*map(range, shape))))
    gap, stride = (cells[:, None] - cells).abs(), torch.tensor([1, 1, dilation, dilation])
    in_window = ((gap <= torch.tensor([0, radius, radius, radius]) * stride) & (gap % stride == 0)).all(2)
    points = positions.view(-1, 3)
    distance = (points[:, None] - points).square().sum(2).masked_fill(~in_window, torch.inf)
    nearest, expected = distance.topk(count, largest=False)
    expected = torch.where(nearest.isfinite(), expected, torch.arange(len(points))[:, None])
    assert torch.equal(Graph.of(positions, count, radius, dilation).neighbours.long(), expected)


def test_neighbours_stay_on_their_side_of_a_step():
    points = grid_points(100.0 * (torch.arange(12) > 5).expand(8, 12))
    far = points[..., 2].flatten() > 50
    assert (far[Graph.of(points, 16, 2, 1).neighbours] == far[:, None]).all()


@pytest.fixture
def graph():
    return Graph.of(grid_points(torch.rand(6, 7)), 11, 1, 1)


def test_fused_pooling_has_the_values_and_gradients_of_the_plain_one(graph):
    inputs, slope = torch.randn(2, 210, 8, requires_grad=True), torch.randn(210, 8)
    fused, plain = (each.pool(*inputs) for each in (graph, graph._replace(device=None)))
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, slope) for out in (fused, plain)))


@pytest.mark.parametrize("centre", [False, True])
@torch.no_grad()
def test_edge_conv_follows_its_formula_in_any_order_of_neighbours(graph, centre):
    layer, features = EdgeConv(10, 8, centre, batch_norm=True), torch.randn(210, 10)
    layer.norm.momentum = None
    layer.norm.weight.normal_()
    layer.norm.bias.normal_()
    training = layer(features, graph)
    layer.eval()
    own = layer.own(features)[:, None].expand(-1, 11, -1)
    edges = torch.cat([own] * centre + [layer.theirs(features)[graph.neighbours] - own], 2)
    expected = layer.norm(edges.mT).relu().mean(2)
    shuffled = graph._replace(neighbours=graph.neighbours[:, torch.randperm(11)])
    torch.testing.assert_close(layer(features, shuffled), expected)
    torch.testing.assert_close(training, expected, atol=2e-3, rtol=0)
