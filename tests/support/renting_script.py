"""Rents each instance type that it is given, as a run would, and says what happens."""

import sys
import threading
from pathlib import Path

from chiptrial.execution.renting.machines import Machine, Order
from chiptrial.execution.renting.renter import renting
from chiptrial.execution.steps import HostError, Listener
from chiptrial.meters.spending import SpendCap
from chiptrial.spec.workload.cluster import ClusterSettings

cap = SpendCap.begin(Path(), "USD")
with renting(Path.cwd(), Listener(), threading.Event()) as renter:
    for instance in sys.argv[1:]:
        machine = Machine("offer", "aws", instance, "us-east-1", hourly=1)
        try:
            print(instance, "costs", renter.skypilot("aws").list_price_usd(machine), flush=True)
            with renter.rented(Order("a", machine, 10, 30), "tiny", cap, ClusterSettings()):
                print(instance, "is up", flush=True)
                sys.stdin.readline()
        except HostError as error:
            print(instance, "failed:", error, flush=True)
