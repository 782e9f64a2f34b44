"""XGBoost's trees, and their form as plain numbers.

XGBoost follows the indices in a model file without checking them, so it is never given a
stranger's file. Trees are stored as their nodes in breadth-first order, where the children of the
k-th split are nodes 2k + 1 and 2k + 2: there is no link that could point astray.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cost_model.threads import one_thread

if TYPE_CHECKING:
    from xgboost import Booster

# A leaf has the column -1, and its output as `value`. A split sends lower values left.
NODE = np.dtype([("column", "<i4"), ("value", "<f4"), ("gain", "<f4")])
MAX_DEPTH = 64
_NO_PARENT = 2**31 - 1


@dataclass(frozen=True)
class Trees:
    """Trees over some `columns` of the features. Their sum is divided by `scale`."""

    booster: Booster
    columns: np.ndarray
    scale: float = 1.0

    def __call__(self, features: np.ndarray) -> np.ndarray:
        chosen = np.ascontiguousarray(features[:, self.columns])
        found = self.booster.inplace_predict(chosen, predict_type="margin", validate_features=False)
        return np.asarray(found / self.scale, float)

    def __deepcopy__(self, memo: Any) -> Trees:
        """They never change, and XGBoost's own copy would start a thread for every core."""
        return self

    def nodes(self) -> list[np.ndarray]:
        """For each tree an array of `NODE`, whose columns are those of all the features."""
        model = json.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        trees = []
        for tree in model["trees"]:
            order, nodes = [0], []
            for node in order:
                left, value = tree["left_children"][node], tree["split_conditions"][node]
                if left < 0:
                    nodes.append((-1, value / self.scale, 0.0))
                else:
                    order += [left, tree["right_children"][node]]
                    column = self.columns[tree["split_indices"][node]]
                    nodes.append((column, value, tree["loss_changes"][node]))
            trees.append(np.array(nodes, NODE))
        return trees

    @staticmethod
    def from_nodes(trees: Sequence[np.ndarray], width: int) -> Trees:
        """The trees that `nodes` gave, over `width` features. Anything else is a `ValueError`."""
        import xgboost

        model = {
            "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
            "iteration_indptr": list(range(len(trees) + 1)),
            "tree_info": [0] * len(trees),
            "trees": [_tree(nodes, width) | {"id": i} for i, nodes in enumerate(trees)],
        }
        learner = {
            "attributes": {},
            "gradient_booster": {"name": "gbtree", "model": model},
            "learner_model_param": {"base_score": "0", "num_class": "0", "num_feature": str(width)},
            "objective": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
        }
        booster = xgboost.Booster({"nthread": 1})
        text = json.dumps({"learner": learner, "version": [2, 1, 0]}, allow_nan=False)
        with one_thread():  # loading takes no notice of nthread
            booster.load_model(bytearray(text.encode()))
        return Trees(booster, np.arange(width))


def _tree(nodes: np.ndarray, width: int) -> dict[str, Any]:
    splits, count = np.flatnonzero(nodes["column"] >= 0), len(nodes)
    children = 2 * np.arange(len(splits)) + 1
    if count != 2 * len(splits) + 1 or (children <= splits).any() or nodes["column"].max() >= width:
        raise ValueError("its nodes form no tree")
    left, parents = np.full(count, -1), [_NO_PARENT, *np.repeat(splits, 2).tolist()]
    left[splits] = children
    deepest = count - 1
    for _ in range(MAX_DEPTH):
        deepest = deepest and parents[deepest]
    if deepest:
        raise ValueError(f"a tree is deeper than {MAX_DEPTH}")
    return {
        "tree_param": {"num_feature": str(width), "num_nodes": str(count), "size_leaf_vector": "1"},
        "left_children": left.tolist(),
        "right_children": np.where(left < 0, -1, left + 1).tolist(),
        "parents": parents,
        "split_indices": np.maximum(nodes["column"], 0).tolist(),
        "split_conditions": nodes["value"].tolist(),
        "loss_changes": nodes["gain"].tolist(),
        "base_weights": [0.0] * count,
        "sum_hessian": [1.0] * count,
        "default_left": [0] * count,
    }
