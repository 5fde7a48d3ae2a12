"""A remote node whose side is called in this process, with everything pickled on the way."""

import contextlib
import os
import pickle
from unittest import mock

from chiptrial.execution import environments
from chiptrial.execution.remote import RemoteExecutor


class NodeInProcess(RemoteExecutor):
    def __init__(self, shipment, candidate, inbox, disk):
        super().__init__(shipment, candidate, inbox)
        self.disk, self.reservations = disk, []

    def __str__(self):
        return f"node {self.disk.name}"

    def reserved(self, whole_node, one_process=False):
        self.reservations.append(whole_node)
        return contextlib.nullcontext(self)

    def call(self, function, *args):
        args = [each if callable(each) else pickle.loads(pickle.dumps(each)) for each in args]
        with mock.patch.dict(os.environ, {environments.FOLDER_VARIABLE: str(self.disk)}):
            return pickle.loads(pickle.dumps(function(*args)))
