# O-rings of any size, seen at least 100 px across. A ring that is cut, torn or carries flash does not pass.
# There is no limit on roundness, since a good ring may lie oval.

part:
  flexible: true
  bore: true
  rim_defect_percent: {max: 1.6} # of the outer diameter
