"""Shared by the probes, which run where rigsync is absent: one JSON request a line, one answer."""

import json
import os
import sys
import traceback

import numpy as np


def serve(*jobs):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Loaders and their encoders print.
    for line in sys.stdin:
        request = json.loads(line)
        try:
            {job.__name__: job for job in jobs}[request.pop("job")](**request)
            print(json.dumps(None), file=answers)
        except Exception:
            print(json.dumps(traceback.format_exc()), file=answers)


def save_items(dataset, colour_keys, indexes, out):
    """Save what lerobot gives at each index, with colour images as height x width x RGB."""
    columns = {}
    for index in range(len(dataset)) if indexes is None else indexes:
        for key, value in dataset[index].items():
            if key in colour_keys:
                value = (value * 255).round().byte().permute(1, 2, 0)
            columns.setdefault(key, []).append(np.asarray(value))
    np.savez(out, **columns)
