"""A project's rented machines. Each is written down before it is asked for, and then released."""

import contextlib
import datetime
import logging
import subprocess
import sys
import threading
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Self

from chiptrial.errors import InputError
from chiptrial.execution.renting.machines import Order
from chiptrial.execution.renting.skypilot import NothingRentedError, SkyPilot
from chiptrial.execution.ssh import Destination
from chiptrial.execution.steps import HostError, InterruptedRunError, Listener
from chiptrial.meters.spending import SpendCap
from chiptrial.processes import guarded, locked, module_command, unleashed_env
from chiptrial.project import STATE_FOLDER, state_folder, write_whole
from chiptrial.spec.prices.clouds import CloudName
from chiptrial.spec.record.rentals import Rental
from chiptrial.spec.workload.cluster import ClusterSettings

log = logging.getLogger(__name__)

_FOLDER = "rented"
_ATTEMPTS = 3  # at a release


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def rentals_of(project: Path) -> list[Rental]:
    """All that it has ever rented, the oldest first."""
    rentals = []
    for file in (project / STATE_FOLDER / _FOLDER).glob("[!.]*.json"):
        try:
            rentals.append(Rental.model_validate_json(file.read_bytes()))
        except ValueError:
            raise InputError(
                f"{file} is damaged. See in the cloud's console that {file.stem} is gone, and "
                "remove the file."
            ) from None
    return sorted(rentals, key=lambda rental: rental.started_at)


class Renter(contextlib.ExitStack):
    """Several threads may use it. Leaving it stops SkyPilot, and any launch that is under way."""

    def __init__(self, project: Path, ending: threading.Event | None = None) -> None:
        super().__init__()
        self._project, self._ending = project, ending or threading.Event()
        self._folder = state_folder(project) / _FOLDER
        self._servers: dict[CloudName, SkyPilot] = {}
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        self._folder.mkdir(exist_ok=True)
        return self

    def skypilot(self, cloud: CloudName) -> SkyPilot:
        with self._starting:
            if self._ending.is_set():
                raise InterruptedRunError
            if cloud not in self._servers:
                serving = SkyPilot(cloud, self._folder, self._ending).serving()
                self._servers[cloud] = self.enter_context(serving)
        return self._servers[cloud]

    @contextlib.contextmanager
    def rented(
        self, order: Order, workload: str, cap: SpendCap, settings: ClusterSettings
    ) -> Iterator[Destination]:
        """The most that it can cost is set aside first, and what it did not is given back."""
        machine, sky = order.machine, self.skypilot(order.machine.cloud)
        rental = _rental_for(order, workload, cap.currency, settings.spot)
        if not cap.set_aside(rental.name, rental.cost):
            raise HostError(f"{machine} could have passed --max-spend. Raise that.")
        self._note(rental)
        try:
            sky.launch(rental.name, machine, order.minutes, settings)
            rental = self._note(rental.model_copy(update={"was_up": True}))
            timer = now() + datetime.timedelta(minutes=order.minutes - 1)
            yield Destination(
                rental.name, sky.ssh_options(rental.name), lambda: self._why_gone(rental, timer)
            )
        except NothingRentedError:
            rental = rental.model_copy(update={"hourly": 0})
            raise
        finally:
            if not self._ending.is_set():  # else its launch must be stopped first
                with contextlib.suppress(HostError):  # it is tried again when the run ends
                    cap.set_aside(rental.name, self.release(rental).cost)

    def release(self, rental: Rental) -> Rental:
        """Raises HostError unless the cloud says that it is gone."""
        sky, at = self.skypilot(rental.cloud), None
        if now() > rental.deadline and sky.status(rental.name) is None:
            at = rental.deadline
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                sky.down(rental.name)
                break
            except HostError:
                if not attempts_left:
                    raise
        return self._note(rental.ended(at or now()))

    def refreshed(self, rental: Rental) -> Rental:
        """With its end, if it has gone by itself. A run may still be launching one never seen."""
        may_be_gone = not rental.ended_at and (rental.was_up or now() > rental.deadline)
        if may_be_gone and self.skypilot(rental.cloud).status(rental.name) is None:
            return self._note(rental.ended(min(now(), rental.deadline)))
        return rental

    def _why_gone(self, rental: Rental, timer: datetime.datetime) -> str:
        with contextlib.suppress(HostError):  # it may be this host that is cut off
            found = self.skypilot(rental.cloud).status(rental.name)
            if found and found["status"] in ("UP", "INIT"):
                return ""
            if now() > timer:
                return "Its machine reached its deadline. Raise --max-spend or cluster.max_hours"
            if rental.is_spot:
                return "Its spot machine was pre-empted. Without cluster.spot, that cannot happen"
            return "Its machine was taken away"
        return ""

    def _note(self, rental: Rental) -> Rental:
        write_whole(self._folder / f"{rental.name}.json", rental.model_dump_json(indent=2))
        return rental


def _rental_for(order: Order, workload: str, currency: str, is_spot: bool) -> Rental:
    machine, started_at = order.machine, now()
    return Rental(
        name=f"chiptrial-{uuid.uuid4().hex[:10]}",
        workload=workload,
        candidate=order.candidate,
        offer=machine.offer,
        cloud=machine.cloud,
        instance=machine.instance,
        region=machine.region,
        is_spot=is_spot,
        hourly=machine.hourly,
        currency=currency,
        started_at=started_at,
        deadline=started_at + datetime.timedelta(minutes=order.billed_minutes),
        cost=order.most,
    )


def release_all(project: Path, listener: Listener, names: Collection[str] = ()) -> list[Rental]:
    """Or only those named. Gives the ones that may still be running, and warns of each."""
    held = [each for each in rentals_of(project) if not each.ended_at]
    held, left = [each for each in held if each.name in (names or [each.name])], []
    if not held:
        return []
    lock = state_folder(project) / _FOLDER / "releasing.lock"
    with locked(lock, lambda: None), Renter(project) as renter:
        for rental in (each for each in rentals_of(project) if each in held):
            listener.waiting(f"releasing {rental.name}, {rental.instance}")
            try:
                renter.release(rental)
            except HostError as error:
                left.append(rental)
                listener.warned(
                    f"{str(error).rstrip('.')}. It removes itself by {rental.deadline:%H:%M} UTC "
                    "if it was ever up. Run `chiptrial hosts --release`, or see its console."
                )
    return left


@contextlib.contextmanager
def renting(project: Path, listener: Listener, ending: threading.Event) -> Iterator[Renter]:
    """However the block ends, and even if we are killed within it, its machines are released."""
    afterwards = module_command(__name__, project.absolute())
    with guarded(afterwards):
        try:
            with Renter(project, ending) as renter:
                yield renter
        finally:
            try:
                release_all(project, listener)
            except BaseException:  # such as a second Ctrl-C
                subprocess.Popen(afterwards, env=unleashed_env(), start_new_session=True)
                raise


if __name__ == "__main__":
    # Its run is dead, and its terminal may be too. `chiptrial hosts` shows how it went.
    release_all(Path(sys.argv[1]), Listener())
