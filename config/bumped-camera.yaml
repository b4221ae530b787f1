# The camera is knocked in frame 180. The region and the counting line follow a mark beside the belt. See docs/analysis.md.
#   lastream run sim: --config config/bumped-camera.yaml

simulator:
  frames: 420
  end_empty: true
  fiducial_px: [200, 70]
  bump_frame: 180
  bump_px: [34, -21]

fiducial:
  picture: examples/fiducial.png # cropped from a frame
  at_px: [200, 70] # where its centre was when the region and the line were set

counting:
  region: {x_px: 80, y_px: 100, width_px: 1120, height_px: 530}
  line: {x_px: 640}
