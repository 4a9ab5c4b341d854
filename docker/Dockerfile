# The rig recipe of docs/install.md as an image, with linuxptp. It is linted, and has not been built.
#
#   docker build --file docker/Dockerfile --tag rigsync .
FROM ros:jazzy-ros-base

WORKDIR /opt/rigsync

COPY package.xml .
# Ubuntu's archive drops a version when it is superseded, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libusb-1.0-0 linuxptp \
    && rosdep update --rosdistro jazzy \
    && rosdep install --from-paths . --ignore-src --rosdistro jazzy --default-yes \
    && rm -rf /var/lib/apt/lists/*

COPY constraints-jazzy.txt .
RUN python3 -m venv --system-site-packages .venv-rig \
    && .venv-rig/bin/pip install --no-cache-dir -r constraints-jazzy.txt

COPY . .
RUN bash -c 'source /opt/ros/jazzy/setup.bash && .venv-rig/bin/python -m colcon build'

WORKDIR /data
ENTRYPOINT ["/opt/rigsync/docker/entrypoint.sh"]
CMD ["rigsync", "--help"]
