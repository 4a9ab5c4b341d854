"""A policy node that sees what training saw: python policy_node.py DATASET [RIG_FILE]

For a rig of rigsync's own drivers, start it in that rig's domain and namespace:
ROS_DOMAIN_ID=N python policy_node.py DATASET --ros-args -r __ns:=/rig_ID_HASH
"""

import sys

import message_filters
import rclpy
from geometry_msgs.msg import WrenchStamped
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import CompressedImage, JointState

import rigsync

TYPES = {"camera": CompressedImage, "joints": JointState, "wrench": WrenchStamped}

rclpy.init()
node = rclpy.create_node("policy")
observer = rigsync.Observer(*remove_ros_args(sys.argv)[1:])
inputs = {
    # Deep queues hold what arrives while the policy thinks.
    name: message_filters.Subscriber(node, TYPES[s.kind], s.topic.lstrip("/"), qos_profile=1000)
    for name, s in observer.rig.streams.items()
}


def act(step):
    observation = observer.observation(step)  # Give this to your policy.
    print(step.time_ns, {key: value.shape for key, value in observation.items()}, flush=True)


synchronizer = rigsync.AlignedSynchronizer(
    observer.rig, inputs, on_missed=lambda s: print(s.missed)
)
synchronizer.registerCallback(act)
node.create_timer(0.01, synchronizer.poll)
rclpy.spin(node)
