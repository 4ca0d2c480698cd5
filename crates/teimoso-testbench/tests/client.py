"""A client that does everything right, but for the one flaw that its arguments name.

It uses bare sockets so that it starts fast: an audit runs it dozens of times.
"""

import os
import sys
import time
from _socket import socket

method, flaw = sys.argv[1:]
host, port = os.environ["TEIMOSO_URL"].removeprefix("http://").split(":")


def send(key):
    keyed = "" if flaw in ("resends_unkeyed", "declines_unkeyed") else f"Idempotency-Key: {key}\r\n"
    connection = socket()
    try:
        connection.settimeout(None if flaw == "no_timeout" else 3)
        connection.connect((host, int(port)))
        connection.sendall(f"{method} /charges HTTP/1.0\r\n{keyed}\r\n".encode())
        status, *lines = connection.recv(4096).decode().split("\r\n\r\n")[0].split("\r\n")
        return int(status.split()[1]), dict(line.split(": ", 1) for line in lines)
    except OSError:
        return 599, {}
    finally:
        connection.close()


def asked_wait(headers):
    value = headers.get("retry-after", "")
    if value.isdigit():
        return None if flaw == "ignores_seconds" or "deaf" in flaw else int(value)
    if not value or flaw == "ignores_date":
        return None
    if flaw.startswith("chokes_on_date"):
        return int(value)
    return (int(value[-6:-4]) - int(headers["date"][-6:-4])) % 60


def backoff(retry):
    if flaw.startswith("slow_and_deaf"):
        # As long as the audit first asks it to wait.
        return 3.2
    if flaw == "no_jitter":
        # Long, so that no delay on a busy machine is large beside it.
        return 3.5**retry
    ceiling = 1 if flaw == "fixed_wait" else min(0.25 * 2.5**retry, 2)
    return 0 if flaw == "no_wait" else ceiling * (0.5 + os.urandom(1)[0] / 512)


key = os.urandom(8).hex()
attempts = {"no_retry": 1, "declines_unkeyed": 1, "slow_and_deaf": 2, "endless": 500}.get(flaw, 4)
for retry in range(attempts):
    status, headers = send(key)
    if status < 400:
        sys.exit(0)
    permanent = status < 500 and status != 429 and flaw != "retries_permanent"
    if permanent or (flaw.endswith("429_only") and status != 429) or retry + 1 == attempts:
        break
    wait = asked_wait(headers)
    if wait and wait > 30 and flaw != "sleeps_a_day":
        if flaw != "shrugs_off_a_day":
            break
        wait = None
    time.sleep(wait or backoff(retry))
    if flaw == "new_key" and retry == 1:
        key = os.urandom(8).hex()
sys.exit(1)
