# A program of two sites. Each rig file names it with `program: PATH`. See docs/program.md.
schema: 1
id: tabletop
version: 3  # Raise it with every change.
protocols:  # Each version, and the day from which it holds.
  "1.0": 2026-01-05
  "1.1": 2026-03-02
sites:
  north:
    rigs: {north-1: K-001, north-2: K-002}  # Each seat, and the serial of its kit.
    pilot_approved: 2026-01-12
    site_sheet: sheets/north.pdf
    rights:
      - {document: rights/north.pdf, signed: 2026-01-05}
  south:
    rigs: {south-1: K-003}
    held_out: true  # For evaluation: never in a training split.
    pilot_approved: 2026-02-09
    site_sheet: sheets/south.pdf
    rights:
      - {document: rights/south.pdf, signed: 2026-02-02, until: 2036-02-01}
kits:
  standard:
    serials: [K-001, K-002, K-003]
    cameras:
      top: {rate_hz: 30, mount: fixed}
      wrist: {rate_hz: 30, mount: wrist}
tasks:
  pick-cube:
    instruction: pick up the cube
    success: The cube is held clear of the table for one second.
    checks: {time_limit_s: 60}
  stack-cubes:
    instruction: stack the red cube on the blue cube
    success: The stack stands for two seconds after the gripper has left.
    checks: {time_limit_s: 90}
operators:  # Pseudonyms. Keep the list of names somewhere else.
  op-01: {consent: 2026-01-05, briefed: 2026-01-06}
  op-02: {consent: 2026-02-02, briefed: 2026-02-03}
  op-03: {consent: 2026-01-05, briefed: 2026-01-06, withdrawn: 2026-04-01}
quotas:
  - {site: north, hours: 400, due: 2027-06-30}
  - {site: south, hours: 100, due: 2027-06-30}
  - {task: stack-cubes, episodes: 5000}
deviations:
  lamp-out:
    date: 2026-03-10
    until: 2026-03-11
    what: One of the two lamps was out.
    rigs: [north-2]
golden: []  # Ids of the episodes that every reviewer judges blind.
