# A USB camera above a belt that runs across the picture.
#   lastream run 0 --config config/usb-camera.yaml

source:
  width_px: 1280
  height_px: 720
  fps: 60
  pixel_format: MJPG      # many cameras reach their full rate only in this format
  exposure_ms: 2          # short, so that moving parts stay sharp

detector:
  min_radius_px: 14       # a little under the smallest bore
  max_radius_px: 60       # a little over the largest rim

counting:
  region: {x_px: 0, y_px: 80, width_px: 1280, height_px: 560}   # leaves out the rails and their bolts
  line: {x_px: 640}
