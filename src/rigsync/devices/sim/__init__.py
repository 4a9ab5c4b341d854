"""The simulated rig. Its devices share one truth, a pure function of time and seed."""

from pathlib import Path

RIG_PATH = Path(__file__).parent.with_name("sim.yaml")
