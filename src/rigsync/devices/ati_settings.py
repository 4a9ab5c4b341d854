"""What an ATI sensor's web server says of its rates and of the scale of its counts."""

from __future__ import annotations

import contextlib
import http.client
import math
import re
from dataclasses import dataclass

from rigsync.devices.device import DeviceError

PAGE = "/netftapi2.xml"
TIMEOUT_S = 1.0
NET_FT_COUNTER_HZ = 7000.0

_KGF, _LBF = 9.80665, 4.4482216152605
# By the unit's letters in lower case, since models spell them differently: N-m, Nm.
_NEWTONS = {"n": 1, "kn": 1e3, "lbf": _LBF, "klbf": 1e3 * _LBF, "kgf": _KGF, "gf": _KGF / 1e3}
_NEWTON_METRES = {
    "nm": 1,
    "nmm": 1e-3,
    "knm": 1e3,
    "lbfin": _LBF * 0.0254,
    "lbfft": _LBF * 0.3048,
    "kgfcm": _KGF / 100,
}


@dataclass(frozen=True)
class NetFtSettings:
    product: str
    rate_hz: float  # of records
    counter_hz: float  # of measurements
    scales: tuple[float, ...]  # N or N m for one count, for each axis


def read_settings(ip: str, port: int) -> NetFtSettings:
    """Fetch and parse a Net F/T sensor's settings page over HTTP.

    Raise an `OSError` if nothing answers, and a `DeviceError` if the page gives no usable scale and
    rate.
    """
    try:
        # Not urllib, which would go through the user's proxy and follow redirects.
        with contextlib.closing(http.client.HTTPConnection(ip, port, TIMEOUT_S)) as connection:
            connection.request("GET", PAGE)
            text = connection.getresponse().read(1 << 20).decode("latin-1")
        tags = dict(re.findall(r"<(\w+)>\s*([^<]*?)\s*</\1>", text))
        force = _NEWTONS[_letters(tags["scfgfu"])] / _positive(tags["cfgcpf"])
        torque = _NEWTON_METRES[_letters(tags["scfgtu"])] / _positive(tags["cfgcpt"])
        return NetFtSettings(
            product=tags.get("prodname") or "ATI sensor",
            rate_hz=_positive(tags["comrdtrate"]),
            counter_hz=_positive(tags["runrate"]) if "runrate" in tags else NET_FT_COUNTER_HZ,
            scales=(force,) * 3 + (torque,) * 3,
        )
    except (http.client.HTTPException, KeyError, ValueError) as error:
        cause = f"{PAGE} at {ip} gives no usable scale and rate ({error!r:.80})"
        remedy = "Check that 'ip' is the sensor's, and choose N and Nm on its web page."
        raise DeviceError(cause, remedy) from None


def _letters(unit: str) -> str:
    """Return a unit's letters in lower case, to compare its spellings."""
    return re.sub("[^a-z]", "", unit.lower())


def _positive(text: str) -> float:
    """Parse a finite number above zero, or raise a `ValueError`."""
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(text)
    return number
