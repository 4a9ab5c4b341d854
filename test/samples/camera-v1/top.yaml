camera_name: top
image_width: 640
image_height: 480
camera_matrix:
  rows: 3
  cols: 3
  data: [599.9411305, 0.0, 325.079627, 0.0, 604.8690067, 236.0942977, 0.0, 0.0, 1.0]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.1961727, 0.0559013, 0.0008964, -0.0004336, 0.0613807]
rectification_matrix:
  rows: 3
  cols: 3
  data: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
projection_matrix:
  rows: 3
  cols: 4
  data: [599.9411305, 0.0, 325.079627, 0.0, 0.0, 604.8690067, 236.0942977, 0.0, 0.0,
    0.0, 1.0, 0.0]
scan:
  version: 1
  id: top-20261225-859cfc73
  date: '2026-12-25'
  board: charuco_7x5_4x4_50
  square_mm: 35.0
  lens_views: 17
  error_px: 0.054
  position_m: [0.219268, 0.332715, -0.400228]
  orientation_xyzw: [0.2707893, -0.0985685, -0.0492203, 0.9563131]
