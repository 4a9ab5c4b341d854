# The rig recipe of docs/install.md as an image. It has not been built or run.
#
#   docker build --file docker/Dockerfile --tag rigsync .
FROM ros:jazzy-ros-base

WORKDIR /opt/rigsync

COPY package.xml .
RUN apt-get update \
    && rosdep update --rosdistro jazzy \
    && rosdep install --from-paths . --ignore-src --rosdistro jazzy --default-yes \
    && rm -rf /var/lib/apt/lists/*

COPY constraints-jazzy.txt .
RUN python3 -m venv --system-site-packages .venv-rig \
    && .venv-rig/bin/pip install --no-cache-dir -r constraints-jazzy.txt

COPY . .
RUN . /opt/ros/jazzy/setup.sh && .venv-rig/bin/python -m colcon build

WORKDIR /data
ENTRYPOINT ["/opt/rigsync/docker/entrypoint.sh"]
CMD ["rigsync", "--help"]
