"""A Modbus TCP server for a PLC. Only `server` and `output` need the extra, so they are not imported here."""
