# One host's rig and PTP: see docs/install.md. It is linted, and has not been run.
#
#   RIG=ur.yaml docker compose --file docker/compose.yaml up
name: rigsync

x-common: &common
  image: rigsync
  build: {context: .., dockerfile: docker/Dockerfile}
  pull_policy: never
  network_mode: host
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

# These two steer the host's clock, so they start only with `--profile ptp`.
x-ptp: &ptp
  <<: *common
  profiles: [ptp]
  cap_add: [NET_ADMIN, SYS_TIME]
  devices: ["${PTP_CLOCK:-/dev/ptp0}"]
  volumes: ["ptp:/run/ptp"]

services:
  rig:
    <<: *common
    command: [rigsync, up, --rig, "/rig/${RIG:-sim.yaml}", --data, /data]
    pid: host  # The launcher frees the locks of dead nodes, so it must see which are alive.
    ipc: host  # Fast DDS reaches the host's other nodes through /dev/shm,
    user: ${RIG_USER:-1000:1000}  # but only those of the same user.
    group_add: [dialout, video, plugdev]
    stop_grace_period: 130s  # The recorder may take 120 s to close a bag.
    environment:
      ROS_DOMAIN_ID: ${ROS_DOMAIN_ID:-0}
      ROS_STATIC_PEERS: ${ROS_STATIC_PEERS:-}
      HOME: /tmp
      TMPDIR: /run/ptp  # ptp4l answers to a socket in this folder, so both must see it.
      HF_LEROBOT_CALIBRATION: /rig/calibration
    volumes:
      - ${RIG_FOLDER:-../config}:/rig
      - ${DATA:-../rigsync_data}:/data
      - ptp:/run/ptp
      # A device that is plugged in again gets a new file, which `devices:` would not show.
      - /dev:/dev
    # Of the devices in /dev, the container may open only these kinds.
    device_cgroup_rules:
      - c 81:* rw  # V4L2 cameras
      - c 166:* rw  # ttyACM
      - c 188:* rw  # ttyUSB
      - c 189:* rw  # USB through libusb, for RealSense
      - c ${PTP_MAJOR:-81}:* r  # /dev/ptp*, whose number varies: `grep ptp /proc/devices`

  ptp4l:
    <<: *ptp
    command: >-
      ptp4l -m -f /opt/rigsync/config/ptp/ptp4l-${PTP_ROLE:-follower}.conf
      -i ${PTP_INTERFACE:-eth0} --uds_address /run/ptp/ptp4l --uds_ro_address /run/ptp/ptp4lro

  phc2sys:
    <<: *ptp
    depends_on: [ptp4l]
    command: >-
      phc2sys -m -f /opt/rigsync/config/ptp/phc2sys-${PTP_ROLE:-follower}.conf
      -z /run/ptp/ptp4l -a ${PHC2SYS_FLAGS:--r}

volumes:
  ptp:
    driver_opts: {type: tmpfs, device: tmpfs, o: mode=1777}
