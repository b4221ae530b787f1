# A GigE Vision or USB3 Vision camera. `lastream cameras` lists the serials.
#   lastream run genicam:40123456 --config config/industrial-camera.yaml
#   lastream run pylon:40123456 --config config/industrial-camera.yaml

source:
  pixel_format: Mono8     # or Mono12, BayerRG8, RGB8, ...
  width_px: 1280          # the region of the sensor that is read
  height_px: 720
  offset_x_px: 320
  offset_y_px: 240
  exposure_ms: 0.5        # short, so that moving parts stay sharp
  gain_db: 0
  fps: 60
  trigger: off            # or an input, such as Line1 from the belt's encoder
  features:               # any other GenICam features, by name
    Gamma: 1              # any other gamma shifts the measured edges

detector:
  min_radius_px: 14
  max_radius_px: 60
