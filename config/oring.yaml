# O-rings of any size, seen about 100 to 200 px across. A ring that is cut, torn or carries flash does not pass.
# There is no limit on roundness, since a good ring may lie oval.

part:
  bore: true
  rim_defect_px: {max: 1.2}
