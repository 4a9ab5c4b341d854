"""A player's clock gives the offline steps. test_full_ros.py does the same with rosbag2."""

import itertools

import pytest

from rigsync.bags.bag import Bag
from rigsync.episodes.recording import Recording
from rigsync.sync.playback import Playback
from rigsync.sync.topics import RawMessage
from simulated import simulate

MS = 1_000_000


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    take = simulate(seconds=4, streams=["top", "arm", "leader"])
    bag = Bag(take.record(tmp_path_factory.mktemp("data")))
    return Recording(bag, changes=["fps=10"])  # Every third frame, so it matters where to start.


class Player:
    """As `ros2 bag play --clock`: messages at their log times, and the clock at 40 Hz."""

    def __init__(self, recording):
        self.messages = sorted(recording.bag.containers[0].messages(), key=lambda m: m[1])
        self.names = {stream.topic: name for name, stream in recording.rig.streams.items()}
        self.playback = Playback(recording.rig, recording)
        self.wall_ns, self.origin_ns = 10**18, recording.origin_ns

    def play(self, from_s, wall_s, rate=1.0, is_delayed=False):
        steps, played_ns = [], self.origin_ns + round(from_s * 1e9)
        for _ in range(round(wall_s * 80)):
            self.wall_ns += 25 * MS // 2
            before_ns, played_ns = played_ns, played_ns + round(rate * 25 * MS / 2)
            due = [m for m in self.messages if before_ns <= m[1] < played_ns and not is_delayed]
            for channel, group in itertools.groupby(due, key=lambda m: m[0]):
                raw = [RawMessage(m[3], self.wall_ns, self.wall_ns, 0) for m in group]
                self.playback.add(self.names[channel.topic], channel, raw)
            if self.wall_ns % (25 * MS) == 0:
                self.playback.tick(self.wall_ns, played_ns)
            steps += self.playback.poll(self.wall_ns)
        return [(step.time_ns, step.stamp_ns) for step in steps]


def offline(recording):
    alignment, series = recording.alignment, recording.series
    return [
        (t, {n: int(series[n].stamps_ns[m.closest[row]]) for n, m in alignment.matches.items()})
        for row, t in enumerate(alignment.steps_ns.tolist())
    ]


@pytest.mark.parametrize("rate", [0.5, 4])
def test_any_rate_with_a_pause_and_a_loop(recording, rate):
    player = Player(recording)
    steps = player.play(-1, 1) + player.play(0, 2 / rate, rate) + player.play(2, 5, 0)
    steps += player.play(2, 2 / rate, rate) + player.play(0, 5 / rate + 0.5, rate)
    assert steps == offline(recording) * 2


def test_a_seek_goes_on_with_the_offline_steps(recording):
    player, expected = Player(recording), offline(recording)
    steps = player.play(-1, 2) + player.play(2.54, 2)
    assert [t for t, _ in steps[-10:]] == [t for t, _ in expected[-10:]]
    assert steps[-5:] == expected[-5:] and steps[:5] == expected[:5]
    assert not [t for t, _ in steps if 1.1e9 < t - recording.origin_ns < 2.5e9]


def test_a_clock_that_runs_on_during_the_players_delay_gives_no_steps(recording):
    player = Player(recording)
    assert player.play(0, 2, is_delayed=True) + player.play(0, 5) == offline(recording)
