"""A LeRobot policy that trains in about a minute on one core. LeRobot finds its parts by name.

It looks for a few points in one picture, and turns those and the state into an action.
"""

from dataclasses import dataclass, field

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import NormalizationMode
from lerobot.optim.optimizers import AdamWConfig
from lerobot.optim.schedulers import CosineDecayWithWarmupSchedulerConfig
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.processor import make_default_pre_post_processors
from torch import nn

POINTS = 8


@PreTrainedConfig.register_subclass("tiny")
@dataclass
class TinyConfig(PreTrainedConfig):
    normalization_mapping: dict[str, NormalizationMode] = field(
        default_factory=lambda: dict.fromkeys(
            ["VISUAL", "STATE", "ACTION"], NormalizationMode.MEAN_STD
        )
    )
    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def get_optimizer_preset(self):
        return AdamWConfig(lr=0.01)

    def get_scheduler_preset(self):
        return CosineDecayWithWarmupSchedulerConfig(
            num_warmup_steps=20, num_decay_steps=1000, peak_lr=0.01, decay_lr=0.0001
        )

    def validate_features(self):
        if len(self.image_features) != 1:
            raise ValueError("The tiny policy takes one camera.")


class TinyPolicy(PreTrainedPolicy):
    config_class, name = TinyConfig, "tiny"

    def __init__(self, config, **_):
        super().__init__(config)
        config.validate_features()
        self.eye = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, POINTS, 1))
        width = 2 * POINTS + config.robot_state_feature.shape[0]
        self.hand = nn.Sequential(
            nn.Linear(width, 64), nn.GELU(), nn.Linear(64, config.action_feature.shape[0])
        )

    def select_action(self, batch):
        (camera,) = self.config.image_features
        heat = self.eye(batch[camera])
        weights = heat.flatten(2).softmax(2)
        places = torch.cartesian_prod(*(torch.linspace(-4, 4, size) for size in heat.shape[2:]))
        points = (weights @ places.to(weights)).flatten(1)
        # The state counts for little at first, since copying it is a tempting short cut.
        return self.hand(torch.cat([points, 0.1 * batch["observation.state"]], 1))

    def forward(self, batch):
        return nn.functional.l1_loss(self.select_action(batch), batch["action"]), {}

    def predict_action_chunk(self, batch):
        return self.select_action(batch)[:, None]

    def get_optim_params(self):
        return self.parameters()

    def reset(self):
        """It remembers nothing."""


def make_tiny_pre_post_processors(config, dataset_stats=None):
    return make_default_pre_post_processors(config, dataset_stats)
