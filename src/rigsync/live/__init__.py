"""What a running rig needs apart from ROS itself."""
