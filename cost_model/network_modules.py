"""The layers of the networks. Each is made from the rows that it is first trained on."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from cost_model.sequence_features import KINDS
from cost_model.token_features import TraceTokens

_MAX_DEVIATIONS = 6
_HEADS = 4


class Perceptron(nn.Module):  # type: ignore[misc]
    def __init__(self, rows: np.ndarray, width: int) -> None:
        super().__init__()
        deviations = rows.std(axis=0, dtype=float)
        self.centre = torch.tensor(rows.mean(axis=0, dtype=float), dtype=torch.float32)
        self.scale = torch.tensor(np.where(deviations > 1e-6, deviations, 1), dtype=torch.float32)
        self.first, self.rest = nn.Linear(rows.shape[1], width), _Residual(width)

    def forward(self, rows: Any) -> Any:
        standard = ((rows - self.centre) / self.scale).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return self.rest(self.first(standard).relu())


class TraceAttention(nn.Module):  # type: ignore[misc]
    """Each instruction attends to the others and gives a score, and the trace's is their sum."""

    def __init__(self, rows: np.ndarray, width: int) -> None:
        super().__init__()
        self.kinds = nn.Embedding(1 + len(KINDS), width)
        self.places = nn.Embedding(TraceTokens.length, width)
        self.values = nn.Linear(len(TraceTokens.columns) - 1, width)
        self.mix = nn.Linear(width, width)
        self.attention = nn.MultiheadAttention(width, _HEADS, batch_first=True)
        self.rest = _Residual(width)

    def forward(self, rows: Any) -> Any:
        tokens = rows.reshape(len(rows), TraceTokens.length, -1)
        present = tokens[:, :, 0] > 0
        present[:, 0] = True  # an empty trace must attend to something
        length = int(present.sum(1).max())
        tokens, present = tokens[:, :length], present[:, :length]
        hidden = self.kinds(tokens[:, :, 0].long()) + self.values(tokens[:, :, 1:])
        hidden = self.mix((hidden + self.places.weight[:length]).relu())
        hidden = hidden + self.attention(hidden, hidden, hidden, ~present, need_weights=False)[0]
        return (self.rest(hidden) * present).sum(1)


class _Residual(nn.Module):  # type: ignore[misc]
    """Two residual layers, and a score."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.score = nn.Linear(width, 1)

    def forward(self, hidden: Any) -> Any:
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu()
        return self.score(hidden).squeeze(-1)
