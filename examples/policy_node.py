"""Run a policy on the rig of this host: python policy_node.py DATASET [LEROBOT_CHECKPOINT]

With no checkpoint, the policy holds the arm where it first saw it. See docs/policies.md.
"""

import sys
from pathlib import Path

import rigsync


def holding():
    first = {}
    return lambda observation: first.setdefault("state", observation["observation.state"])


def trained(checkpoint):
    import tiny_policy  # noqa: F401  It registers itself with LeRobot.
    import torch
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.policies.utils import prepare_observation_for_inference

    torch.set_num_threads(1)  # The rig needs a core too.
    config = PreTrainedConfig.from_pretrained(checkpoint)
    model = get_policy_class(config.type).from_pretrained(checkpoint)
    before, after = make_pre_post_processors(config, checkpoint)
    # A policy that looks back keeps its own history, which only `select_action` fills.
    predict = model.predict_action_chunk if config.n_obs_steps == 1 else model.select_action

    @torch.inference_mode()
    def policy(observation):
        batch = prepare_observation_for_inference(observation, torch.device(config.device))
        return after(predict(before(batch))).cpu().numpy()

    return policy


dataset, *checkpoint = sys.argv[1:]
policy = trained(checkpoint[0]) if checkpoint else holding()
# RUN/checkpoints/STEP/pretrained_model is named RUN/STEP.
name = "/".join(Path(*checkpoint).resolve().parts[-4:-1:2]) if checkpoint else "hold"
try:
    with rigsync.PolicyLink(dataset, checkpoint=name) as link:
        for count, observation in enumerate(link):
            link.act(policy(observation))
            if count == 0:  # A policy that has sent nothing yet would be refused.
                print(f"Running {name}. Give it control with: rigsync arm --to policy", flush=True)
except rigsync.RigsyncError as error:
    sys.exit(f"error: {error}")
