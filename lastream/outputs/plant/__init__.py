"""The links to the plant: PLCs, I/O modules and MQTT brokers."""
