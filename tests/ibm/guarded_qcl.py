"""Entry point of qcl for child processes: it may connect only to loopback, and its delays are set to zero."""

import signal
import sys


def reject_remote_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            raise OSError(f"tests may only contact loopback, not {host}")


if __name__ == "__main__":
    sys.addaudithook(reject_remote_hosts)
    # A test runner in the background ignores SIGINT, and child processes inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from qiskit_qcl_cli.main import main

    from qiskit_qcl.providers.ibm import jobs as ibm_jobs
    from qiskit_qcl.providers.ibm import submission as ibm_submission

    ibm_jobs.SETTLE_SECONDS = ibm_jobs.ACCOUNTING_SECONDS = ibm_submission.WINDOW_SECONDS = 0
    main()
