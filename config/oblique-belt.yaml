# Patties on a belt that the camera sees from the side, at 640x360, so that they look oval. See docs/objects.md.

view:
  oval_ratio: 0.57 # a part is about 104 px long and 59 px high in the picture
  oval_angle_deg: -8 # its long axis rises to the right

detector:
  min_radius_px: 38 # half of the long axis
  max_radius_px: 65
  warm_start: false # the parts are few, fast and ragged, so every frame is searched in full

counting:
  region: {x_px: 380, y_px: 0, width_px: 260, height_px: 150} # the belt, without the trays below it
  line: {x_px: 560}
