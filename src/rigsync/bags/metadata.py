"""What rosbag2 wants to know about a bag.

Version 8 is the newest that every distribution reads: 9 spells QoS in words, which Humble cannot.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import yaml

METADATA_NAME = "metadata.yaml"


class Offer(NamedTuple):
    """The QoS of one publisher, as far as it decides who can hear a replay."""

    reliable: bool
    latched: bool

    @classmethod
    def all_of(cls, qos_yaml: str) -> tuple[Offer, ...]:
        """Parse the YAML of `RecordedTopic.qos_yaml` into one offer a publisher; '' gives none."""
        profiles = yaml.safe_load(qos_yaml) or ()
        return tuple(
            cls(profile["reliability"] == 1, profile["durability"] == 1) for profile in profiles
        )


@dataclass(frozen=True)
class RecordedTopic:
    """One topic of a bag. `definition` is ros2msg text, dependencies included."""

    topic: str
    type_name: str
    definition: str
    type_hash: str = ""
    offers: tuple[Offer, ...] = ()

    @property
    def qos_yaml(self) -> str:
        """Return its publishers' QoS profiles, as rosbag2 writes them into `metadata.yaml`.

        Only reliability and durability are the publishers' own. With no publisher, the text is ''.
        """
        profiles = [
            {
                "history": 1,
                "depth": 10,
                "reliability": 1 if offer.reliable else 2,
                "durability": 1 if offer.latched else 2,
                "deadline": _forever(),
                "lifespan": _forever(),
                "liveliness": 1,
                "liveliness_lease_duration": _forever(),
                "avoid_ros_namespace_conventions": False,
            }
            for offer in self.offers
        ]
        return yaml.safe_dump(profiles, sort_keys=False) if profiles else ""


def _forever() -> dict[str, int]:
    """Return the duration that stands for no limit in a QoS profile."""
    return {"sec": 9223372036, "nsec": 854775807}


def metadata_yaml(
    file_name: str, counts: Mapping[RecordedTopic, int], first_ns: int, last_ns: int
) -> str:
    """Return the text of rosbag2's metadata.yaml for a bag of one MCAP file.

    `counts` has the number of messages on each topic. `first_ns` and `last_ns` are the earliest and
    the latest receive time.
    """

    def extent() -> dict[str, object]:
        return {
            "starting_time": {"nanoseconds_since_epoch": first_ns},
            "duration": {"nanoseconds": last_ns - first_ns},
            "message_count": sum(counts.values()),
        }

    topics = [
        {
            "topic_metadata": {
                "name": channel.topic,
                "type": channel.type_name,
                "serialization_format": "cdr",
                "offered_qos_profiles": channel.qos_yaml,
                "type_description_hash": channel.type_hash,
            },
            "message_count": count,
        }
        for channel, count in counts.items()
    ]
    information = {
        "version": 8,
        "storage_identifier": "mcap",
        **extent(),
        "topics_with_message_count": topics,
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [file_name],
        "files": [{"path": file_name, **extent()}],
        "custom_data": {},
        "ros_distro": os.environ.get("ROS_DISTRO", ""),
    }
    return yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)
