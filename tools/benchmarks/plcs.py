"""Stand-ins for a PLC on the links other than Modbus. Each acknowledges every result, and prints a line for it.

python tools/benchmarks/plcs.py text|opcua|logix PORT
"""

import asyncio
import socket
import sys
import time
from contextlib import suppress

SCAN_S = 0.01
RETRY_S = 0.1
OPCUA_FIELDS = ("sequence", "run", "ready", "heartbeat", "accept", "verdict", "reason", "age", "part_id", "x_px")
LOGIX_SEQUENCE = 7  # the index of the sequence number in the tag LastreamResult


def text(port: int) -> None:
    while True:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as station:
            for line in station.makefile():
                sequence = dict(pair.split("=") for pair in line.split()[1:-1])["sequence"]
                station.sendall(f"acknowledge {sequence}\r\n".encode())
                print(sequence, flush=True)
        time.sleep(RETRY_S)


def opcua(port: int) -> None:
    from asyncua import Client, ua

    async def poll() -> None:
        async with Client(f"opc.tcp://127.0.0.1:{port}") as client:
            station = client.get_node("ns=2;s=station")
            acknowledge = client.get_node("ns=2;s=do_acknowledge")
            nodes = [client.get_node(f"ns=2;s={name}") for name in OPCUA_FIELDS]
            while True:
                sequence, *_ = await client.read_values(nodes)
                if sequence:
                    await station.call_method(acknowledge, ua.Variant(sequence, ua.VariantType.Int32))
                    print(sequence, flush=True)
                else:
                    await asyncio.sleep(SCAN_S)

    while True:
        with suppress(OSError, ua.UaError):
            asyncio.run(poll())
        time.sleep(RETRY_S)


def logix(port: int) -> None:
    """Run cpppo's emulator of a Logix PLC, and acknowledge each result as it is written."""
    from cpppo.server.enip import device
    from cpppo.server.enip.main import main

    tags = {}

    class Tag(device.Attribute):
        def __init__(self, name: str, *arguments: object, **options: object) -> None:
            super().__init__(name, *arguments, **options)
            tags[name] = self.value

        def __setitem__(self, key: slice, dints: list[int]) -> None:
            super().__setitem__(key, dints)
            sequence = dints[LOGIX_SEQUENCE]
            acknowledged = tags["LastreamCommand"][0]
            if sequence not in (0, acknowledged):
                tags["LastreamCommand"][0] = sequence
                print(sequence, flush=True)

    tag_declarations = ["LastreamResult=DINT[64]", "LastreamCommand=DINT[6]"]
    main(["--address", f"127.0.0.1:{port}", "--no-udp", *tag_declarations], attribute_class=Tag)


if __name__ == "__main__":
    stand_in = {"text": text, "opcua": opcua, "logix": logix}[sys.argv[1]]
    stand_in(int(sys.argv[2]))
