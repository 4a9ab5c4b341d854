"""Run every check, and boil the findings down to causes.

A symptom is left out where its cause is listed, so a black camera is not also frozen. A check that
fails to run asks for a review. Loss, skew, a low rate, stamps out of order, a late start and an
early end are only notes while they touch no more than 10% of a stream. If the robot and its
commands stay within 2% of their readings, `jump`, `frozen`, `tracking`, `action_is_state` and
`second_publisher` give only notes, since noise would fail them.

Checks:
    unreadable, checksum, cut_off: A bag that does not open, has changed, or ends early. The first
        two reject.
    record: A recording that never ended or was interrupted, or a required field that is unknown. It
        can reject.
    missing_stream: An empty topic, or messages that do not fit the rig file. It can reject.
    undecodable, size_change: Damaged images, or some of another size. They can reject. A JPEG that
        is cut short counts as lost.
    dropped: Messages that the recorder lost. It rejects.
    device: Device resets, disconnections, clock steps and disarming.
    gap, late_start, early_end: No sample within tolerance. They reject past `max_fill_steps`.
    loss: Steady loss. It rejects above 30%.
    skew: Steps with no sample within tolerance.
    rate: Another rate than `rate_hz`. It rejects where the lead would bend time by 5%.
    zero_stamps, duplicate_stamps, backward_stamps: Stamps that are missing, stuck or out of order.
        Stuck stamps can reject.
    clock_jump, clock_drift, other_clock: Stamps that leap, drift or lie far from arrival times. A
        leap and another clock can reject.
    stamp_offset: Stamps that are 0.3 s older on arrival than the other streams', or that lie in the
        future, which rejects.
    clock_lock: Trouble with a host's clock. A mix-up of TAI and UTC rejects.
    latency: A given camera latency that is off the measured one by the limit, and by three times
        its uncertainty.
    second_publisher: Stray samples that take half the joints or more far away and back. It can
        reject.
    dead_dimension: A dimension whose range is zero, which trainers divide by. It is judged over all
        episodes that are compared.
    not_finite: NaN or infinity. It can reject.
    absurd_value: A value 10,000 times a stream's usual size, and at least 10^5. From 10^10 on it
        rejects.
    out_of_range: A value outside its `limits`. It can reject.
    jump: A joint or position that moves 8 times as fast as just before and after. Above its
        `max_speeds` it rejects. Grippers need a given speed.
    frozen: The same reading or image while something shows that it should have changed. It can
        reject.
    repeated: Images that briefly come again while the arm moves. It is a note up to 30%, and always
        in a dataset.
    black, saturated: Over 85% of an image's pixels are black, or white. They reject from 0.9 s on.
    depth_range: Too few pixels within `depth_range_m`.
    force_envelope, force_spike: Too much force or torque, or a share of that within one sample.
    tracking: A joint that is off all its commands within 0.5 s. A gripper may be held open, and a
        follower has 3 s to approach after a handover.
    action_is_state: Commands that are less than 2 ms ahead of the state, from which a policy would
        learn to stay still.
    empty_grasp: A gripper that closed all the way.
    too_short, time_limit, idle: An episode that is brief, ran into the limit, or has a long rest.
        The first can reject.
    task: No task text, or not the wording of `tasks:`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from rigsync.quality import conduct, images, signals, timing
from rigsync.quality.finding import RANKS, Evidence, Finding, NotApplicable, Skip, worst_of
from rigsync.spec.checks import CHECK_PLUGINS, OUR_CHECKS
from rigsync.spec.errors import StoreError
from rigsync.spec.vocabulary import Standing

Check = Callable[[Evidence], Iterable[Finding]]

MAX_FINDINGS_EACH = 10

# Causes come before their symptoms.
CHECKS: tuple[Check, ...] = (
    conduct.record,
    conduct.task,
    conduct.duration,
    timing.clock_lock,
    signals.not_finite,
    signals.absurd_value,
    images.cut_short,
    signals.second_publisher,
    timing.stamp_offset,
    timing.clock_jump,
    timing.zero_stamps,
    timing.stamp_order,
    timing.coverage,
    timing.gap,
    timing.rate,
    timing.loss,
    timing.skew,
    timing.clock_drift,
    conduct.recording,
    signals.out_of_range,
    signals.frozen_reading,
    signals.jump,
    signals.force,
    signals.tracking,
    signals.action_is_state,
    signals.empty_grasp,
    conduct.idle,
    signals.dead_dimension,
)
_HOLES = {"gap", "late_start", "early_end"}
_NO_SAMPLES = {"not_finite", "undecodable", "clock_jump", "duplicate_stamps", "backward_stamps"}
# A finding is left out where one of these, on the same stream and time, accounts for it.
_CAUSES = dict.fromkeys(_HOLES, _NO_SAMPLES - {"backward_stamps"}) | {
    "backward_stamps": {"clock_jump", "zero_stamps", "second_publisher"},
    "duplicate_stamps": {"clock_jump", "second_publisher"},
    "rate": {"clock_jump", "second_publisher", "duplicate_stamps"},
    "loss": {"rate", "zero_stamps", *_NO_SAMPLES},
    "skew": {"rate", "loss", *_HOLES, *_NO_SAMPLES},
    "clock_drift": {"clock_jump"},
    "frozen": {"black", "saturated", "depth_range"},
    "jump": {"absurd_value", "second_publisher", "frozen", "out_of_range", "jump", *_NO_SAMPLES},
    "force_envelope": {"absurd_value"},
    "out_of_range": {"absurd_value"},
    "force_spike": {"absurd_value", "force_envelope", "force_spike", "frozen"},
    "tracking": {"second_publisher", "frozen", "out_of_range", "jump", "tracking", "clock_jump"},
}
_NEAR_S = 0.3
_STANDINGS = {"note": Standing.PASSED, "review": Standing.NEEDS_REVIEW, "reject": Standing.EXCLUDED}


@dataclass
class Assessment:
    """The findings of the checks so far. `skipped` says why each other check does not apply."""

    off: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def standing(self) -> Standing:
        """Return `PASSED`, `NEEDS_REVIEW` or `EXCLUDED`, by the severity of the worst finding."""
        worst = worst_of(self.findings)
        return _STANDINGS[worst.severity if worst else "note"]

    @property
    def why(self) -> str:
        """Describe the worst finding and count the others, or return "no finding"."""
        more = f" (and {len(self.findings) - 1} more)" if len(self.findings) > 1 else ""
        return f"{worst_of(self.findings)}{more}" if self.findings else "no finding"

    def run_all(self, episode: Evidence) -> None:
        """Run the checks that need no decoded image, and those of plug-ins, into `findings`."""
        for check in CHECK_PLUGINS[OUR_CHECKS]:
            self.run(check.__name__, _lazily(check, episode))
        for name in (name for name in CHECK_PLUGINS if name != OUR_CHECKS):
            if name.lower() in self.off:
                self.skipped[name] = str(Skip.TURNED_OFF)
            else:
                self.run(name, _lazily(CHECK_PLUGINS[name], episode))

    def run(self, name: str, findings: Iterable[Finding]) -> None:
        """Add the findings of the check `name`, at most `MAX_FINDINGS_EACH` of a kind and stream.

        Those that are turned off, or that an earlier finding explains, are dropped. If iterating
        raises `NotApplicable`, the check is noted as skipped. Any other error but a `StoreError`
        becomes a finding that asks for a review.
        """
        counts: Counter[tuple[str, str | None, str]] = Counter()
        try:
            for finding in findings:
                counts[key := (finding.check, finding.stream, finding.severity)] += 1
                if counts[key] <= MAX_FINDINGS_EACH:
                    self._add(finding)
        except NotApplicable as reason:
            self.skipped[name] = str(reason)
        except StoreError:
            raise
        except Exception as error:
            message, remedy = f"the check failed to run: {error!r}", "Look at it, and report this."
            self._add(Finding(check=name, severity="review", message=message, remedy=remedy))

    def _add(self, finding: Finding) -> None:
        """Keep a finding, unless its check is off or it is a symptom of an earlier finding.

        A symptom that is graver than its cause raises the cause's severity to its own.
        """
        if finding.check in self.off:
            self.skipped[finding.check] = str(Skip.TURNED_OFF)
            return
        for index, cause in enumerate(self.findings):
            if (
                cause.check in _CAUSES.get(finding.check, ())
                and cause.stream == finding.stream
                and (cause.start_s or 0) - _NEAR_S <= (finding.end_s or 0)
                and (finding.start_s or 0) - _NEAR_S <= (cause.end_s or 0)
            ):
                if RANKS[finding.severity] > RANKS[cause.severity]:
                    self.findings[index] = cause.model_copy(update={"severity": finding.severity})
                return
        self.findings.append(finding)


def _lazily(check: Check, episode: Evidence) -> Iterator[Finding]:
    """Call a check only on iteration, so that `Assessment.run` catches its errors."""
    yield from check(episode)
