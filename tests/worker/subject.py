"""The object that the tests put in a worker."""

import ctypes
import os
import sys
import time
from pathlib import Path

from litemux.errors import Unavailable
from litemux.plugin.worker import printed


class Subject:
    def __init__(self, farewell=None):
        self.farewell = farewell
        self.count = 0

    def pid(self):
        return os.getpid()

    def echo(self, value):
        return value

    def next(self):
        self.count += 1
        return self.count

    def say(self, text):
        print(text)
        os.write(2, text.encode())
        return printed()

    def crash(self):
        print("about to crash", file=sys.stderr)
        ctypes.string_at(0)

    def hang(self, sign=None):
        if sign:
            Path(sign).touch()
        time.sleep(600)

    def refuse(self):
        raise Unavailable("no driver", fix="install it")

    def unpicklable(self):
        return lambda: None

    def close(self):
        if self.farewell:
            Path(self.farewell).touch()
