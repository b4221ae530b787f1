# A camera's calibration, made by lastream 0.1.0 on 2027-01-01 at 05:40 UTC.
# Calibrate again when the camera, its lens, its focus or the light changes.
#
# Master   10 mm, in 54 views
# Edges    one diameter cannot tell an edge offset from the scale, so only sizes near it are exact
# Scale    0.250023 mm/px in the middle of 160x72 px, for parts 0 mm high
# Error    0.0051 mm RMS, 0.0103 mm at most, on 27 diameters that were not fitted
calibration_format: 1

# Images of any other size are refused.
width_px: 160
height_px: 72

# Of the parts' top face above the belt. Sizes are true there.
part_height_mm: 0.0

# How far outside the material its edges appear. It is taken off the rim and added to the bore.
edge_offset_px: 0.0

# From the lens straight down to the belt. If null, parts must be as high as the plane below.
camera_distance_mm: null

# Of the calibrated plane: the board's or the master's face.
plane_height_mm: 0.0

# In OpenCV's terms. If null, distortion is not corrected.
lens: null

# The homography from undistorted pixels to millimetres in that plane.
to_plane:
- [0.25002344798734444, 0.0, 0.0]
- [0.0, 0.25002344798734444, 0.0]
- [0.0, 0.0, 1.0]
