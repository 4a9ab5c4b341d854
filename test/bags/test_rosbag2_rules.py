"""What rosbag2, from Humble on, needs of a bag. The rules come from its source; it is not run."""

import pytest
import yaml
from mcap.reader import make_reader

from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.spec.record import EpisodeRecord

FOREVER = {"sec": 9223372036, "nsec": 854775807}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    folder, record = tmp_path_factory.mktemp("rosbag2") / "bag", EpisodeRecord(episode_id="e")
    writer = BagWriter(folder, "schema: 1\n", record)
    offers = (Offer(reliable=True, latched=False), Offer(reliable=False, latched=True))
    for receive_ns, topic, offered in [(30, "/a", offers), (20, "/b", ())]:
        channel = RecordedTopic(topic, "std_msgs/msg/Bool", "bool data\n", "", offered)
        writer.write(channel, b"\0\1\0\0\1", publish_ns=5, receive_ns=receive_ns, sequence=1)
    writer.finish(record)
    return folder


def information(bag):
    return yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]


def test_metadata_is_version_8_with_every_key_that_it_requires(bag):
    about = information(bag)
    extent = {
        "starting_time": {"nanoseconds_since_epoch": 20},
        "duration": {"nanoseconds": 10},
        "message_count": 2,
    }
    assert isinstance(about.pop("ros_distro"), str)
    assert about.pop("topics_with_message_count")[1] == {
        "message_count": 1,
        "topic_metadata": {
            "name": "/b",
            "type": "std_msgs/msg/Bool",
            "serialization_format": "cdr",
            "offered_qos_profiles": "",
            "type_description_hash": "",
        },
    }
    assert about == extent | {
        "version": 8,
        "storage_identifier": "mcap",
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": ["e.mcap"],
        "files": [{"path": "e.mcap", **extent}],
        "custom_data": {},
    }


def test_qos_is_a_string_of_whole_profiles_with_integers_as_humble_wants(bag):
    topic = information(bag)["topics_with_message_count"][0]["topic_metadata"]
    common = dict.fromkeys(("deadline", "lifespan", "liveliness_lease_duration"), FOREVER)
    common |= {"history": 1, "depth": 10, "liveliness": 1, "avoid_ros_namespace_conventions": False}
    assert yaml.safe_load(topic["offered_qos_profiles"]) == [
        common | {"reliability": 1, "durability": 2},
        common | {"reliability": 2, "durability": 1},
    ]


def test_the_mcap_file_has_the_ros2_profile_and_indexes_by_receive_time(bag):
    with (bag / "e.mcap").open("rb") as file:
        reader = make_reader(file)
        assert reader.get_header().profile == "ros2"
        assert all(chunk.message_index_offsets for chunk in reader.get_summary().chunk_indexes)
        (_, _, earlier), (schema, channel, later) = reader.iter_messages()
    assert (earlier.log_time, later.log_time) == (20, 30)
    assert (schema.name, schema.encoding) == ("std_msgs/msg/Bool", "ros2msg")
    assert channel.message_encoding == "cdr"
    topic = information(bag)["topics_with_message_count"][0]["topic_metadata"]
    assert channel.metadata["offered_qos_profiles"] == topic["offered_qos_profiles"]
