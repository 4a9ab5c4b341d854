# Two USB cameras and no robot. `rigsync devices` prints the `driver:` lines for your own.
# `rigsync board scan` adds each camera's calibration. See docs/cameras.md.
schema: 1
rig: {id: cameras, robot: none}
fps: 30
lead: top
streams:
  top:
    topic: /top/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: v4l2, device: /dev/v4l/by-id/TOP_CAMERA-video-index0, width: 640, height: 480}
  side:
    topic: /side/image_raw/compressed
    kind: camera
    mount: fixed
    rate_hz: 30
    driver: {type: v4l2, device: /dev/v4l/by-id/SIDE_CAMERA-video-index0, width: 640, height: 480}
