# Every key of a job, at its default. Copy this file and keep only what you change.
#   lastream run 0 --config config/defaults.yaml
# The keys of the `simulator` section are in docs/simulator.md.

source:
  width_px: null          # null leaves a setting to the camera
  height_px: null
  fps: null               # also the rate of a folder of frames
  pixel_format: null      # a FOURCC, such as MJPG or GREY
  exposure_ms: null
  open_timeout_s: 10
  stall_timeout_s: 2      # no frame for this long is a fault, and the source is reopened
  freeze_timeout_s: 2     # so is one image repeated for this long; null turns that off

detector:
  method: la              # or, for comparison: paper, ga, irht, hough
  min_radius_px: 8
  max_radius_px: null     # null sets no limit
  warm_start: true        # start each frame's search from the last frame's circles
  seed: 0

counting:
  region: null            # the whole image; or {x_px: 0, y_px: 80, width_px: 1280, height_px: 560}
  line: null              # the middle, across the travel; or {x_px: 640}, {y_px: 360}, {through_px: [[0, 0], [90, 40]]}

record:                   # applies with --record
  raw: true               # the exact frames, which `lastream replay` needs
  overlay: true           # a video of what the window shows
  queue_mb: 128           # frames that may wait for the disk
  segment_mb: 500
  min_free_mb: 1000       # recording pauses while the disk has less, to leave room for the tables
