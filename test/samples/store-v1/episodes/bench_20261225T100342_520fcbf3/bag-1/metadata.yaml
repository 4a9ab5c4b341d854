rosbag2_bagfile_information:
  version: 8
  storage_identifier: mcap
  starting_time:
    nanoseconds_since_epoch: 1798193022330396498
  duration:
    nanoseconds: 111149160
  message_count: 19
  topics_with_message_count:
  - topic_metadata:
      name: /joint_states
      type: std_msgs/msg/Empty
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 10\n  reliability: 1\n  durability:\
        \ 2\n  deadline:\n    sec: 9223372036\n    nsec: 854775807\n  lifespan:\n\
        \    sec: 9223372036\n    nsec: 854775807\n  liveliness: 1\n  liveliness_lease_duration:\n\
        \    sec: 9223372036\n    nsec: 854775807\n  avoid_ros_namespace_conventions:\
        \ false\n"
      type_description_hash: ''
    message_count: 19
  compression_format: ''
  compression_mode: ''
  relative_file_paths:
  - bench_20261225T100342_520fcbf3.mcap
  files:
  - path: bench_20261225T100342_520fcbf3.mcap
    starting_time:
      nanoseconds_since_epoch: 1798193022330396498
    duration:
      nanoseconds: 111149160
    message_count: 19
  custom_data: {}
  ros_distro: ''
