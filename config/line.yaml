# A station on a line: verdicts for a PLC, and each part for an MQTT broker. It needs the extras modbus and mqtt.
# To try it with no hardware, give each of these a terminal:
#   mosquitto
#   mosquitto_sub -v -t 'line1/#'
#   python tools/plc.py
#   lastream run sim: --realtime --config config/line.yaml

outputs:
  modbus:
    host: 127.0.0.1       # for a real PLC, this machine's address on the PLC's network
    port: 5020
    max_age_ms: 250       # a part's shortest time from the counting line to the ejector, less the ejector's own delay
  mqtt:
    host: 127.0.0.1
    topic: line1          # line1/parts and line1/status
    # tls: true           # credentials come from LASTREAM_MQTT_USERNAME and LASTREAM_MQTT_PASSWORD
    # ca_file: plant-ca.pem

calibration:
  mm_per_px: 0.25

part:
  outer_diameter_mm: {min: 19.8, max: 20.2}
  inner_diameter_mm: {min: 9.8, max: 10.2}
  bore_offset_mm: {max: 0.25}
  rim_defect_mm: {max: 0.3}

simulator:                # used only by the source sim:
  parts_in_view: 14
  mm_per_px: 0.25
  min_diameter_px: 80
  max_diameter_px: 80
  bad_share: 0.25
  min_fault_px: 3
  max_fault_px: 5
