# DROID's layout on ROS 2: a Franka arm under franka_ros2, a Robotiq 2F-85, two ZED 2 cameras and a
# ZED Mini on the wrist, at 15 steps a second. rigsync runs no driver here: it only listens.
# Match the topics and rates to your launch files, then run `rigsync preflight`.
schema: 1
rig: {id: franka, robot: franka_fr3}
fps: 15
lead: exterior_1
streams:
  exterior_1:
    topic: /exterior_1/zed_node/rgb/color/rect/image/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    size: [320, 180]
  exterior_2:
    topic: /exterior_2/zed_node/rgb/color/rect/image/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    size: [320, 180]
  wrist:
    topic: /wrist/zed_node/rgb/color/rect/image/compressed
    kind: camera
    mount: wrist
    rate_hz: 30
    size: [320, 180]
  arm:
    topic: /franka/joint_states
    kind: joints
    rate_hz: 1000
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    units: rad
  hand:
    topic: /franka_robot_state_broadcaster/current_pose
    kind: pose
    rate_hz: 1000
    frame: fr3_link0
  gripper:
    topic: /robotiq/joint_states
    kind: gripper
    rate_hz: 100
    joints: [robotiq_85_left_knuckle_joint]
    units: rad
  # Your teleoperation node publishes these two: a PoseStamped and a std_msgs/Float64.
  target:
    topic: /teleop/target_pose
    kind: command
    space: pose
    frame: fr3_link0
  grip:
    topic: /teleop/gripper_position
    kind: command
    space: gripper
