# A hard case to try with no camera: touching washers on a diagonal belt that stops, shakes and backs up.
#   lastream run sim: --config config/simulated-belt.yaml

simulator:
  frames: 1200
  direction_deg: 30
  layout: touching
  colour: true
  profile:                # the belt's speed over time, which repeats
    - {frames: 150}
    - {frames: 45, speed: 0, shake_px: 2}
    - {frames: 30, speed: -0.5}
