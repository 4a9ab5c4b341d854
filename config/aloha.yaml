# ALOHA as Trossen ships it: two WidowX 250 leaders, two ViperX 300 followers and four RealSense
# D405 cameras. See docs/arms.md. Edit the ports and serials (`rigsync devices` lists them).
# Ids, ranges and drive modes are Interbotix's. Its tools must have set the servos up once.
schema: 1
rig: {id: aloha, robot: aloha}
fps: 30
lead: cam_high
streams:
  cam_high:
    topic: /cam_high/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: realsense, serial: CAM_HIGH_SERIAL}
  cam_low:
    topic: /cam_low/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: realsense, serial: CAM_LOW_SERIAL}
  cam_left_wrist:
    topic: /cam_left_wrist/image_raw/compressed
    kind: camera
    mount: wrist
    rate_hz: 30
    driver: {type: realsense, serial: CAM_LEFT_WRIST_SERIAL}
  cam_right_wrist:
    topic: /cam_right_wrist/image_raw/compressed
    kind: camera
    mount: wrist
    rate_hz: 30
    driver: {type: realsense, serial: CAM_RIGHT_WRIST_SERIAL}
  left:
    topic: /follower_left/joint_states
    kind: joints
    rate_hz: 100
    joints: &joints [waist, shoulder, elbow, forearm_roll, wrist_angle, wrist_rotate, gripper]
    units: &units [rad, rad, rad, rad, rad, rad, range_0_100]
    driver:
      type: dynamixel
      port: /dev/ttyDXL_follower_left
      follows: leader_left
      drive: false  # With true, `rigsync arm` switches it on and lets it follow.
      expect: &reversed {shoulder: {drive_mode: 1}, elbow: {drive_mode: 1}, wrist_angle: {drive_mode: 1}}
      servos: &follower
        waist: &waist {id: 1, range_min: 0, range_max: 4095, zero: 2048}
        shoulder: &shoulder {id: 2, shadow: 3, range_min: 841, range_max: 2867, zero: 2048}
        elbow: &elbow {id: 4, shadow: 5, range_min: 898, range_max: 3094, zero: 2048}
        forearm_roll: &forearm_roll {id: 6, range_min: 0, range_max: 4095, zero: 2048}
        wrist_angle: &wrist_angle {id: 7, range_min: 830, range_max: 3504, zero: 2048}
        wrist_rotate: &wrist_rotate {id: 8, range_min: 0, range_max: 4095, zero: 2048}
        gripper: {id: 9, range_min: 2452, range_max: 3105}  # closed, open
  right:
    topic: /follower_right/joint_states
    kind: joints
    rate_hz: 100
    joints: *joints
    units: *units
    driver:
      type: dynamixel
      port: /dev/ttyDXL_follower_right
      follows: leader_right
      drive: false
      expect: *reversed
      servos: *follower
  leader_left:
    topic: /leader_left/joint_commands
    kind: command
    space: joint_position
    rate_hz: 100
    joints: *joints
    units: *units
    driver:
      type: dynamixel
      port: /dev/ttyDXL_leader_left
      servos: &leader  # A leader's angles are not limited by their ranges.
        waist: *waist
        shoulder: *shoulder
        elbow: *elbow
        forearm_roll: *forearm_roll
        wrist_angle: *wrist_angle
        wrist_rotate: *wrist_rotate
        gripper: {id: 9, range_min: 2012, range_max: 2589}  # closed, open
  leader_right:
    topic: /leader_right/joint_commands
    kind: command
    space: joint_position
    rate_hz: 100
    joints: *joints
    units: *units
    driver: {type: dynamixel, port: /dev/ttyDXL_leader_right, servos: *leader}
