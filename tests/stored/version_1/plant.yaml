# The job whose one part, a washer with a burr, is in mqtt_part.json, mqtt_status.json and registers.json.
simulator:
  frames: 39
  width_px: 320
  height_px: 120
  min_diameter_px: 60
  max_diameter_px: 60
  parts_in_view: 1
  speed_px_per_frame: 12
  end_empty: true
  bad_share: 1
  faults: [burr]
  min_fault_px: 4
  max_fault_px: 4
calibration: {mm_per_px: 0.25}
identify: {model: model.json, describe: true}
part:
  outer_diameter_mm: {min: 14.8, max: 15.2}
  rim_defect_mm: {max: 0.3}
  surface: {}
  landmarks: {picture: ../../../config/examples/marked-cap.png}
