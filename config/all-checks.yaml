# Gauging, identification and a face check at once, on 20 mm washers. The latency benchmark runs this job.
#   lastream run sim: --config config/all-checks.yaml

simulator:
  min_diameter_px: 80
  max_diameter_px: 80
  logo: true
  bad_share: 0.1
  faults: [nut, bolt, broken, burr, chip, oversize, eccentric, no_logo, mirrored_logo, stain]

calibration:
  mm_per_px: 0.25

identify:
  model: examples/fasteners.json

part:
  class: [washer]
  outer_diameter_mm: {min: 19.9, max: 20.1}
  inner_diameter_mm: {min: 9.9, max: 10.1}
  bore_offset_mm: {max: 0.2}
  rim_defect_mm: {max: 0.25}
  face: {picture: examples/stamped-washer.png}
  surface: {}
