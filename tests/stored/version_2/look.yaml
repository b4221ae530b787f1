part:
  # Taught by lastream 0.2.0 on 2027-01-02 18:02, from good. Parts used: 2.
  # These limits say what the parts shown were like, not what the drawing allows. Put the drawing's in their place
  #   where you have them.
  # WARNING: Too few parts to know how good ones vary: 2. The limits are a guess; show 20 or more.
  # Focus: edges are blurred by 1.0 px: good
  # Clipping: 0% of the rims lie beside pure white or black: good
  # Contrast: parts differ from the background by 130 of 255 levels: good
  # Motion: parts are smeared over 0.4 px: good

  # Across the outer rim. Seen: 140.00 to 140.00, median 140.00.
  outer_diameter_px: {min: 137.68, max: 142.32}
  # The narrowest ring that holds the rim; for soft parts, put `flexible: true` in its place. Seen: 0.13 to 0.14, median 0.14.
  roundness_px: {max: 2.67}
  # The height of a local burr, chip or gap. Seen: 0.07 to 0.08, median 0.07.
  rim_defect_px: {max: 2.58}
  # Whether the part has a bore.
  bore: false
  # A part with softer edges than this does not pass.
  max_blur_px: 2.0
  appearance:
    # What good parts look like. Keep that file beside this one.
    model: "look.appearance.json"
    # Another model is refused.
    model_id: "mce736bf8"
    # Raise it to let more pass, or add good rejects with `teach --add`.
    max_score: 1
