"""A loopback fake of IBM Quantum, which serves the real client and runs the submitted circuits on Aer.

It enforces IBM's documented rules on cost caps, job size, sessions, quotas and private results.
"""

import copy
import json
import re
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import jwt
import numpy as np
import rustworkx as rx
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0 import ParamsModel
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_readout_errors
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from qiskit_ibm_runtime.fake_provider.executor.broadcast_sample import broadcast_sample
from qiskit_ibm_runtime.models import BackendProperties
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import quantum_program_from_2_0
from qiskit_ibm_runtime.utils import validate_isa_circuits
from samplomatic.quantum_program import SamplexItem

TOKEN = "made-up-key-4f9c1e7a52"
# The client keeps the port of a URL only if the URL contains this path.
API = "/experimental"
DEVICES = {"ibm_manila": FakeManilaV2, "ibm_fez": FakeFez}
PLANS = {"free": "Open", "paygo": "Pay-As-You-Go"}
MAX_EXECUTIONS, MAX_SECONDS, MAX_BYTES = 10_000_000, 3 * 3600, 50_000_000
TOO_LONG = "Cancelled - Ran too long"
UNFINISHED = ("Queued", "Running")


def format_crn(name):
    return f"crn:v1:bluemix:public:quantum-computing:us-east:a/x:{name}::"


@cache
def build_target_and_simulator(device, biased_readout):
    """Return the target and a noisy simulator. `biased_readout` selects asymmetric readout errors, which Aer omits."""
    backend = DEVICES[device]()
    noise = NoiseModel.from_backend(backend, readout_error=not biased_readout)
    for qubits, error in basic_device_readout_errors(backend.properties()) if biased_readout else ():
        noise.add_readout_error(error, qubits)
    return backend.target, AerSimulator(method="density_matrix", noise_model=noise, max_parallel_threads=1)


@cache
def restrict_simulator(simulator, qubits):
    """Return a simulator with only the gate errors on `qubits`.

    Aer serialises its whole noise model for every run, which takes seconds on a large device.
    """
    noise = copy.copy(simulator.options.noise_model)
    noise._local_quantum_errors = {
        gate: {on: error for on, error in errors.items() if qubits.issuperset(on)}
        for gate, errors in noise._local_quantum_errors.items()
    }
    return AerSimulator(method="density_matrix", noise_model=noise, max_parallel_threads=1)


def use_original_calibration(properties):
    """Leave the snapshot's calibration `properties` unchanged."""


def load_device_record(device, part, edit=use_original_calibration):
    fake = DEVICES[device]
    file = fake.conf_filename if part == "configuration" else fake.props_filename
    record = json.loads(Path(fake.dirname, file).read_text()) | {"backend_name": device}
    edit(record)
    return record


@cache
def build_recalibrated_simulator(device, edit):
    """Return a noisy simulator of `device` after `edit` has modified its properties."""
    properties = BackendProperties.from_dict(load_device_record(device, "properties", edit))
    noise = NoiseModel.from_backend_properties(properties, dt=build_target_and_simulator(device, False)[0].dt)
    return AerSimulator(method="density_matrix", noise_model=noise, max_parallel_threads=1)


def format_timestamp(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).isoformat()


@dataclass
class Fault:
    """Answer the next `times` matching requests with `status`, or disconnect if it is None.

    With `accepted`, the request takes effect first. `action` is called just before the answer.
    """

    route: str
    status: int | None
    times: int = 1
    accepted: bool = False
    action: object = None


@dataclass
class Job:
    id: str
    request: dict
    instance: str
    status: str
    arrived: float = field(default_factory=time.time)
    listed: bool = True
    reply: dict | None = None
    seconds: float | None = None
    """QPU seconds needed to complete, if the server has a `price_factor`."""
    used: float | None = None
    """QPU seconds billed, or None until the job has ended."""
    ran_at: float | None = None
    edit_properties: object = use_original_calibration
    was_read: bool = False

    def __post_init__(self):
        self.program, _ = quantum_program_from_2_0(ParamsModel.model_validate(self.request["params"]))
        self.executions = sum(item.size() for item in self.program.items) * self.program.shots


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.instances = {"mine": ("free", list(DEVICES))}
        self.jobs, self.sessions, self.faults, self.requests = [], [], [], []
        self.next_job_statuses = []
        """Initial statuses of the next submitted jobs. Later jobs complete immediately."""
        self.usage = {"usage_limit_seconds": 600, "usage_consumed_seconds": 0}
        self.seconds_per_job, self.usage_status, self.session_seconds = 2.0, "complete", 0
        self.price_factor = None
        """If set, a job costs this multiple of IBM's estimate instead of `seconds_per_job`."""
        self.edit_properties = use_original_calibration
        """Function that edits the calibration. A job uses the one that is set when it ends."""
        self.lists_new_jobs, self.biased_readout = True, True
        self.units_per_second, self.reports = 3, {"seconds", "units"}
        self.statuses, self.queues = {}, {}
        """Status and queue length by device name. The defaults are "active" and 0."""
        self.results_not_ready = 0
        """Number of upcoming result requests to answer with HTTP 204."""
        self.clock, self.hides_open_sessions_time = time.time, False
        self._execution_counts = Counter()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def build_environment(self, home):
        """Return environment variables that direct the client here and isolate the user's account and calibrations."""
        url = f"http://127.0.0.1:{self.server_port}"
        (home / "credentials.env").touch()
        return {
            "QISKIT_IBM_TOKEN": TOKEN, "QISKIT_IBM_URL": url + API, "QISKIT_IBM_CHANNEL": "ibm_quantum_platform",
            "QISKIT_IBM_INSTANCE": "", "IAM_URL": url, "GLOBAL_SEARCH_URL": url,
            "GLOBAL_CATALOG_URL": url + "/catalog", "IBM_CREDENTIALS_FILE": str(home / "credentials.env"),
            "HOME": str(home), "no_proxy": "*", "NO_PROXY": "*", "USAGE_DATA_OPT_OUT": "True",
            "QCL_CACHE_DIR": str(home / "cache"), "QCL_STATE_DIR": str(home / "state"),
        }  # fmt: skip

    def clear_jobs(self):
        self.jobs.clear()
        self._execution_counts.clear()

    def complete_jobs(self):
        for job in self.jobs:
            if job.status in UNFINISHED:
                job.status = "Completed"
        self.bill_jobs()

    def bill_jobs(self):
        """Bill the jobs that have ended, and terminate those that exceed their cost cap or their session's lifetime."""
        for job in self.jobs:
            session = self._find_dedicated_session(job.request)
            if job.status in UNFINISHED and session and self._get_session_seconds(session) >= session["max_ttl"]:
                job.status, job.used = "Failed", 0.0
            if job.status in UNFINISHED or job.used is not None:
                continue
            required_seconds = self.seconds_per_job if job.seconds is None else job.seconds
            cap = min(job.request.get("cost", MAX_SECONDS), MAX_SECONDS)
            if session:
                session.setdefault("started", self.clock())
                start_time = max(self.clock(), session.get("busy_until", 0))
                cap = max(0, min(cap, session["started"] + session["max_ttl"] - start_time))
                session["busy_until"] = start_time + min(required_seconds, cap)
            if job.status == "Completed" and required_seconds > cap:
                job.status = TOO_LONG
            job.used, job.ran_at, job.edit_properties = min(required_seconds, cap), time.time(), self.edit_properties
            for name, amount in (("seconds", job.used), ("ru", job.used * self.units_per_second)):
                if f"usage_consumed_{name}" in self.usage:
                    self.usage[f"usage_consumed_{name}"] += amount

    def _find_dedicated_session(self, request):
        """Return the dedicated session of `request`, or None. A batch is not billed by elapsed time."""
        session = self.sessions[int(request["session_id"])] if "session_id" in request else None
        return session if session and session["mode"] == "dedicated" else None

    def _get_session_seconds(self, session):
        """Return the seconds from the session's first job until it is closed and its last job has ended."""
        end = max(session.get("closed", self.clock()), session.get("busy_until", 0))
        elapsed = end - session["started"] if "started" in session else 0
        return min(session["max_ttl"], max(elapsed, self.session_seconds))

    def _is_quota_exhausted(self):
        limits = [(name, self.usage.get(f"usage_limit_{name}")) for name in ("seconds", "ru")]
        reached = any(limit and self.usage[f"usage_consumed_{name}"] >= limit for name, limit in limits)
        return reached or self.usage.get("usage_limit_reached", False)

    def _check_submission(self, job, size):
        """Return the HTTP status and body that reject `job`, or None if it is valid."""
        request, name = job.request, job.request["backend"]
        min_delay, max_delay = self._get_rep_delay_range(name)
        delay = request["params"]["options"].get("rep_delay")
        session = self._find_dedicated_session(request)
        is_closed = "session_id" in request and not self.sessions[int(request["session_id"])]["accepting_jobs"]
        if self._is_quota_exhausted():
            return 409, {"errors": "the instance's usage limit is exceeded"}
        if job.executions > MAX_EXECUTIONS or size > MAX_BYTES or request.get("cost", 0) > MAX_SECONDS:
            return 400, {"errors": "the job is too large"}
        if delay is not None and not min_delay <= delay <= max_delay:
            return 400, {"errors": "rep_delay is out of range"}
        if is_closed or (session and self._get_session_seconds(session) >= session["max_ttl"]):
            return 400, {"errors": "the session is closed"}
        return None

    @staticmethod
    @cache
    def _get_rep_delay_range(device):
        return [microseconds * 1e-6 for microseconds in load_device_record(device, "configuration")["rep_delay_range"]]

    def route_request(self, route, query, body, instance):
        self.bill_jobs()
        if route == "POST /identity/token":
            if parse_qs(body.decode())["apikey"] != [TOKEN]:
                return 400, {"errorMessage": "Provided API key could not be found."}
            now = int(time.time())
            return 200, {"access_token": jwt.encode({"iat": now, "exp": now + 3600}, "k" * 32)}
        if route == "POST /v3/resources/search":
            items = [
                {
                    "crn": format_crn(name),
                    "name": name,
                    "tags": [],
                    "service_plan_unique_id": plan,
                    "doc": {"extensions": [1]},
                }
                for name, (plan, _) in self.instances.items()
            ]
            return 200, {"items": items}
        if match := re.fullmatch(r"GET /catalog/(\w+)", route):
            names = {"en": {"display_name": PLANS[match[1]]}}
            return 200, {"overview_ui": names, "metadata": {"pricing": {"type": match[1]}}}
        if route == "GET /instances/usage":
            return 200, self.usage | {"usage_limit_reached": self._is_quota_exhausted()}
        method, path = route.split()
        kind, *rest = path.strip("/").split("/")
        handler = {"backends": self._handle_backends, "jobs": self._handle_jobs, "sessions": self._handle_sessions}[
            kind
        ]
        return handler(method, rest, query, json.loads(body or "{}"), instance.split(":")[-3])

    def _handle_backends(self, method, path, query, body, instance):
        device_names = self.instances[instance][1]
        if not path:
            return 200, {"devices": [{"name": name, "status": {"name": "online"}} for name in device_names]}
        name, part = path
        if name not in device_names:
            return 404, {"errors": "no such device"}
        if part == "status":
            status = self.statuses.get(name, "active")
            return 200, {"state": status != "offline", "status": status, "length_queue": self.queues.get(name, 0)}
        if part == "configuration":
            return 200, load_device_record(name, part)
        edit = self.edit_properties
        if "updated_before" in query:
            timestamp = datetime.fromisoformat(query["updated_before"][0]).timestamp()
            ended = [job for job in self.jobs if job.ran_at]
            edit = min(ended, key=lambda job: abs(job.ran_at - timestamp)).edit_properties
        return 200, load_device_record(name, part, edit)

    def _handle_sessions(self, method, path, query, body, instance):
        if method == "POST":
            self.sessions.append(body | {"id": str(len(self.sessions)), "accepting_jobs": True})
            return 200, self.sessions[-1]
        session = self.sessions[int(path[0])]
        session.update(body)
        if session["mode"] != "dedicated":
            return 200, session
        if self._get_session_seconds(session) >= session["max_ttl"]:
            session["accepting_jobs"] = False
        if not session["accepting_jobs"]:
            session.setdefault("closed", self.clock())
        hidden = self.hides_open_sessions_time and session["accepting_jobs"]
        started = format_timestamp(time.time() - self._get_session_seconds(session)) if "started" in session else None
        return 200, session | {
            "elapsed_time": None if hidden else self._get_session_seconds(session),
            "started_at": started,
        }

    def _handle_jobs(self, method, path, query, body, instance):
        if not path and method == "POST":
            job = Job(f"job{len(self.jobs)}", body, instance, "Completed", listed=self.lists_new_jobs)
            if rejection := self._check_submission(job, len(json.dumps(body))):
                return rejection
            validate_isa_circuits(
                [item.circuit for item in job.program.items], build_target_and_simulator(body["backend"], False)[0]
            )
            if self.price_factor is not None:
                job.seconds = self.price_factor * self._estimate_seconds(job)
            job.status = self.next_job_statuses.pop(0) if self.next_job_statuses else "Completed"
            self.jobs.append(job)
            self.bill_jobs()
            return 200, {"id": job.id, "backend": body["backend"]}
        instance_jobs = [job for job in self.jobs if job.instance == instance]
        if not path:
            matching_jobs = [
                job for job in instance_jobs if job.listed and set(query["tags"]) <= set(job.request["tags"])
            ]
            return 200, {"jobs": [self._build_details(job) for job in matching_jobs], "count": len(matching_jobs)}
        job = next((job for job in instance_jobs if job.id == path[0]), None)
        if job is None:
            return 404, {"errors": "no such job"}
        match path[1:]:
            case []:
                return 200, self._build_details(job)
            case ["metrics"]:
                return 200, self._build_metrics(job)
            case ["cancel"] if job.status in UNFINISHED:
                job.status, job.used = "Cancelled", 0.0 if job.status == "Queued" else None
                return 200, {}
            case ["results"] if self.results_not_ready and job.status == "Completed":
                self.results_not_ready -= 1
                return 204, None
            case ["results"] if job.was_read and job.request.get("private"):
                return 404, {"errors": "the result was deleted"}
            case ["results"] if job.status == "Completed":
                job.reply, job.was_read = job.reply or self._execute_job(job), True
                return 200, job.reply
            case ["results"]:
                return 200, "no results"
        return 409, {"errors": "the job has ended"}

    def _build_metrics(self, job):
        usage = {"status": "pending" if job.used is None else self.usage_status}
        if "seconds" in self.reports:
            usage["qpu_charge_time_seconds"] = job.used or 0
        if "units" in self.reports:
            usage["value"] = (job.used or 0) * self.units_per_second
        return {"usage": usage, "timestamps": {"running": job.ran_at and format_timestamp(job.ran_at)}}

    def _estimate_seconds(self, job):
        """Return IBM's estimate: 2 s + executions x (rep delay + circuit duration)."""
        name = job.request["backend"]
        delay = job.request["params"]["options"].get("rep_delay")
        delay = DEVICES[name]().default_rep_delay if delay is None else delay
        # The samples of a job share their circuit.
        duration = job.program.items[0].circuit.estimate_duration(build_target_and_simulator(name, False)[0])
        return 2 + job.executions * (delay + duration)

    def _build_details(self, job):
        reason = {"reason": "the fridge warmed up", "reason_code": 1517} if job.status == "Failed" else {}
        if job.status == TOO_LONG:
            reason = {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}
        return {
            "id": job.id, "backend": job.request["backend"], "program": {"id": "executor"},
            "created": "2027-01-01T00:00:00Z", "tags": job.request["tags"], "state": {"status": job.status} | reason,
        }  # fmt: skip

    def _execute_job(self, job):
        program_record = job.request["params"]["quantum_program"]
        _, simulator = build_target_and_simulator(job.request["backend"], self.biased_readout)
        if job.edit_properties is not use_original_calibration:
            simulator = build_recalibrated_simulator(job.request["backend"], job.edit_properties)
        data = []
        for item in job.program.items:
            results = self._sample_item(item, job.program.shots, simulator)
            tensors = {name: CompressedTensorModel.from_numpy(bits) for name, bits in results.items()}
            data.append({"results": {k: v.model_dump(mode="json") for k, v in tensors.items()}, "metadata": {}})
        return {
            "schema_version": "v2.0", "data": data, "metadata": {"chunk_timing": []},
            "passthrough_data": program_record["passthrough_data"], "semantic_role": program_record["semantic_role"],
        }  # fmt: skip

    def _sample_item(self, item, shots, simulator):
        extras = {}
        if isinstance(item, SamplexItem):
            item.samplex.finalize()
            extras = broadcast_sample(item.samplex, item.samplex_arguments, item.shape, np.random.default_rng(0))
            values = extras.pop("parameter_values").astype(float)
        else:
            values = item.circuit_arguments
        # Equal parameter values give equal shots on every server, and new shots when resubmitted to one.
        parameter_checksum = zlib.crc32(np.round(values, 6).tobytes())
        self._execution_counts[parameter_checksum] += 1
        rows = values.reshape(-1, values.shape[-1])
        columns = dict(zip(item.circuit.parameters, rows.T.tolist(), strict=True))
        seed = parameter_checksum + 1_000_003 * self._execution_counts[parameter_checksum]
        (register,) = item.circuit.cregs
        bits = np.zeros((len(rows), shots, register.size), bool)
        for component_index, (qubits, clbits, circuit) in enumerate(iter_independent_circuits(item.circuit)):
            binds = [{parameter: columns[parameter] for parameter in circuit.parameters}]
            options = {"parameter_binds": binds, "shots": shots, "seed_simulator": seed + 7919 * component_index}
            result = restrict_simulator(simulator, qubits).run(circuit, **options).result()
            counts = [result.data(row)["counts"] for row in range(len(rows))]
            outcomes = np.array(
                [np.repeat([int(key, 16) for key in row_counts], list(row_counts.values())) for row_counts in counts]
            )
            outcomes = np.random.default_rng([seed, component_index]).permuted(outcomes, axis=1)
            bits[:, :, clbits] = outcomes[..., None] >> np.arange(len(clbits)) & 1
        return {register.name: bits.reshape(*values.shape[:-1], shots, -1), **extras}


def iter_independent_circuits(full_circuit):
    """Yield (qubits, classical bits, circuit) for each measured connected component of `full_circuit`."""
    graph = rx.PyGraph()
    graph.add_nodes_from(range(full_circuit.num_qubits))
    gates = [
        (gate, [full_circuit.find_bit(q).index for q in gate.qubits])
        for gate in full_circuit.data
        if gate.name != "barrier"
    ]
    graph.add_edges_from_no_data([tuple(qubits) for _, qubits in gates if len(qubits) == 2])
    for component in sorted(rx.connected_components(graph), key=min):
        component_gates = [(gate, qubits) for gate, qubits in gates if qubits[0] in component]
        if clbits := [bit for gate, _ in component_gates for bit in gate.clbits]:
            circuit = QuantumCircuit(full_circuit.num_qubits, len(clbits))
            for gate, qubits in component_gates:
                circuit.append(gate.operation, qubits, [clbits.index(bit) for bit in gate.clbits], copy=False)
            yield frozenset(component), [full_circuit.find_bit(bit).index for bit in clbits], circuit


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlparse(self.path)
        route = f"{self.command} {url.path.removeprefix(API)}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(route)
        fault = next((f for f in self.server.faults if f.times and re.fullmatch(f.route, route)), None)
        if not fault or fault.accepted:
            status, reply = self.server.route_request(route, parse_qs(url.query), body, self.headers["Service-CRN"])
        if fault:
            fault.times -= 1
            if fault.action:
                fault.action()
            if fault.status is None:
                return
            # The error body echoes the credentials, so that tests can check that the client redacts them.
            status, reply = fault.status, {"errors": f"refused {TOKEN} with {self.headers['Authorization']}"}
        encoded = b"" if status == 204 else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = do_PATCH = handle_request

    def log_message(self, *args):
        pass
