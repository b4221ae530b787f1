# A network camera above a chute, with parts moving down the picture.
#   lastream run rtsp://CAMERA/stream --config config/network-camera.yaml --no-display --record

source:
  stall_timeout_s: 5      # ride out short gaps in the network without reconnecting

counting:
  line: {y_px: 300}

record:
  raw: false              # keep only the overlay video, which is far smaller; the run cannot be replayed
  min_free_mb: 5000
