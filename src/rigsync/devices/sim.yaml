# A simulated rig: a six-joint arm under teleoperation, two cameras and a force-torque sensor.
# `latency_ms` under `driver` is the truth. The one beside `topic` is what the rig believes.
schema: 1
rig: {id: sim, robot: sim_arm, site: demo}
fps: 30
lead: top
streams:
  top:
    topic: /top/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    latency_ms: 42
    driver: {type: sim_camera, latency_ms: 42, jitter_ms: 0.3, delivery_ms: 3, rate_error_ppm: -1000}
  wrist:
    topic: /wrist/image_raw/compressed
    kind: camera
    mount: wrist
    rate_hz: 30
    latency_ms: 27
    driver: {type: sim_camera, latency_ms: 27, jitter_ms: 0.4, delivery_ms: 4, rate_error_ppm: 1700}
  arm:
    topic: /joint_states
    kind: joints
    rate_hz: 500
    joints: [pan, lift, elbow, wrist_pitch, wrist_yaw, wrist_roll, gripper]
    units: [rad, rad, rad, rad, rad, rad, m]
    latency_ms: 4
    driver: {type: sim_arm, latency_ms: 4, jitter_ms: 0.1, delivery_ms: 1, rate_error_ppm: 40}
  ft:
    topic: /ft/wrench
    kind: wrench
    rate_hz: 1000
    frame: tool
    latency_ms: 1.5
    driver: {type: sim_force, latency_ms: 1.5, jitter_ms: 0.05, delivery_ms: 1, rate_error_ppm: -90}
  leader:
    topic: /leader/joint_commands
    kind: command
    space: joint_position
    joints: [pan, lift, elbow, wrist_pitch, wrist_yaw, wrist_roll, gripper]
    units: [rad, rad, rad, rad, rad, rad, m]
    latency_ms: 2
    driver: {type: sim_leader, latency_ms: 2, jitter_ms: 0.5, delivery_ms: 2}
