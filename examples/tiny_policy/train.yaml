# For lerobot-train. See docs/policies.md.
dataset: {repo_id: local/follow, root: outputs/follow}
output_dir: outputs/tiny
policy: {type: tiny, device: cpu, push_to_hub: false}
steps: 1000
batch_size: 16
num_workers: 0
trackio: {enable: false}
