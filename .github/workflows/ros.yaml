# The rig recipe of docs/install.md in a full ROS 2, for the tests that wheels cannot run:
# launch, message_filters, cv_bridge and rosbag2_py; Humble, Cyclone DDS and Zenoh.
# It is linted, and has not been run.
name: ROS 2

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  colcon:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: ros:jazzy-ros-base
      # Network namespaces, for the clock tests and the rig that spans hosts.
      options: >-
        --shm-size 1g --cap-add NET_ADMIN --cap-add SYS_ADMIN --security-opt apparmor=unconfined
    defaults:
      run:
        shell: bash
    env:
      DEBIAN_FRONTEND: noninteractive
      ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST
    steps:
      - uses: actions/checkout@v4

      - name: Install
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends iproute2 libusb-1.0-0 linuxptp
          rosdep update --rosdistro jazzy
          rosdep install --from-paths . --ignore-src --rosdistro jazzy --default-yes
          python3 -m venv --system-site-packages .venv-rig
          .venv-rig/bin/pip install -r constraints-jazzy.txt

      - name: Build
        run: |
          source /opt/ros/jazzy/setup.bash
          .venv-rig/bin/python -m colcon build

      - name: Test
        run: |
          source .venv-rig/bin/activate
          source install/setup.bash
          python -m colcon test --event-handlers console_direct+
          python -m colcon test-result --verbose
          python .ci/results.py build/rigsync/pytest.xml --full-ros

  # A rig of other nodes' topics, from its draft to a dataset, on each middleware.
  middleware:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
        rmw: [fastrtps, cyclonedds, zenoh]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size 1g
    defaults:
      run:
        shell: bash
    env:
      DEBIAN_FRONTEND: noninteractive
      DISTRO: ${{ matrix.distro }}
      RMW: ${{ matrix.rmw }}
      RMW_IMPLEMENTATION: rmw_${{ matrix.rmw }}_cpp
    steps:
      - uses: actions/checkout@v4

      - name: Install
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends "ros-$DISTRO-rmw-$RMW-cpp"
          rosdep update --rosdistro "$DISTRO"
          rosdep install --from-paths . --ignore-src --rosdistro "$DISTRO" --default-yes
          python3 -m venv --system-site-packages .venv-rig
          .venv-rig/bin/pip install -r "constraints-$DISTRO.txt" pytest==7.4.4

      - name: Build
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$DISTRO/setup.bash"
          .venv-rig/bin/python -m colcon build

      - name: Test
        run: |
          source .venv-rig/bin/activate
          source install/setup.bash
          if [[ $RMW == zenoh ]]; then ros2 run rmw_zenoh_cpp rmw_zenohd & fi
          python -m pytest --junitxml report.xml test/cli/test_init.py test/nodes/test_middleware.py \
            -k 'running_robot or as_installed'
          python .ci/results.py report.xml
