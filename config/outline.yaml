# Position and angle of each bolt on a simulated belt. Nuts and plates fail with the reason `outline`.
#   lastream run sim: --config config/outline.yaml

simulator:
  frames: 480
  end_empty: true
  min_diameter_px: 80
  max_diameter_px: 80
  bad_share: 1                    # the simulator counts every part that is not a washer as bad
  faults: [bolt, bolt, bolt, nut, plate]

part:
  outline:
    picture: examples/bolt.png    # one bolt on plain belt; its angle there is 0
    min_share: 0.6                # the share of the outline that locates a part; to pass, a part must match all of it
