"""The user's IBM Quantum account: its instances and devices, and its failures in a few words."""

import logging
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus

from ibm_cloud_sdk_core import ApiException
from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService
from qiskit_ibm_runtime.accounts import AccountManager, AccountNotFoundError
from qiskit_ibm_runtime.models import GateConfig
from qiskit_ibm_runtime.utils.backend_converter import convert_to_target
from requests import HTTPError, RequestException

from qiskit_qcl.errors import QclError, ServiceError, UsageError
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.providers.budget import InstanceQuota
from qiskit_qcl.providers.ibm import client

ACTIVE = "active"
_CAUSES: dict[int | None, str] = {
    HTTPStatus.UNAUTHORIZED: "IBM Quantum rejected the API key",
    HTTPStatus.FORBIDDEN: "the API key lacks the permission",
    HTTPStatus.CONFLICT: "the instance's usage limit is reached",
    HTTPStatus.TOO_MANY_REQUESTS: "IBM Quantum is limiting the rate of requests",
}


class NoAccount(QclError):
    """There are no credentials."""


@dataclass(frozen=True)
class Instance:
    """One of an account's plans, against which jobs are charged."""

    crn: str
    name: str
    plan: str
    paid: bool


@dataclass(frozen=True)
class BackendHandle:
    """A device, as reached through one instance."""

    instance: Instance
    backend: IBMBackend


class Account:
    """A saved account by its name, or the client's default one. Nothing is contacted until needed."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name
        self._services: dict[str, QiskitRuntimeService] = {}
        try:
            self._saved = AccountManager.get(name=name)
        except AccountNotFoundError:
            if name:
                saved = ", ".join(AccountManager.list()) or "none"
                raise UsageError(f"no saved IBM Quantum account has that name; the saved ones are: {saved}") from None
            raise NoAccount(
                "no IBM Quantum account: set QISKIT_IBM_TOKEN, or call QiskitRuntimeService.save_account"
            ) from None
        except QiskitError, ValueError:
            raise QclError("the saved IBM Quantum account cannot be read; save it again") from None

    @contextmanager
    def translate_errors(self, purpose: str) -> Iterator[None]:
        """Turn the client's failures into one line. Its own messages, warnings and log quote replies unchecked."""
        log, mute = logging.getLogger(QiskitRuntimeService.__module__), logging.Filter("nothing")
        log.addFilter(mute)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                yield
        except (QiskitError, RequestException, ApiException, ValueError) as error:
            status, detail = _origin(error)
            cause = _CAUSES.get(status, "IBM Quantum answered with an error")
            told = (
                f"{cause} (HTTP {status}: {self.redact_credentials(detail)})"
                if status
                else self.redact_credentials(detail)
            )
            raise ServiceError(f"could not {purpose}: {told}", status) from None
        finally:
            log.removeFilter(mute)

    def redact_credentials(self, text: str) -> str:
        """Text from the service, short and without credentials."""
        hidden = re.sub(r"Bearer [\w.-]+", "Bearer ***", text.replace(self._saved.token, "***"))
        return textwrap.shorten(hidden, 240, placeholder=" ...")

    @cached_property
    def instances(self) -> list[Instance]:
        """The account's default comes first."""
        with self.translate_errors("sign in"):
            listed = self._saved.list_instances()
        found = [
            Instance(item["crn"], item["name"], item["plan"], item["pricing_type"] not in ("free", "trial"))
            for item in listed
        ]
        return sorted(found, key=lambda instance: self._saved.instance not in (instance.crn, instance.name))

    def service(self, crn: str) -> QiskitRuntimeService:
        if crn not in self._services:
            with self.translate_errors("sign in"):
                self._services[crn] = client.connect_service(crn, self._name)
        return self._services[crn]

    def list_device_names(self, instance: Instance) -> list[str]:
        service = self.service(instance.crn)
        with self.translate_errors("list the devices"):
            return client.list_device_names(service)

    def access(self, device: str, instance: str | None) -> BackendHandle:
        """The device, on `find_instance`."""
        return self.open(device, self.find_instance(device, instance))

    def find_instance(self, device: str, instance: str | None) -> Instance:
        """The named instance, or else a free one, which has to offer the device."""
        offered: set[str] = set()
        for candidate in self.list_candidate_instances(instance):
            offered.update(self.list_device_names(candidate))
            if device in offered:
                return candidate
        where = f"instance {instance}" if instance else "this account's free instances"
        choices = ", ".join(sorted(offered)) or "none"
        raise UsageError(f"device {device} is unknown, retired or not on {where}; available: {choices}")

    def open(self, device: str, instance: Instance) -> BackendHandle:
        """Fetch a device's configuration and calibration."""
        service = self.service(instance.crn)
        with self.translate_errors(f"open {device}, which may be retired"):
            backend = service.backend(device)
            _list_calibrated_qubits(backend)
        return BackendHandle(instance, backend)

    def fetch_live_device(self, access: BackendHandle) -> Device:
        """Under the calibration of this moment."""
        backend = access.backend
        with self.translate_errors(f"read the calibration of {backend.name}"):
            target = convert_to_target(backend.configuration(), backend.properties(refresh=True))
        return replace(Device.from_backend(backend), target=target)

    def status(self, device: str, instance: Instance) -> tuple[str, int]:
        """`ACTIVE` or why not, and the number of jobs in the device's queue."""
        service = self.service(instance.crn)
        with self.translate_errors(f"read the status of {device}"):
            status = client.get_device_status(service, device)
        told = self.redact_credentials(status["status_msg"])
        return "offline" if not status["operational"] and told in (ACTIVE, "") else told, status["pending_jobs"]

    def list_candidate_instances(self, name: str | None) -> list[Instance]:
        """The instances on which jobs may be sent: the named one, or else the free ones."""
        known = ", ".join(f"{each.name} ({each.plan})" for each in self.instances)
        if not self.instances:
            raise QclError("this IBM Quantum account has no instance; create one on the platform")
        if name is None:
            free = [instance for instance in self.instances if not instance.paid]
            if not free:
                raise UsageError(f"this account has only paid instances: {known}; name one with --instance")
            return free
        named = [instance for instance in self.instances if name in (instance.crn, instance.name)]
        if len(named) > 1:
            raise UsageError(f"{len(named)} instances are named {name}; give the CRN of one")
        if not named:
            raise UsageError(f"no instance is named {self.redact_credentials(name)}; this account has {known}")
        return named

    def allowance(self, instance: Instance) -> InstanceQuota:
        """What the instance has left, in whichever unit it has a limit."""
        service = self.service(instance.crn)
        with self.translate_errors("read the instance's allowance"):
            usage = service.usage()
        seconds, units = usage.get("usage_remaining_seconds"), usage.get("usage_remaining_ru")
        if usage.get("usage_limit_reached"):
            return InstanceQuota(seconds=0.0) if units is None else InstanceQuota(units=0.0)
        used_seconds, used_units = usage.get("usage_consumed_seconds"), usage.get("usage_consumed_ru")
        return InstanceQuota(seconds, units, used_units / used_seconds if used_seconds and used_units else None)


def find_account(name: str | None) -> Account | None:
    """Return the saved account, or None if there are no credentials."""
    try:
        return Account(name)
    except NoAccount:
        return None


def read_quota(device: str, instance: str | None, account_name: str | None) -> InstanceQuota:
    """Return what the instance that would pay has left. It is unlimited for a fake device, or without an account."""
    account = None if device.startswith("fake_") else find_account(account_name)
    if account is None:
        return InstanceQuota()
    return account.allowance(account.find_instance(device, instance))


def _list_calibrated_qubits(backend: IBMBackend) -> None:
    """With a faulty qubit, the client fails on any instruction whose qubits the configuration omits, such as reset."""
    configuration = backend.configuration()
    listed = {gate.name for gate in configuration.gates if getattr(gate, "coupling_map", None)}
    places = defaultdict(list)
    for gate in backend.properties().gates:
        places[gate.gate].append(gate.qubits)
    for name in sorted(places.keys() - listed):
        configuration.gates.append(GateConfig(name, [], "", places[name]))


def _origin(error: BaseException) -> tuple[int | None, str]:
    """The client wraps failures in layers that lose the status, and blames the key for any failed sign-in."""
    layer: BaseException | None = error
    while layer:
        if isinstance(layer, ApiException):
            # The sign-in service answers an unknown key with 400.
            rejected = layer.status_code == HTTPStatus.BAD_REQUEST
            return HTTPStatus.UNAUTHORIZED.value if rejected else layer.status_code, str(layer.message)
        if isinstance(layer, HTTPError) and layer.response is not None:
            return layer.response.status_code, layer.response.text or layer.response.reason
        if isinstance(layer, RequestException):
            return None, f"no reply from IBM Quantum ({type(layer).__name__})"
        layer = layer.__context__
    return None, getattr(error, "message", str(error))
