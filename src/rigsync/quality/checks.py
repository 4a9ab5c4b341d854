"""Run every check, and boil the findings down to causes."""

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
