# Washers of 20 by 10 mm on a simulated belt, a quarter of them bad, as in `lastream demo` but with clean faces.
#   lastream run sim: --config config/simulated-inspection.yaml

simulator:
  seed: 6
  frames: 480
  end_empty: true
  colour: true
  parts_in_view: 14
  mm_per_px: 0.25
  min_diameter_px: 80
  max_diameter_px: 80
  bad_share: 0.25
  min_fault_px: 3
  max_fault_px: 5

calibration:
  mm_per_px: 0.25

part:
  outer_diameter_mm: {min: 19.8, max: 20.2}
  inner_diameter_mm: {min: 9.8, max: 10.2}
  bore_offset_mm: {max: 0.25}
  roundness_mm: {max: 0.4}
  rim_defect_mm: {max: 0.3}
