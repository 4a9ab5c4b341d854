# A UR e-Series arm under ur_robot_driver (ros2_control), with an ATI sensor and a RealSense.
# Start the arm's driver and your teleoperation as usual: rigsync only listens to them.
# Add the sensor's `ip` and the camera's `serial`, then run `rigsync preflight`.
schema: 1
rig: {id: ur, robot: ur5e}
fps: 30
lead: top
streams:
  top:
    topic: /top/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: realsense, serial: CAMERA_SERIAL}  # `rigsync devices` prints it
  top_depth:
    topic: /top_depth/image_raw
    kind: depth
    mount: fixed
    rate_hz: 30
    driver: {type: realsense, serial: CAMERA_SERIAL}
  arm:
    topic: /joint_states
    kind: joints
    rate_hz: 500  # 125 on a CB3
    joints: &joints
      [shoulder_pan_joint, shoulder_lift_joint, elbow_joint, wrist_1_joint, wrist_2_joint, wrist_3_joint]
    units: rad
  ft:
    topic: /ft/wrench
    kind: wrench
    rate_hz: 1000  # the RDT output rate on the sensor's web page
    frame: ft_sensor
    driver:
      type: ati_netft
      # ip: SENSOR_ADDRESS
  command:
    # Unnamed values, so `joints` must be in the controller's order. For a trajectory controller,
    # use its `controller_state` topic and give its `rate_hz`.
    topic: /forward_position_controller/commands
    kind: command
    space: joint_position
    joints: *joints
    units: rad
