# Sorts washers, nuts and bolts on a simulated belt. The plates were never taught, so they are `unknown`.
#   lastream run sim: --config config/sort-mixed-belt.yaml
# The model came from 30 pictures a class:
#   python -m tools.trials.sorting --examples pictures && lastream train pictures --out fasteners.json

simulator:
  seed: 3
  frames: 480
  end_empty: true
  colour: true
  bad_share: 0.7
  faults: [nut, nut, bolt, bolt, plate]

identify:
  model: examples/fasteners.json
  classifier: bayes                       # or nearest_mean
  priors: {washer: 1, nut: 1, bolt: 1}    # how common each is, in any proportion

# Remove this section to sort and count with no verdicts.
part:
  class: [washer, nut]
