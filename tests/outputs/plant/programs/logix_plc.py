"""cpppo's emulator of a Logix PLC, given its arguments. A test reaches its tags as a PLC's own program would.

Each line of the input is a request in JSON, and is answered with a line of JSON.
"""

import json
import os
import sys
import threading
from collections import Counter

from cpppo.server.enip import device
from cpppo.server.enip.main import main

RESULT, COMMAND = "LastreamResult", "LastreamCommand"
SEQUENCE = 7
PATIENCE_S = 30

tags, uses, used = {}, Counter(), threading.Condition()


class Tag(device.Attribute):
    def __init__(self, name, *arguments, **options):
        super().__init__(name, *arguments, **options)
        with used:
            tags[name] = self.value
            used.notify_all()

    def __getitem__(self, key):
        with used:
            uses["read", self.name] += 1
            used.notify_all()
            return super().__getitem__(key)

    def __setitem__(self, key, value):
        with used:
            super().__setitem__(key, value)
            uses["write", self.name] += 1
            used.notify_all()


def wait_for_next(*use):
    before = uses[use]
    used.wait_for(lambda: uses[use] > before, PATIENCE_S)


def answer(request):
    used.wait_for(lambda: len(tags) == 2)
    for index, value in request.get("set", ()):
        tags[COMMAND][index] = value
    if request.get("settle"):  # until the station has read the commands, and has written what came of them
        wait_for_next("read", COMMAND)
        wait_for_next("write", RESULT)
    if request.get("result"):  # until there is one that has not been acknowledged
        used.wait_for(lambda: tags[RESULT][SEQUENCE] not in (0, tags[COMMAND][0]), 0.2)
    return tags[RESULT]


def answer_requests():
    for line in sys.stdin:
        with used:
            print(json.dumps(answer(json.loads(line))), flush=True)
    os._exit(0)


threading.Thread(target=answer_requests, daemon=True).start()
main(sys.argv[1:], attribute_class=Tag)
