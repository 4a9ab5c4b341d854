# A policy that trains in minutes on two cores: lerobot-train --config_path=examples/small_act.yaml
dataset: {repo_id: local/follow, root: data/dataset}
output_dir: outputs/act
steps: 400
batch_size: 16
num_workers: 0
log_freq: 100
trackio: {enable: false}
policy:
  type: act
  device: cpu
  push_to_hub: false
  pretrained_backbone_weights: null
  use_vae: false
  chunk_size: 1
  n_action_steps: 1
  dim_model: 64
  dim_feedforward: 128
  n_heads: 4
  n_encoder_layers: 1
  dropout: 0.0
  optimizer_lr: 0.001
  optimizer_lr_backbone: 0.0003
