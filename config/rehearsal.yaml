# Try an ejector at a desk: the simulator serves an I/O module, and the station drives it. It needs the extra `modbus`.
#   lastream run sim: --config config/rehearsal.yaml
# The summary's line `Ejector` says what really happened to the parts. So does ejector.csv, with a row for each part that reached
# the ejector: `part`, `time_s` (when it was ejected, or else arrived), `across_px`, its true `fault` and `fault_px`, and `ejected`.
# run.json has the time of frame 0, as source_read_back.time_zero_monotonic_s.

simulator:
  frames: 1800            # leave this out for an endless run
  profile:                # the belt's speed over time, which repeats; the belt also moves between frames
    - {frames: 240}
    - {frames: 60, speed: 0}
    - {frames: 120, speed: 0.5}
    - {frames: 120, speed: 1.5}
  layout: even            # in single file, as the ejector acts across the whole belt
  pitch_px: 200
  min_diameter_px: 80
  max_diameter_px: 80
  bad_share: 0.2
  faults: [oversize, undersize, burr, chip, gap]
  min_fault_px: 3
  max_fault_px: 5

  io_port: 15020          # Modbus TCP, on 127.0.0.1
  counts_per_px: 4        # the encoder: input registers 0 and 1, high word first. It counts from encoder_start, and wraps
  ejector_px: 800         # the ejector's distance downstream of the middle of the view; here it is out of view

  ejector_wiring: reject  # while coil 0 is on, each part whose centre is within reach is blown off
  ejector_reach_px: 20

  # Fail-safe wiring: each part is kicked off as its centre arrives, unless coil 0 is on and a watchdog relay is closed.
  # That relay closes when coil 1 changes twice within watchdog_ms, and opens when coil 1 stays the same for that long.
  # ejector_wiring: accept
  # watchdog_ms: 100

  # A nest in place of the belt, for `counting: {mode: triggered, expect_parts: 1}`. Each trigger loads a new part.
  # Wired to reject, coil 0 blows the nest empty. Wired to accept, a part is ejected as it leaves, unless coil 0 was on
  # and the relay closed during its stay. An empty nest and a double feed each count as one bad part.
  # nest: true
  # empty_share: 0.02
  # double_share: 0.02
  # nest_cycle_ms: 500    # the nest loads by itself; discrete input 0 is on for the last three quarters of each cycle

part:
  outer_diameter_px: {nominal: 80, tolerance: 1}
  rim_defect_px: {max: 1.2}

outputs:
  io:
    host: 127.0.0.1
    port: 15020
    signals:
      - {coil: 0, when: reject, after_px: 790, pulse_px: 20}
      # With `ejector_wiring: accept`, use these two signals instead:
      # - {coil: 0, when: accept, after_px: 760, pulse_px: 80}
      # - {coil: 1, when: heartbeat}
