"""Fit the model `pretrained` to the training splits of both data sets, into the package."""

import dataclasses
import gc

import metaschedule as ms
from cost_model import pretrained
from cost_model.model_file import ModelFile
from cost_model.xgboost_model import XGBoostModel

# Chosen on a third of the training workloads of `cpu`, by models fitted to the rest.
PARAMS = {"subsample": 0.7, "colsample_bytree": 0.3, "max_bin": 256}


def main():
    gc.disable()  # it would walk the records again and again
    model = XGBoostModel(params=PARAMS)
    for name in ("cpu", "cpu-search"):
        with ms.dataset(name) as data:
            for workload, target in data.splits()["train"]:
                model.update(data.records(workload, target))
    model.save(pretrained.TREES)
    saved = ModelFile.read(pretrained.TREES)
    rows = {name: getattr(saved, name)[:0] for name in ("features", "seconds", "tasks", "cut")}
    dataclasses.replace(saved, settled=0, task_names=[], **rows).write(pretrained.TREES)
    counts, size = model.trained_on, pretrained.TREES.stat().st_size
    print(f"{sum(counts.values()):,} records of {len(counts)} workloads: {size:,} bytes")


if __name__ == "__main__":
    main()
