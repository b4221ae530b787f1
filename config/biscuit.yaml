# Whole round biscuits, seen about 600 px across. Pieces fail; crumbs are too small to be objects.

detector:
  min_radius_px: 60 # ignores the biscuit's pricked holes and its lettering

part:
  bore: false
  rim_defect_px: {max: 10} # a baked rim is rough
