# Whole round biscuits, seen about 600 px across. Pieces fail; crumbs are too small to be objects.

detector:
  min_radius_px: 60 # leaves out the docker holes and the lettering

part:
  bore: false
  rim_defect_px: {max: 10} # a baked rim is rough
