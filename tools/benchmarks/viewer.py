"""A stand-in for a browser on the live page. It fetches what the page fetches, when the page would, and draws nothing.

It prints a line for each update, with its size in bytes. It waits for the run to begin, and ends with it.
"""

import argparse
import json
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

FILES = ("/", "/page.css", "/page.js", "/show.js", "/chart.js", "/rejects.js", "/commands.js", "/elements.js")
RETRY_S = 1.0


def fetch(connection: HTTPConnection, path: str) -> bytes:
    connection.request("GET", path)
    return connection.getresponse().read()


def watch(connection: HTTPConnection) -> None:
    """Fetch the page's files, and then its updates and new pictures of rejects until the run ends."""
    for path in FILES:
        fetch(connection, path)
    shown: set[str] = set()
    while True:
        update = fetch(connection, "/live")
        figures = json.loads(update.partition(b"\n")[0])
        listed = {reject["id"] for reject in figures["rejects"] if reject["has_picture"]}
        pictures = [fetch(connection, f"/rejects/{part}.jpg?run={figures['run']}") for part in listed - shown]
        shown = listed
        print(len(update) + sum(map(len, pictures)), flush=True)
        if figures["state"] == "ended":
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, help="the live page's port on this machine")
    port = parser.parse_args().port
    while True:
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            watch(connection)
            return
        time.sleep(RETRY_S)


if __name__ == "__main__":
    main()
