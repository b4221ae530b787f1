"""Parts and status for an MQTT broker. Only `link` and `output` need the extra, so they are not imported here."""
