# Every key of a job, at its default. Copy this file and keep only what you change.
#   lastream run 0 --config config/defaults.yaml
# The keys of the `simulator` section are in docs/simulator.md.

source:
  width_px: null          # null leaves a setting as the camera has it
  height_px: null
  fps: null               # also the frame rate of a folder of frames
  pixel_format: null      # a FOURCC, such as MJPG or GREY; or a GenICam name, such as Mono12
  exposure_ms: null
  offset_x_px: null       # this key and the next five are for genicam: and pylon: cameras
  offset_y_px: null
  gain_db: null
  trigger: null           # off, or a trigger input such as Line1
  features: {}            # any other GenICam features by name, such as {Gamma: 1}
  stream_features: {}     # the GenICam features of the driver's stream
  trigger_delay_ms: null  # the wait from a trigger by the PLC, a key or the web page until its picture is taken
  trigger_timeout_ms: 1000  # a trigger that has no picture after this long is UNKNOWN
  open_timeout_s: 10
  stall_timeout_s: 2      # no frame for this long is a fault, and the source is reopened
  freeze_timeout_s: 2     # one image that is repeated for this long is a fault too; null turns that off
  dark_timeout_s: 2       # so is a dark image for this long, or at once if the light went out; null turns that off
  dark_level_percent: 3   # an image below this percentage of white is dark; keep it below the empty belt's level

detector:
  method: la              # or, for comparison: paper, ga, irht, hough
  min_radius_px: 8
  max_radius_px: null     # null sets no limit
  warm_start: true        # start each frame's search from the last frame's circles
  seed: 0

counting:
  mode: line              # or triggered: one picture for each trigger, judged on its own
  expect_parts: null      # the number of parts in each triggered picture; null is one or more
  carrier: false          # true if the triggered picture shows a pack, tray or nest that holds the parts
  region: null            # the whole image; or {x_px: 0, y_px: 80, width_px: 1280, height_px: 560}
  line: null              # the middle, across the travel; or {x_px: 640}, {y_px: 360}, {through_px: [[0, 0], [90, 40]]}
  lanes: null             # a number of equal bands across the travel, or their borders, as in [240, 480]
  lanes_from: null        # the side that lane 1 is on: top or left; null chooses by the direction of travel
  batch: null             # the number of parts in a batch; it counts those that pass or, with no recipe, all that cross

grades: null              # or {by: outer_diameter_px, from: {S: 0, M: 60, L: 80}}

view:                     # for an oblique camera, in which round parts look too flat to be found as ovals
  oval_ratio: 1           # a round part's short axis in the picture, divided by its long axis
  oval_angle_deg: 0       # the angle of the long axis, clockwise from horizontal

belt:
  find: false             # true finds the belt's two edges, and counts nothing outside them

fiducial:                 # a mark on the machine; if the camera is bumped, the region and the line follow this mark
  picture: null           # the mark, cropped from a frame, 16 to 256 px a side
  at_px: null             # its centre [x, y] when the region and line were set; null is where it is first seen
  search_px: 64           # the longest jump of the mark that is followed within the same frame
  min_score: 0.8          # the lowest normalised cross-correlation at which the mark counts as found
  lost_frames: 120        # a mark that is unseen for this many frames is a fault

lighting:
  watch: false            # true raises a fault while the lighting differs from its reference
  reference: null         # a picture of a whole frame in good light; null learns one from the first learn_frames
  learn_frames: 120
  max_drift_percent: 15   # of the reference's mean grey level
  hold_frames: 60         # a drift must last this long to raise the fault, and be gone this long to end it

calibration:              # with neither mm_per_px nor file, sizes are in pixels
  mm_per_px: null
  file: null              # from `lastream calibrate`; relative to this file's folder
  camera: null            # the content of such a file, as run.json stores it
  part_height_mm: null    # this key and the next two replace the file's values
  camera_distance_mm: null
  edge_offset_px: null

# The recipe. Without this section there are no verdicts. Each limit is in _mm or _px, with min, max or both.
# part:
#   outer_diameter_mm: {min: 19.9, max: 20.1}
#   inner_diameter_mm: {nominal: 10, tolerance: 0.1}
#   bore_offset_mm: {max: 0.2}
#   concentricity_mm: {max: 0.4}   # twice the offset, as on a drawing
#   roundness_mm: {max: 0.3}
#   least_wall_mm: {min: 4.6}
#   rim_defect_mm: {max: 0.25}
#   shape: {length_mm: {max: 21}}   # limits on features; the keys are in docs/analysis.md
#   class: [washer]       # the classes of identify.model that may pass
#   round: true           # false for nuts, keys and the like, which are not gauged
#   bore: null            # whether the part has one; null is true if a limit needs it
#   flexible: false       # true sizes it by its circumference, as for O-rings
#   max_blur_px: null
#   guard_sigmas: 3       # a value must be this many standard uncertainties inside its limits to pass
#   appearance: {model: examples/disc.appearance.json, max_score: 1, weights: null}   # `lastream teach` writes the model
#   holes: {count: 6, diameter_mm: {min: 2.9, max: 3.1}, pitch_circle_mm: {min: 14.8, max: 15.2}, position_mm: {max: 0.2}}
#   balls: {count: 8}     # with the keys of holes
#   teeth: {count: 24, tip_diameter_mm: {min: 19.8, max: 20.2}, root_diameter_mm: {min: 17, max: 18}}
#   rings: {diameters_mm: [{min: 11.9, max: 12.1}]}
#   face: {picture: examples/stamped-washer.png, measure: normalised, min_score: null, rings_only: false}
#   surface: {picture: null, min_contrast_percent: 10, min_area_px: 4, max_histogram_distance_percent: 4}
#   outline: {picture: examples/bolt.png, min_share: 0.6, tolerance_px: null, holes: true}
#   landmarks: {picture: examples/bolt.png, min_share: 0.4}
#   products: {}          # several sizes, each with these keys; see docs/jobs.md

# `lastream teach` also writes the section part_model: the part's size, shape and look.

identify:
  model: null             # the file from `lastream train`; it gives each part a class
  classifier: bayes       # or nearest_mean
  priors: {}              # how common each class is, such as {nut: 2, bolt: 1}; empty is equal
  describe: false         # give each object's area, length and other features, even with no model
  keep_pictures: false    # save a picture of each part, to train on

objects:                  # how objects of any shape are found; used with a recipe, or with identify
  min_size_px: null       # smaller specks are ignored; with neither key, the limit is a share of the part's diameter
  min_size_mm: null
  min_contrast_levels: null

challenge:                # pictures of known parts; `lastream verify --keep` writes this section
  bad: null               # a folder of pictures of bad parts; a change of the job that lets one pass is refused
  good: null              # a folder of pictures of good parts
  min_good_percent: 90    # the percentage of the good pictures that must pass `lastream verify`

shift_check:              # known bad parts are run at the start of a shift, and must all be rejected
  parts: 3                # the number of known bad parts in one check
  required: false         # true keeps the station from being ready until a check has passed
  valid_h: 12             # the hours for which a passed check stays valid

record:                   # applies with --record
  raw: true               # the exact frames, which `lastream replay` needs
  overlay: true           # a video of what the window shows
  around_s: null          # keep only this many seconds before and after each reject and fault
  overlay_every: null     # the video keeps every nth frame; null keeps all up to 65 fps, and otherwise about 30 a second
  queue_mb: 128           # the memory for frames that wait for the disk
  segment_mb: 500
  min_free_mb: 1000       # recording pauses while the disk has less free, to leave room for the tables

storage:
  quota_mb: null          # for all of this station's runs in one folder; with neither key, nothing is ever deleted
  quota_gb: null
  station: null           # the station's name; null stands for this computer and source

outputs:                  # links to the plant, used only by `lastream run`; {} turns one on with its defaults
  modbus: null            # a server for a PLC; the keys are in docs/plc.md
  text: null              # a line for each result, over TCP or a serial line; the keys are in docs/links.md
  opcua: null             # an OPC UA server; the keys are in docs/links.md
  logix: null             # the tags of an Allen-Bradley PLC; the keys are in docs/links.md
  mqtt: null              # each part, and the status, to a broker; the keys are in docs/mqtt.md
  web: null               # the live page and /metrics; the keys are in docs/web.md
  io: null                # the coils of an I/O module; the keys are in docs/ejector.md
