# Printed caps on a simulated belt, recognised at any angle by their marks. A stain stands for something lying on a cap:
# that cap is recognised, but does not pass. One with no logo is not recognised.
#   lastream run sim: --config config/landmarks.yaml

simulator:
  frames: 480
  end_empty: true
  min_diameter_px: 80
  max_diameter_px: 80
  bore_ratio: 0
  logo: true
  bad_share: 0.4
  faults: [stain, stain, no_logo]

part:
  landmarks:
    picture: examples/marked-cap.png    # one cap on plain belt
    min_share: 0.4                      # the share of the landmarks that must be found to recognise a cap
