"""What the Python services do with an order: they pass it to the test, which may refuse it or keep them waiting."""

import json
import os
from urllib.request import urlopen


def charge(order: dict[str, object]) -> None:
    urlopen(os.environ["PAYMENTS_URL"], json.dumps(order).encode()).close()
