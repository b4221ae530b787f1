# The lamp fades to 70 %, which raises the `lighting` fault. See docs/analysis.md.
#   lastream run sim: --config config/drifting-light.yaml

simulator:
  frames: 480
  end_empty: true
  drift_gain: 0.7
  drift_start_frame: 150
  drift_frames: 180

lighting:
  watch: true # compares with the first 120 frames; `reference: good.png` would also catch a run that starts in bad light
  max_drift_percent: 15
