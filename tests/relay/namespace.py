"""Network namespaces that belong to one thread, and are deleted when it exits."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

CLONE_NEWNET = 0x40000000
# Reserved for documentation. These addresses exist only inside the tests' namespaces.
LOCAL_ADDRESS = "192.0.2.1"
REMOTE_ADDRESS = "192.0.2.2"


class Namespace(ThreadPoolExecutor):
    """A network namespace that contains the threads, sockets and processes started through `call`."""

    def __init__(self):
        if sys.platform != "linux" or os.geteuid() or not shutil.which("ip"):
            pytest.skip("needs root and iproute2 on Linux")
        super().__init__(1)
        if self.call(ctypes.CDLL(None).unshare, CLONE_NEWNET):
            pytest.skip("needs permission to create network namespaces")
        self.run("ip link set lo up")

    def call(self, function, *arguments, **options):
        return self.submit(function, *arguments, **options).result()

    def run(self, command):
        return self.call(subprocess.check_output, command.split(), text=True)
