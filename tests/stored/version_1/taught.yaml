# Taught by lastream 0.1.0 on 2027-01-01 05:40, from
#   sim:paced=false,width_px=160,height_px=72,min_diameter_px=40,max_diameter_px=40,parts_in_view=2,speed_px_per_frame=12,frames=400.
#   Parts used: 25.
# These limits say what the parts shown were like, not what the drawing allows. Put the drawing's in their place where
#   you have them.
# Focus: edges are blurred by 1.0 px: good
# Clipping: 0% of the rims lie beside pure white or black: good
# Contrast: parts differ from the ground by 112 of 255 levels: good
# Motion: parts are smeared over 1.7 px: good

part:
  # Across the outer rim. Seen: 9.99 to 10.01, median 10.00.
  outer_diameter_mm: {min: 9.92, max: 10.08}
  # Across the bore. Seen: 4.98 to 5.02, median 5.00.
  inner_diameter_mm: {min: 4.92, max: 5.09}
  # Between the centres of the bore and the rim. Seen: 0.00 to 0.02, median 0.01.
  bore_offset_mm: {max: 0.15}
  # How far the rim departs from a circle; remove it for soft parts that may lie oval. Seen: 0.04 to 0.08, median 0.05.
  roundness_mm: {max: 0.27}
  # The thinnest place between the bore and the rim. Seen: 2.44 to 2.48, median 2.46.
  least_wall_mm: {min: 2.27}
  # The height of a local burr, chip or gap. Seen: 0.02 to 0.04, median 0.03.
  rim_defect_mm: {max: 0.25}
  # Whether the part has a bore.
  bore: true
  # A part with softer edges than this does not pass.
  max_blur_px: 2.0

# The settings with which the parts were measured.
calibration:
  file: camera.yaml
