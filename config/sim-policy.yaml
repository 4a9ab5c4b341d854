# A simulated arm that obeys a person or a policy. The task: keep the hand at the pink block.
# See docs/policies.md. The camera is 100 ms late, which the rig has to find out.
schema: 1
rig: {id: sim-policy, robot: sim_arm, site: demo}
fps: 15
lead: top
action_shift_ms: 400  # The simulated person takes this long to react.
tasks:
  follow: {instruction: Follow the pink block, success: The hand stays at the block}
streams:
  top:
    topic: /top/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 15
    crop: [40, 8, 120, 90]
    size: [80, 60]
    driver: {type: sim_camera, width: 160, height: 120, latency_ms: 100}
  arm:
    topic: /joint_states
    kind: joints
    rate_hz: 100
    joints: [pan, lift]
    units: rad
    driver: {type: sim_follower, follows: commands, drive: true, approach_deg_s: 90}
  commands:
    topic: /joint_commands
    kind: command
    space: joint_position
    joints: [pan, lift]
    units: rad
    policy: policy
    person: leader
    driver: handover
  leader:
    topic: /leader/joint_commands
    kind: command
    space: joint_position
    rate_hz: 50
    joints: [pan, lift]
    units: rad
    driver: sim_leader
  policy:
    topic: /policy/joint_commands
    kind: command
    space: joint_position
    rate_hz: 50
    joints: [pan, lift]
    units: rad
