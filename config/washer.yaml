# Steel washers of 20 by 10 mm. Everything that crosses the line gets a verdict; see docs/gauging.md.

calibration:
  mm_per_px: 0.25 # or `file: camera.yaml`, from `lastream calibrate`

part:
  outer_diameter_mm: {min: 19.9, max: 20.1}
  inner_diameter_mm: {min: 9.9, max: 10.1}
  bore_offset_mm: {max: 0.2} # between the centres of bore and rim
  roundness_mm: {max: 0.35} # the width of the narrowest ring that contains the rim
  rim_defect_mm: {max: 0.25} # height of a burr or depth of a chip, on either rim
