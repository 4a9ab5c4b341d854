"""A LeRobot policy that trains in about a minute on one core. LeRobot finds its parts by name.

It looks for a few points in one image, and turns those and the state into an action. With
`chunk_size` it predicts several, for which it needs `n_obs_steps` images to see what moves.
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
MOTION_GAIN = 10  # Points move little from one image to the next.


@PreTrainedConfig.register_subclass("tiny")
@dataclass
class TinyConfig(PreTrainedConfig):
    normalization_mapping: dict[str, NormalizationMode] = field(
        default_factory=lambda: dict.fromkeys(
            ["VISUAL", "STATE", "ACTION"], NormalizationMode.MEAN_STD
        )
    )
    chunk_size: int = 1
    training_steps: int = 1000
    reward_delta_indices = None

    @property
    def observation_delta_indices(self):
        return list(range(1 - self.n_obs_steps, 1)) if self.n_obs_steps > 1 else None

    @property
    def action_delta_indices(self):
        return list(range(self.chunk_size))

    def get_optimizer_preset(self):
        return AdamWConfig(lr=0.01)

    def get_scheduler_preset(self):
        return CosineDecayWithWarmupSchedulerConfig(
            num_warmup_steps=20, num_decay_steps=self.training_steps, peak_lr=0.01, decay_lr=0.0001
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
        # One image is joined by the state, and several by how the points moved between them.
        extra = 2 * POINTS * (config.n_obs_steps - 1) or config.robot_state_feature.shape[0]
        outputs = config.chunk_size * config.action_feature.shape[0]
        self.hand = nn.Sequential(
            nn.Linear(2 * POINTS + extra, 64), nn.GELU(), nn.Linear(64, outputs)
        )

    def predict_action_chunk(self, batch):
        (camera,) = self.config.image_features
        images = batch[camera]
        heat = self.eye(images.reshape(-1, *images.shape[-3:]))
        weights = heat.flatten(2).softmax(2)
        places = torch.cartesian_prod(*(torch.linspace(-4, 4, size) for size in heat.shape[2:]))
        points = (weights @ places.to(weights)).reshape(len(images), self.config.n_obs_steps, -1)
        if self.config.n_obs_steps > 1:
            extra = MOTION_GAIN * points.diff(dim=1).flatten(1)
        else:
            # The state counts for little at first, since copying it is a tempting short cut.
            extra = 0.1 * batch["observation.state"]
        actions = self.hand(torch.cat([points[:, -1], extra], 1))
        return actions.reshape(len(images), self.config.chunk_size, -1)

    def select_action(self, batch):
        return self.predict_action_chunk(batch)[:, 0]

    def forward(self, batch):
        actions = self.predict_action_chunk(batch)
        errors = (actions - batch["action"].reshape(actions.shape)).abs()
        return errors[~batch["action_is_pad"]].mean(), {}

    def get_optim_params(self):
        return self.parameters()

    def reset(self):
        """It remembers nothing."""


def make_tiny_pre_post_processors(config, dataset_stats=None):
    return make_default_pre_post_processors(config, dataset_stats)
