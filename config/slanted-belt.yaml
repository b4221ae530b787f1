# A simulated belt at a slant, with washers lying on the floor beside it, which are not counted. See docs/analysis.md.
#   lastream run config/examples/slanted-belt.mp4 --config config/slanted-belt.yaml

belt:
  find: true # the counting line is laid across the belt, unless counting.line sets it
