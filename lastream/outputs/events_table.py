"""events.csv, the log of faults. When it falls behind it queues 4,096 events, then counts its losses."""

from lastream.outputs.quota import Kind
from lastream.outputs.table import Table, decimal, literal
from lastream.runtime.messages import Event, Message


class EventsTable(Table[Event]):
    name = "events.csv"
    unit = "events"
    kind = Kind.EVENTS
    columns = ("time_utc", "after_frame", "kind", "blind_s", "message")

    def pick(self, message: Message) -> Event | None:
        return message if isinstance(message, Event) else None

    def write(self, item: Event) -> None:
        time_utc = item.at.isoformat(timespec="milliseconds")
        self.append([(time_utc, item.frame, item.kind, decimal(item.blind_s, 3), literal(item.message))])
