"""Prints the frame codes that PyTorch's DataLoader gives for a dataset, with spawned workers."""

import json
import sys

from torch.utils.data import DataLoader

import rigsync
from tiny_datasets import TOP, code_of

if __name__ == "__main__":
    steps = rigsync.open(sys.argv[1]).steps(action_window=5)
    loader = DataLoader(steps, 8, shuffle=True, num_workers=2, multiprocessing_context="spawn")
    batches = list(loader)
    codes = [code_of(image.numpy()) for batch in batches for image in batch[TOP]]
    print(json.dumps({"codes": codes, "action_shape": batches[0]["action"].shape}))
