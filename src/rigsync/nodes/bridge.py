"""Decode the image encodings outside our own table, where a full ROS 2 is installed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.errors import DataError


def to_rgb(image: Any) -> NDArray[np.uint8]:
    """Convert an Image message to RGB pixels with cv_bridge, for encodings that we do not know.

    Raise a `DataError` if cv_bridge is missing, or does not know the encoding either.
    """
    cause = f"the encoding '{image.encoding}' is not known"
    try:
        from cv_bridge import CvBridge, CvBridgeError
        from sensor_msgs.msg import Image
    except ImportError:
        raise DataError(cause, "Convert it where cv_bridge is, or set 'encoding'.") from None
    keys = ("height", "width", "encoding", "is_bigendian", "step")
    message = Image(**{key: getattr(image, key) for key in keys})
    message.data.frombytes(bytes(image.data))
    try:
        return np.asarray(CvBridge().imgmsg_to_cv2(message, "rgb8"), np.uint8)
    except (CvBridgeError, TypeError, ValueError) as error:
        raise DataError(f"{cause}, nor to cv_bridge ({error})", "Set 'encoding'.") from None
