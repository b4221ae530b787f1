# Taught by lastream 0.2.0 on 2027-01-02 18:02, from frames.

part_model:  # its size, shape and look, by which it is found. Teach again rather than edit these.
  format_version: 1
  parts: 4
  radius_px: 30.59
  radius_spread_px: 0.01
  oval_ratio: 0.723
  oval_angle_deg: 0.0
  oval_spread_px: 0.0
  crisp_share: 0.0
  tones:
  - [5.037, 0.2792, -0.2143]
  - [5.037, 0.2792, -0.2143]
  tone_covariances:
  - - [0.0, 0.0, 0.0]
    - [0.0, 0.0, 0.0]
    - [0.0, 0.0, 0.0]
  - - [0.0, 0.0, 0.0]
    - [0.0, 0.0, 0.0]
    - [0.0, 0.0, 0.0]
