# An SO-101 leader and follower with two USB cameras. See docs/arms.md.
# Names, units and robot type are those of lerobot-record, so data and policies move between the two.
# Edit the ports and cameras (`rigsync devices` lists them) and the ids in `calibration`.
schema: 1
rig: {id: so101, robot: so_follower}
fps: 30
lead: front
streams:
  front:
    topic: /front/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: v4l2, device: /dev/v4l/by-id/FRONT_CAMERA-video-index0}
  wrist:
    topic: /wrist/image_raw/compressed
    kind: camera
    mount: wrist
    rate_hz: 30
    driver: {type: v4l2, device: /dev/v4l/by-id/WRIST_CAMERA-video-index0}
  follower:
    topic: /follower/joint_states
    kind: joints
    rate_hz: 100
    joints: &joints [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    names: &names
      [shoulder_pan.pos, shoulder_lift.pos, elbow_flex.pos, wrist_flex.pos, wrist_roll.pos, gripper.pos]
    # For data recorded with use_degrees=false, write range_m100_100 for each deg.
    units: &units [deg, deg, deg, deg, deg, range_0_100]
    driver:
      type: feetech
      port: /dev/serial/by-id/FOLLOWER_PORT
      calibration: robots/so_follower/my_follower.json
      follows: leader
      drive: false  # With true, `rigsync arm` switches it on and lets it follow.
  leader:
    topic: /leader/joint_commands
    kind: command
    space: joint_position
    rate_hz: 100
    joints: *joints
    names: *names
    units: *units
    driver:
      type: feetech
      port: /dev/serial/by-id/LEADER_PORT
      calibration: teleoperators/so_leader/my_leader.json
