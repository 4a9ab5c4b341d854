"""The policy of bench/chunks.py: python chunk_node.py DATASET CHECKPOINT timed|naive LOG

It predicts one chunk after another, each in 100 ms, and notes in LOG when it gave each.
"""

import signal
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from tiny_policy import TinyPolicy

import rigsync

INFERENCE_S = 0.1


def main(dataset, checkpoint, mode, log):
    torch.set_num_threads(1)
    model = TinyPolicy.from_pretrained(checkpoint)
    before, after = make_pre_post_processors(model.config, checkpoint)
    (camera,), count = model.config.image_features, model.config.n_obs_steps

    @torch.inference_mode()
    def answer(images, step):
        done_s = time.monotonic() + INFERENCE_S
        batch = {camera: torch.from_numpy(images).permute(0, 3, 1, 2)[None] / 255}
        chunk = after(model.predict_action_chunk(before(batch))).numpy()
        time.sleep(max(0, done_s - time.monotonic()))
        now_ns = time.time_ns()
        link.act(chunk, step if mode == "timed" else replace(step, time_ns=now_ns))
        print(now_ns, file=given, flush=True)

    # The policy thinks in a thread, so that the loop misses none of the images that it needs.
    options = {} if mode == "timed" else {"blend_ms": 0}
    with (
        Path(log).open("w") as given,
        rigsync.PolicyLink(dataset, checkpoint=mode, **options) as link,
        ThreadPoolExecutor(1) as thinker,
    ):
        images, thought = deque(maxlen=count), None
        for observation in link:
            images.append(observation[camera])
            if len(images) == count and (thought is None or thought.done()):
                if thought and thought.exception():
                    print(thought.exception(), file=sys.stderr)
                thought = thinker.submit(answer, np.stack(images), link.step)


if __name__ == "__main__":
    # One that is killed would be listed as a rival of the next for 20 s.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    main(*sys.argv[1:])
