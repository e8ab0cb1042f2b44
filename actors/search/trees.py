"""The compiled part of MCTS. The nodes of all trees share one array, and so do their edges.

Tree i has node i as its root. Values are kept for every player, so their signs follow who moves.
A node whose result is certain is `solved`, and is searched no further (Winands et al. 2008).
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.game import CHANCE, MOVE, OVER


def _record(integers: str, floats: str) -> np.dtype:
    return np.dtype([(n, "i4") for n in integers.split()] + [(n, "f4") for n in floats.split()])


# `value` is the evaluation for the node's player, and `q` the mean return for who takes the edge.
NODE = _record("parent edge player kind first count visits solved", "value")
EDGE = _record("action child visits", "logit prior q")
# `node` and `edge` await expansion. `low` and `high` bound the Qs seen.
TREE = np.dtype([*_record("node edge done", "low high").descr, ("random", "u4")])
_VISIT_SCALE = 50.0
compiled = njit(cache=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


@compiled
def _improve(node: Any, edges: NDArray, span: float, q_scale: float, scores: NDArray) -> int:
    """Fill `scores` with logits + sigma(completed Q), as in Danihelka et al. (2022)."""
    visits, most, seen, mean = 0, 0, 1e-30, 0.0
    for n in range(node.first, node.first + node.count):
        edge = edges[n]
        if edge.visits:
            visits += edge.visits
            most = max(most, edge.visits)
            seen += edge.prior + 1e-20
            mean += (edge.prior + 1e-20) * edge.q
    mixed = (node.value + visits * mean / seen) / (1 + visits)
    factor = (_VISIT_SCALE + most) * q_scale / span
    for n in range(node.count):
        edge = edges[node.first + n]
        scores[n] = edge.logit + factor * (edge.q if edge.visits else mixed)
    return visits


@compiled
def _softmax(scores: NDArray, count: int) -> None:
    top, total = scores[0], np.float32(0)
    for n in range(count):
        top = max(top, scores[n])
    for n in range(count):
        scores[n] = np.exp(scores[n] - top)
        total += scores[n]
    for n in range(count):
        scores[n] /= total


@compiled
def _best(scores: NDArray, count: int) -> int:
    best = 0
    for n in range(1, count):
        best = n if scores[n] > scores[best] else best
    return best


@compiled
def _span(tree: Any, value_range: float) -> float:
    """What Qs are divided by: a known range, or else the one seen so far."""
    return value_range if value_range else max(tree.high - tree.low, 0.01)


@compiled
def select(
    trees: NDArray, nodes: NDArray, edges: NDArray, means: NDArray, noise: NDArray,
    schedule: NDArray, simulations: int, q_scale: float, puct: float, value_range: float,
) -> tuple[NDArray, NDArray, NDArray]:  # fmt: skip
    """Walk each tree down to an edge that has no child yet. Return those trees, nodes and actions.

    With `puct` 0, the root follows the `schedule` of sequential halving, with Gumbel `noise`.
    """
    found, count = np.empty((3, len(trees)), np.int64), 0
    scores = np.empty(noise.shape[1], np.float32)
    for index in range(len(trees)):
        tree = trees[index]
        at = tree.node if tree.node >= 0 else index
        while tree.done < simulations and not nodes[index].solved:
            node, span, chosen = nodes[at], _span(tree, value_range), 0
            if node.kind == CHANCE:
                tree.random = tree.random * 1664525 + 1013904223
                left = tree.random / 2.0**32 - edges[node.first].prior
                while left > 0 and chosen < node.count - 1:
                    chosen += 1
                    left -= edges[node.first + chosen].prior
            elif puct:
                for n in range(node.count):
                    edge = edges[node.first + n]
                    q = edge.q if edge.visits else means[at, node.player]
                    scores[n] = q / span + puct * edge.prior * node.visits**0.5 / (1 + edge.visits)
                chosen = _best(scores, node.count)
            else:
                visits = _improve(node, edges, span, q_scale, scores)
                if at == index:
                    due = schedule[min(node.count, len(schedule) - 1), tree.done]
                    for n in range(node.count):
                        edge = edges[node.first + n]
                        scores[n] += noise[index, edge.action] if edge.visits == due else -1e30
                else:
                    _softmax(scores, node.count)
                    for n in range(node.count):
                        scores[n] -= edges[node.first + n].visits / (1 + visits)
                chosen = _best(scores, node.count)
            edge = edges[node.first + chosen]
            if edge.child < 0:
                tree.node, tree.edge = at, node.first + chosen
                found[0, count], found[1, count], found[2, count] = index, at, edge.action
                count += 1
                break
            at = edge.child
            if nodes[at].solved:
                _revisit(tree, nodes, edges, means, at)
                at = index
    return found[0, :count], found[1, :count], found[2, :count]


@compiled
def _revisit(tree: Any, nodes: NDArray, edges: NDArray, means: NDArray, leaf: int) -> None:
    """Only games have solved nodes, and their moves have no rewards or discount."""
    at = leaf
    while nodes[at].parent >= 0:
        edge, parent = edges[nodes[at].edge], nodes[nodes[at].parent]
        edge.visits, edge.q = edge.visits + 1, means[at, parent.player]
        at, parent.visits = nodes[at].parent, parent.visits + 1
        for player in range(means.shape[1]):
            means[at, player] += (means[leaf, player] - means[at, player]) / parent.visits
    tree.node, tree.done = -1, tree.done + 1


@compiled
def _try_to_solve(
    nodes: NDArray,
    edges: NDArray,
    means: NDArray,
    at: int,
    best_return: float,
) -> None:
    node, best, are_all_solved = nodes[at], -1, True
    for n in range(node.first, node.first + node.count):
        child = edges[n].child
        if child < 0 or not nodes[child].solved:
            are_all_solved = False
        elif best < 0 or means[child, node.player] > means[best, node.player]:
            best = child
    if node.kind == MOVE and (are_all_solved or means[best, node.player] >= best_return):
        node.solved, means[at] = 1, means[best]
    elif are_all_solved:
        node.solved, means[at] = 1, 0.0
        for n in range(node.first, node.first + node.count):
            means[at] += edges[n].prior * means[edges[n].child]


@compiled
def grow(
    trees: NDArray, nodes: NDArray, edges: NDArray, means: NDArray, rewards: NDArray,
    growing: NDArray, first_node: int, first_edge: int, players: NDArray, kinds: NDArray,
    weights: NDArray, returns: NDArray, logits: NDArray, values: NDArray, gamma: float,
    best_return: float,
) -> int:  # fmt: skip
    """Add a node to each tree that is `growing`, back its value up, and return the edges in use.

    `logits` and `values` have rows only for the new nodes in which a player moves.
    """
    judged, carried = 0, np.empty(means.shape[1], np.float32)
    scores = np.empty(weights.shape[1], np.float32)
    for row in range(len(growing)):
        tree, at = trees[growing[row]], first_node + row
        node = nodes[at]
        node.parent, node.edge, node.player, node.kind = (
            tree.node,
            tree.edge,
            players[row],
            kinds[row],
        )
        node.first, node.count, node.visits, node.solved = first_edge, 0, 0, kinds[row] == OVER
        for action in range(weights.shape[1]):
            if weights[row, action] > 0:
                edge = edges[first_edge + node.count]
                edge.action, edge.child, edge.visits, edge.q = action, -1, 0, 0.0
                edge.logit = (
                    logits[judged, action] if node.kind == MOVE else np.log(weights[row, action])
                )
                scores[node.count] = edge.logit
                node.count += 1
        _softmax(scores, node.count)
        for n in range(node.count):
            edges[first_edge + n].prior = scores[n]
        first_edge += node.count
        if node.parent >= 0:
            edges[node.edge].child = at
        for player in range(len(carried)):
            carried[player] = values[judged, player] if node.kind == MOVE else returns[row, player]
            means[at, player] = carried[player]
        node.value, judged = carried[node.player], judged + (node.kind == MOVE)
        if node.kind == CHANCE:  # It has no value of its own, so the simulation goes on from here.
            tree.node = at
            continue
        node.visits, tree.node, tree.done = 1, -1, tree.done + (node.parent >= 0)
        tree.low, tree.high = min(tree.low, node.value), max(tree.high, node.value)
        while nodes[at].parent >= 0:
            child, at = at, nodes[at].parent
            edge, node = edges[nodes[child].edge], nodes[at]
            edge.q = rewards[child, node.player] + gamma * means[child, node.player]
            edge.visits, node.visits = edge.visits + 1, node.visits + 1
            tree.low, tree.high = min(tree.low, edge.q), max(tree.high, edge.q)
            if nodes[child].solved:
                _try_to_solve(nodes, edges, means, at, best_return)
            for player in range(len(carried)):
                if node.solved:
                    carried[player] = means[at, player]
                else:
                    carried[player] = rewards[child, player] + gamma * carried[player]
                    means[at, player] += (carried[player] - means[at, player]) / node.visits
    return first_edge


@compiled
def add_dirichlet(nodes: NDArray, edges: NDArray, noise: NDArray, weight: float) -> None:
    """Gamma draws, normalised over each root's legal moves, are a draw from a Dirichlet."""
    for root in range(len(noise)):
        first, last, total = nodes[root].first, nodes[root].first + nodes[root].count, 1e-30
        for n in range(first, last):
            total += noise[root, edges[n].action]
        for n in range(first, last):
            edges[n].prior += weight * (noise[root, edges[n].action] / total - edges[n].prior)


@compiled
def conclude(
    trees: NDArray, nodes: NDArray, edges: NDArray, means: NDArray, rewards: NDArray,
    noise: NDArray, gamma: float, q_scale: float, puct: float, value_range: float,
    actions: NDArray, policy: NDArray, values: NDArray, visits: NDArray, qs: NDArray,
) -> None:  # fmt: skip
    """Fill in each root's move, improved policy, values under that policy, visits and Qs."""
    scores, ranks = np.empty(noise.shape[1], np.float32), np.empty(noise.shape[1], np.float64)
    for root in range(len(trees)):
        node, most = nodes[root], 0
        values[root] = means[root]
        if not node.count:
            continue
        _improve(node, edges, _span(trees[root], value_range), q_scale, scores)
        for n in range(node.count):
            most = max(most, edges[node.first + n].visits)
        for n in range(node.count):
            edge = edges[node.first + n]
            is_solved = edge.child >= 0 and nodes[edge.child].solved
            if puct:
                scores[n] = np.log(edge.visits + 1e-3 * edge.prior + 1e-30)
            ranks[n] = scores[n] + (0 if puct else noise[root, edge.action])
            if node.solved and not (is_solved and edge.q >= means[root, node.player]):
                scores[n] = ranks[n] = -1e30
            elif is_solved and not node.solved and edge.q < means[root, node.player] - 1e-6:
                ranks[n] -= 1e6 * (edge.q <= -value_range / 2)  # Anything beats a certain loss.
            if not (node.solved or puct) and edge.visits < most - 1:
                ranks[n] -= 1e5  # Sequential halving has dropped it.
            visits[root, edge.action], qs[root, edge.action] = edge.visits, edge.q
        actions[root] = edges[node.first + _best(ranks, node.count)].action
        _softmax(scores, node.count)
        total = 0.0
        for n in range(node.count):
            edge = edges[node.first + n]
            policy[root, edge.action] = scores[n]
            if edge.visits and scores[n] > 0 and not node.solved:
                total += scores[n]
                for player in range(values.shape[1]):
                    q = rewards[edge.child, player] + gamma * means[edge.child, player]
                    values[root, player] += (q - values[root, player]) * scores[n] / total
