# A camera's calibration, made by lastream 0.2.0 on 2027-01-02 at 18:01 UTC.
# Calibrate again when the camera, its lens, its focus or the light changes.
#
# Board    chessboard of 11x7 inner corners, 9 mm apart
# Pictures 9, covering 68% of the image; on the belt: board/0.png
# Fit      0.021 px RMS
# Lens     focal length 800.0 px; distortion moves a corner by up to 22.7 px
# Camera   197.0 +- 0.02 mm above the belt, tilted 10.0 degrees
# Scale    0.251921 mm/px in the middle of 640x400 px, for parts 0 mm high
# Error    0.0063 mm RMS, 0.0249 mm at most, on 342 board points that were not fitted
calibration_format: 2

# Images of any other size are refused.
width_px: 640
height_px: 400

# Of the parts' top face above the belt. Sizes are true there.
part_height_mm: 0.0

# How far outside the material its edges appear. It is taken off the rim and added to the bore.
edge_offset_px: 0.0

# From the lens straight down to the belt. If null, parts must be as high as the plane below.
camera_distance_mm: 196.97436774694705

# Of the calibrated plane: the board's or the master's face.
plane_height_mm: 0.0

# In OpenCV's terms. If null, distortion is not corrected.
lens:
  fx_px: 800.0324066360699
  fy_px: 800.017325938229
  cx_px: 319.64911518539543
  cy_px: 199.35402115746012
  k1: -0.2697114451416928
  k2: 0.21458522587901377
  p1: 1.8664313013987024e-05
  p2: 7.133703307082865e-06
  k3: -0.18342425502854587

# The homography from undistorted pixels to millimetres in that plane.
to_plane:
- [-0.2384590710145792, -0.009543550625037795, 120.01979971496371]
- [-0.0043271026536152064, -0.24042218428616544, 74.50282424937053]
- [-0.00010282335856548626, -0.0001774911729389474, 1.0]

# The uncertainty that it adds to a diameter.
sigma_px: 0.0

# Left, top, right and bottom of where masters lay. There the two biases hold.
masters_px: null

# What the wall and the light add to the outer rim.
outer_bias: null

# And to the bore.
bore_bias: null
