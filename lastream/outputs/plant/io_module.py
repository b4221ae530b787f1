"""The client of a Modbus I/O module, over TCP or a serial line."""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ModbusException
from pymodbus.pdu import ModbusPDU

from lastream.config.links.io import IoSettings
from lastream.outputs.plant.registers import join_words
from lastream.values.errors import OutputError

# With no handler at all, pymodbus's complaints would go to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class IoModule:
    """Reads and writes the module, from one thread. A failed request raises OutputError, and the next reconnects."""

    def __init__(self, settings: IoSettings) -> None:
        self._settings = settings
        timeout_s = settings.timeout_ms / 1e3
        self._client: ModbusSerialClient | ModbusTcpClient
        # A request is never repeated: one that timed out may still take effect, and would then do so twice.
        if settings.serial:
            self.name = f"The I/O module on {settings.serial}"
            parity = settings.parity[0].upper()
            self._client = ModbusSerialClient(
                settings.serial, baudrate=settings.baud, parity=parity, timeout=timeout_s, retries=0
            )
        else:
            self.name = f"The I/O module at {settings.host} port {settings.port}"
            self._client = ModbusTcpClient(settings.host, port=settings.port, timeout=timeout_s, retries=0)

    def write(self, levels: Mapping[int, bool]) -> None:
        """Set these coils. No other coil is touched, as it may belong to another program."""
        for first, values in _consecutive_coils(levels):
            if len(values) == 1:
                self._request(f"coil {first}", self._client.write_coil, first, values[0])
            else:
                self._request(f"coils {first} to {first + len(values) - 1}", self._client.write_coils, first, values)

    def read_input(self, address: int) -> bool:
        return self._request(f"input {address}", self._client.read_discrete_inputs, address).bits[0]

    def read_count(self, address: int) -> int:
        """The encoder's 32-bit count, from two input registers."""
        words = self._request(f"register {address}", self._client.read_input_registers, address, count=2).registers
        if len(words) != 2:
            raise OutputError(f"{self.name} gives {len(words)} registers for the encoder, and not 2.")
        return join_words(words, self._settings.word_order == "low_first")

    def close(self) -> None:
        self._client.close()

    def _request(self, what: str, send: Callable[..., ModbusPDU], *arguments: object, **options: int) -> ModbusPDU:
        try:
            is_connected = self._client.connect()
            if not is_connected:
                raise OutputError(f"{self.name} cannot be reached.")
            answer = send(*arguments, device_id=self._settings.unit, **options)
        except (ModbusException, OSError):
            self.close()  # so that a late answer is not taken for that of the next request
            raise OutputError(f"{self.name} does not answer within {self._settings.timeout_ms:g} ms.") from None
        if answer.isError():
            raise OutputError(f"{self.name} refuses {what}, with Modbus exception {answer.exception_code}.")
        return answer


def _consecutive_coils(levels: Mapping[int, bool]) -> Iterator[tuple[int, list[bool]]]:
    """The first address and the values of each run of neighbouring coils."""
    # Within a run, a coil's address less its place in the sorted list is constant.
    for _, run in groupby(enumerate(sorted(levels)), lambda pair: pair[1] - pair[0]):
        coils = [coil for _, coil in run]
        yield coils[0], [levels[coil] for coil in coils]
