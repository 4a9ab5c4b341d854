"""An arm rendered in 3D, with motion blur, a rolling shutter and a person's jerky motion.

Needs MuJoCo (`uv pip install --group bench`) and, without a screen, Debian's libosmesa6.
"""

import os

import numpy as np
from measure import UnavailableError

WIDTH, HEIGHT = 320, 240
RATES_HZ = {"top": 29.97, "wrist": 30.02}
EXPOSURE_S, READOUT_S = 0.010, 0.016
_SUBFRAMES = 6
_REST = np.array([0, 0.5, 1.1, 0, 0.9, 0, 0.02])
_REACH = np.array([0.7, 0.35, 0.4, 0.7, 0.45, 0.9, 0.015])
# Each link: its joint's axis, its length, its half-width and its colour.
_LINKS = [
    ("0 0 1", 0.10, 0.050, ".2 .2 .22"),
    ("0 1 0", 0.28, 0.032, ".75 .75 .78"),
    ("0 1 0", 0.14, 0.028, ".15 .15 .17"),
    ("0 0 1", 0.13, 0.024, ".75 .75 .78"),
    ("0 1 0", 0.06, 0.026, ".15 .15 .17"),
    ("0 0 1", 0.05, 0.030, ".8 .45 .1"),
]


def motion(seed, seconds):
    """Joints at 1 kHz: reaches that overlap, each with small corrections, pauses and tremor."""
    rng, times_s = np.random.default_rng(seed), np.arange(-1, seconds + 1, 0.001)
    joints, at, start_s = np.zeros((len(times_s), 7)), np.zeros(7), -0.5
    while start_s < seconds:
        goal = np.where(rng.random(7) < 0.8, rng.uniform(-1, 1, 7), at)
        for share, lasts_s in (0.85, rng.uniform(0.5, 1.3)), (0.8, 0.35), (1, 0.25):
            move = (goal - at) * share + rng.normal(0, 0.03, 7)
            u = np.clip((times_s[:, None] - start_s) / (lasts_s * rng.uniform(0.8, 1.2, 7)), 0, 1)
            joints += move * u**3 * (10 - 15 * u + 6 * u**2)
            at, start_s = at + move, start_s + 0.8 * lasts_s
        start_s += rng.exponential(0.25)
    tremor = 0.002 * np.sin(2 * np.pi * rng.uniform(7, 11, 7) * times_s[:, None] + rng.random(7))
    return times_s, _REST + _REACH * (joints + tremor)


def images(seed, camera, exposures_s, times_s, joints):
    """RGB. An exposure time is the middle of the middle row's exposure."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    try:
        import mujoco
    except (ImportError, AttributeError) as error:
        raise UnavailableError(f"it needs MuJoCo and OSMesa ({error})") from None
    model = mujoco.MjModel.from_xml_string(_scene(np.random.default_rng(seed)))
    data, span_s = mujoco.MjData(model), EXPOSURE_S + READOUT_S
    offsets_s = np.linspace(-span_s / 2, span_s / 2, _SUBFRAMES)
    # Each row averages over its own exposure, between the moments that are rendered.
    moments_s = np.add.outer(
        np.linspace(-READOUT_S / 2, READOUT_S / 2, HEIGHT),
        np.linspace(-EXPOSURE_S / 2, EXPOSURE_S / 2, 21),
    )
    weights = [np.interp(moments_s, offsets_s, one).mean(axis=1) for one in np.eye(_SUBFRAMES)]
    with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
        for exposure_s in exposures_s:
            light = np.zeros((HEIGHT, WIDTH, 3))
            for at_s, weight in zip(exposure_s + offsets_s, weights, strict=True):
                data.qpos[:] = [np.interp(at_s, times_s, column) for column in joints.T]
                data.mocap_pos[0] = 0.6 + 0.1 * np.sin(at_s), 0.4 * np.sin(0.37 * at_s), 0.05
                mujoco.mj_forward(model, data)
                renderer.update_scene(data, camera)
                light += weight[:, None, None] * renderer.render()
            yield light * (0.95 + 0.05 * np.sin(0.4 * exposure_s))


def _scene(rng):
    arm = """<camera name="wrist" pos="-.07 0 0" euler="180 -15 90" fovy="75"/>
        <geom type="box" pos="0 -.025 .09" size=".012 .004 .04" rgba=".1 .1 .1 1"/>
        <body pos="0 0 .09"><joint type="slide" axis="0 1 0"/>
        <geom type="box" size=".012 .004 .04" rgba=".1 .1 .1 1"/></body>"""
    for number, (axis, length, half, colour) in reversed(list(enumerate(_LINKS))):
        arm = f"""<body pos="0 0 {_LINKS[number - 1][1] * (number > 0)}"><joint axis="{axis}"/>
            <geom type="box" pos="0 0 {length / 2}" size="{half} {half} {length / 2}"
            rgba="{colour} 1"/><geom type="cylinder" euler="90 0 0" size="{half} {half * 1.3}"
            rgba=".05 .05 .05 1"/>{arm}</body>"""
    things = "".join(
        '<geom type="box" pos="{} {} .015" size=".025 .018 .015" euler="0 0 {}" '
        'rgba="{} {} {} 1"/>'.format(*rng.uniform([-0.1, -0.7, 0, 0, 0, 0], [1, 0.7, 90, 1, 1, 1]))
        for _ in range(40)
    )
    return f"""<mujoco><option><flag contact="disable"/></option>
        <visual><quality offsamples="4" shadowsize="0" numslices="12"/></visual>
        <worldbody><light pos="0 1 2" dir=".2 -.4 -1" castshadow="false"/>
        <geom type="plane" size="4 4 4" rgba=".55 .48 .38 1"/>{things}
        <camera name="top" pos=".35 -.85 .85" euler="50 0 0" fovy="50"/>
        <body mocap="true"><geom type="box" size=".06 .04 .03" rgba=".85 .6 .5 1"/></body>
        {arm}</worldbody></mujoco>"""
