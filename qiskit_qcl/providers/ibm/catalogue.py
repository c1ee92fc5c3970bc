"""The account's devices: how busy they are, what fits on them, and their calibration of today."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from qiskit_qcl.digests import compute_digest
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.hardware.packing import count_chain_replicas
from qiskit_qcl.hardware.snapshots import get_calibration_directory, set_newest_calibration
from qiskit_qcl.hardware.stored_backend import store_backend
from qiskit_qcl.providers.ibm.service import ACTIVE, Account, BackendHandle, Instance


@dataclass(frozen=True)
class DeviceListing:
    """A device on one of the account's instances. Its calibration is fetched only when it is needed."""

    account: Account
    instance: Instance
    name: str

    @cached_property
    def access(self) -> BackendHandle:
        return self.account.open(self.name, self.instance)

    @cached_property
    def device(self) -> Device:
        return Device.from_backend(self.access.backend)

    @cached_property
    def status(self) -> tuple[str, int]:
        """Such as "active" or "maintenance", and the number of jobs in its queue."""
        return self.account.status(self.name, self.instance)


def iterate_listings(account: Account, instances: list[Instance]) -> Iterator[DeviceListing]:
    """Each device once, on the first of the instances that has it."""
    seen = set()
    for instance in instances:
        for name in account.list_device_names(instance):
            if name not in seen:
                seen.add(name)
                yield DeviceListing(account, instance, name)


def list_all_devices(instance: str | None = None, account: str | None = None) -> list[DeviceListing]:
    """Looking costs nothing, so paid instances are included, after the free ones."""
    user = Account(account)
    instances = (
        user.list_candidate_instances(instance) if instance else sorted(user.instances, key=lambda each: each.paid)
    )
    return list(iterate_listings(user, instances))


def count_model_replicas(num_qubits: int, device: Device) -> int:
    """How many copies of a model of this width the device holds."""
    return count_chain_replicas(device, num_qubits)


def least_busy(num_qubits: int, *, instance: str | None = None, account: str | None = None) -> str:
    """Find the active device with the shortest queue, among those that hold a model of this width.

    Args:
        num_qubits: The model's.
        instance: As the setting. Without it, only free instances count.
        account: As the setting.

    Returns:
        The device's name.

    Raises:
        UsageError: If no active device holds the model.
        ServiceError: If a request to IBM fails.
    """
    user = Account(account)
    found = sorted(iterate_listings(user, user.list_candidate_instances(instance)), key=lambda offer: offer.status[1])
    for offer in found:
        if offer.status[0] == ACTIVE and count_model_replicas(num_qubits, offer.device):
            return offer.name
    states = ", ".join(f"{offer.name} ({offer.status[0]})" for offer in found) or "none"
    raise UsageError(f"no active device holds a model of {num_qubits} qubits; the devices are: {states}")


def refresh_device(name: str, *, instance: str | None = None, account: str | None = None) -> Device:
    """Store a device's live calibration. Work that names the device then uses it, without contacting anyone.

    Args:
        name: Such as `ibm_fez`.
        instance: As the setting. Without it, any instance will do.
        account: As the setting.

    Returns:
        The device under that calibration.

    Raises:
        UsageError: If the account has no such device.
        ServiceError: If a request to IBM fails.
    """
    found = {offer.name: offer for offer in list_all_devices(instance, account)}
    if name not in found:
        raise UsageError(f"device {name} is unknown or retired; available: {', '.join(sorted(found)) or 'none'}")
    device = found[name].device
    calibration = f"{device.calibrated_on}-{compute_digest(str(device.backend.properties().to_dict()))[:6]}"
    store_backend(device.backend, get_calibration_directory(name) / calibration)
    set_newest_calibration(name, calibration)
    return load_device(name)
