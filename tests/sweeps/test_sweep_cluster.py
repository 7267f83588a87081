"""A real scheduler and two worker processes, all on loopback and each in a folder of its own.

They are started as the manual says, with TLS. The tests share them in this order, and the last ones
kill them.
"""

import _thread
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client

import sgdcurves as sg
from sgdcurves import version

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
MANUAL = (Path(__file__).parents[2] / "docs/sweeps.md").read_text("utf-8")
MAKE_KEY, COMMANDS = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)


def grid(rates, until):
    model = {"kind": "perceptron", "dim": 100}
    return {"model": model, "run": {"at": [10, until], "seeds": 8}, "grid": {"sgd.lr": rates}}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def when(condition, act):
    threading.Thread(target=lambda: (wait_for(condition), act()), daemon=True).start()


def new_key(folder):
    """Dask's settings for it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    subprocess.run(["sh", "-ec", MAKE_KEY], cwd=folder, check=True, capture_output=True)
    return dask.config.collect([folder / "tls"], env={})["distributed"]["comm"]


def holding(key):
    return dask.config.set({f"distributed.comm.tls.{name}": x for name, x in key["tls"].items()})


@pytest.fixture
def cluster(started):
    with holding(started.key):
        yield started


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    processes, key = {}, new_key(home := tmp_path_factory.mktemp("home"))
    scheduler, worker = (line.split()[1:] for line in COMMANDS.splitlines()[:2])
    options = {"env": os.environ | {"DASK_CONFIG": str(home / "tls")}, "stderr": subprocess.STDOUT}

    def start(name, *arguments):
        folder = tmp_path_factory.mktemp(name)
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            processes[name] = subprocess.Popen(command, cwd=folder, stdout=log, **options)
        return folder

    try:
        file = start("scheduler", *scheduler, "--port", "0", "--scheduler-file", "at") / "at"
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in "first", "second":
            start(name, worker[0], address, *worker[2:], "--name", name, "--no-nanny")
        with holding(key):
            client = Client(address, set_as_default=False, timeout=5)
        with client:
            assert address.startswith("tls://")
            client.wait_for_workers(2, timeout=120)
            assert all(one.startswith("tls://") for one in client.nthreads())
            for process in processes.values():
                sockets = psutil.Process(process.pid).net_connections()
                assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
            yield SimpleNamespace(client=client, address=address, processes=processes, key=key)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def busy_workers(client):
    executing = client.run(lambda dask_worker: (dask_worker.name, len(dask_worker.state.executing)))
    return {name for name, count in executing.values() if count}


def test_a_client_without_the_key_is_refused(started, sweep, tmp_path):
    def refused(address, cause):
        with pytest.raises(sg.InputError, match=cause):
            sweep(grid([1], 20), scheduler=address, timeout=0.5)

    refused(started.address, "needs a key")
    refused(started.address.replace("tls:", "tcp:"), "any TLS key")
    other = new_key(tmp_path)
    other["tls"]["ca-file"] = started.key["tls"]["ca-file"]  # so that it is the server who refuses
    with holding(other):
        refused(started.address, "any TLS key")
        (tmp_path / "tls/key").unlink()
        refused(started.address, "cannot read its key")
    assert not (tmp_path / "out").exists()


def test_the_slurm_example_uses_tls(tmp_path, monkeypatch):
    jobqueue = pytest.importorskip("dask_jobqueue")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which that import replaces
    monkeypatch.setenv("HOME", str(tmp_path))
    given = eval("dict" + re.search(r"SLURMCluster(\(.*?\n\))", MANUAL, re.DOTALL)[1])
    given["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with jobqueue.SLURMCluster(**given) as cluster, cluster.get_client() as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        assert cluster.security.require_encryption
        key = Path(re.search(r"--tls-key (\S+)", cluster.job_script())[1]).expanduser()
        assert key.stat().st_mode & 0o077 == 0


def test_features_travel_to_the_workers(cluster, sweep, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "rows.npz", x=rng.standard_normal((2000, 30)), y=rng.integers(3, size=2000))
    monkeypatch.chdir(tmp_path)  # so the path means nothing to a worker
    model = {"kind": "features", "path": "rows.npz", "labels": "random-teacher"}
    spec = {"model": model, "run": {"at": [1, 100], "seeds": 3}, "grid": {"sgd.lr": [0.1, 1]}}
    xr.testing.assert_identical(sweep(spec, "here"), sweep(spec, scheduler=cluster.client))
    assert cluster.client.status == "running"


def test_a_user_s_file_travels_to_the_workers(cluster, sweep, tmp_path):
    (tmp_path / "rules.py").write_text(
        "def hebb(u, t, noise, out):\n    out[0] = 1.0 if u[0] > 0 else -1.0\n"
    )
    model = {"kind": f"{tmp_path}/rules.py:hebb", "students": 1, "teachers": 1, "dim": 20}
    spec = {"model": model, "sgd": {"lr": 1}, "run": {"at": [1], "seeds": 1}}
    here = sweep(spec, "here")
    xr.testing.assert_identical(here, sweep(spec, scheduler=cluster.client))


def test_saving_works_beside_a_default_client(cluster, sweep, tmp_path):
    with Client(cluster.address) as client:  # the default one, as dask-jobqueue makes it
        result = sweep(grid([1], 20), scheduler=client)
        sg.save(result, tmp_path / "again.nc")
        xr.testing.assert_identical(sg.load(tmp_path / "again.nc"), result)


def test_workers_with_other_streams_are_refused(cluster, sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(version, "STREAM_VERSION", version.STREAM_VERSION + 1)
    with pytest.warns(UserWarning, match="install the same sgdcurves"):
        sweep(grid([1], 20), scheduler=cluster.client)
    assert not list(tmp_path.rglob("*.run"))


def test_ctrl_c_frees_the_workers(cluster, sweep):
    when(lambda: busy_workers(cluster.client), _thread.interrupt_main)
    with pytest.raises(sg.Interrupted):
        sweep(grid([1], 1e12), scheduler=cluster.address)
    wait_for(lambda: not busy_workers(cluster.client))


def test_a_killed_worker_changes_nothing(cluster, sweep, tmp_path):
    spec, stored_then = grid(np.linspace(0.1, 2, 24), 3000), []
    whole = sweep(spec, "here")

    def stored():
        return len(list(tmp_path.glob("out/runs/*/*.run")))

    def kill():
        stored_then.append(stored())
        cluster.processes["first"].kill()

    when(lambda: stored() >= 32 and "first" in busy_workers(cluster.client), kill)
    xr.testing.assert_identical(sweep(spec, scheduler=cluster.address), whole)
    assert 32 <= stored_then[0] < 24 * 8
    assert len(cluster.client.nthreads()) == 1


def test_a_lost_scheduler_is_reported(cluster, sweep):
    when(lambda: busy_workers(cluster.client), cluster.processes["scheduler"].kill)
    with pytest.raises(sg.InputError, match="scheduler went away"):
        sweep(grid([1], 1e12), scheduler=cluster.address, timeout=1)


@pytest.mark.parametrize("listening", [True, False])
def test_a_scheduler_that_does_not_answer(sweep, tmp_path, listening):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(sg.InputError, match=f"answered at {address} within 0.3 s"):
            sweep(grid([1], 20), scheduler=address, timeout=0.3)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("scheduler", ["", 8786, "tcp://127.0.0.1:port"])
def test_what_is_no_address_is_refused(sweep, scheduler):
    with pytest.raises(sg.InputError, match="address such as"):
        sweep(grid([1], 20), scheduler=scheduler)
