# Washers of 20 by 10 mm with a stamped face, on a simulated belt. A third are blank, misprinted, stained or scratched.
#   lastream run sim: --config config/stamped-washers.yaml

simulator:
  seed: 3
  frames: 480
  end_empty: true
  mm_per_px: 0.25
  min_diameter_px: 80
  max_diameter_px: 80
  logo: true
  bad_share: 0.33
  faults: [no_logo, wrong_logo, mirrored_logo, stain, scratch]

calibration:
  mm_per_px: 0.25

part:
  outer_diameter_mm: {min: 19.8, max: 20.2}
  inner_diameter_mm: {min: 9.8, max: 10.2}
  face:
    picture: examples/stamped-washer.png   # one good part, at about the camera's scale
    measure: normalised                    # or euclidean, absolute, correlation
  surface: {}                              # stains and scratches, against the same picture
