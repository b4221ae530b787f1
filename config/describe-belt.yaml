# Describes everything on a simulated belt, with no model, and passes only bolts over 18 mm long.
#   lastream run sim: --config config/describe-belt.yaml

simulator:
  seed: 3
  frames: 480
  end_empty: true
  bad_share: 0.8
  faults: [bolt, bolt, nut, plate]

calibration:
  mm_per_px: 0.25

identify:
  describe: true          # adds a column for each feature; `part.shape` turns this on too

part:
  shape:
    box_length_mm: {min: 18, max: 22}
    aspect_ratio: {max: 0.5}
    holes: {max: 0}
