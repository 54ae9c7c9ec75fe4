"""`detect -cluster`, on workers that these tests start on loopback."""

import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import spots
from support.command_line import darknet
from support.system import needs_posix

from darknet_py.cli import batch_job

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
psutil = pytest.importorskip("psutil")  # which comes with Dask

from darknet_py.tasks import cluster  # noqa: E402

LINE = "detect", "spots.cfg", "spots.weights"


@pytest.fixture(scope="module")
def client():
    """Its workers start in another directory than the commands do."""
    with cluster._local_cluster(n_workers=2, threads_per_worker=1) as workers, workers.get_client() as client:
        yield client


@pytest.fixture(autouse=True)
def folder():
    spots.write_model(".")
    for number in range(100):
        spots.write_picture(f"set/{number:03d}.png", (number % 4, number // 4 % 4, spots.RED))


def after_each_picture(monkeypatch, action):
    printed = []
    monkeypatch.setattr(batch_job, "echo", lambda text: (printed.append(text), action(len(printed))))


def test_coco64_survives_a_killed_worker_and_a_corrupt_picture(shared, client, monkeypatch):
    shutil.copytree(shared / "coco64", "coco", copy_function=shutil.copyfile)
    os.chmod("coco", 0o755)
    Path("coco/000000000500.jpg").write_bytes(b"\xff\xd8 cut short")
    line = "detect", shared / "models/yolov4-tiny.cfg", shared / "models/yolov4-tiny.weights", "coco"
    assert darknet(*line, "-threads", 1, "-out", "alone.json").status == 1

    client.wait_for_workers(2)
    victim = min(client.run(os.getpid).values())
    after_each_picture(monkeypatch, lambda done: done == 9 and psutil.Process(victim).kill())
    run = darknet(*line, "-out", "spread.json", "-cluster", client.scheduler.address)
    assert (run.status, run.err.count("error:"), run.err.count("000000000500.jpg")) == (1, 1, 1)
    assert not psutil.pid_exists(victim)
    assert Path("spread.json").read_text() == Path("alone.json").read_text()
    assert len({frame["filename"] for frame in json.loads(Path("spread.json").read_text())}) == 64


def test_every_output_and_setting_is_as_on_one_machine(client):
    def run(name, *flags):
        outputs = "-out", f"{name}/found.csv", "-outdir", name, "-crops", name
        assert darknet(*LINE, "set", *outputs, "-size", 64, "-dialect", "pjreddie", *flags).status == 0
        return {path.relative_to(name): path.read_bytes() for path in Path(name).rglob("*.*")}

    alone = run("alone")
    assert len(alone) == 1 + 100 + 400
    assert run("spread", "-cluster", client.scheduler.address, "-batch", 3) == alone


def test_work_in_flight_is_bounded_and_nothing_stays_behind(client, monkeypatch):
    def census(dask_scheduler):
        return len(dask_scheduler.tasks), sum("darknet" in name for name in dask_scheduler.worker_plugins)

    seen = []
    after_each_picture(monkeypatch, lambda _: seen.append(client.run_on_scheduler(census)))
    monkeypatch.setattr(cluster, "_CHUNK", 2)
    assert darknet(*LINE, "set", "-cluster", client.scheduler.address).status == 0
    tasks, models = map(max, zip(*seen, strict=True))
    assert 1 < tasks < 25  # of 50; the scheduler hears of finished ones a little late
    assert (models, client.run_on_scheduler(census)[1]) == (1, 0)


def test_workers_need_not_see_the_model(client, monkeypatch):
    register = distributed.Client.register_plugin

    def after_removing_the_files(self, plugin):
        os.remove("spots.cfg"), os.remove("spots.weights"), os.remove("spots.names")
        return register(self, plugin)

    monkeypatch.setattr(distributed.Client, "register_plugin", after_removing_the_files)
    assert darknet(*LINE, "set", "-cluster", client.scheduler.address).out.count("red: 99%") == 100


def test_a_local_cluster_listens_only_on_loopback_and_ends_with_the_run(monkeypatch):
    me, hosts, started = psutil.Process(), set(), []
    before = set(me.children(recursive=True))
    with socket.create_server(("127.0.0.1", 0)):
        if not any(each.status == psutil.CONN_LISTEN for each in me.net_connections()):
            pytest.skip("needs a list of the listening sockets, which wine does not give")

    def look(done):
        if done == 1:
            started.extend(set(me.children(recursive=True)) - before)
            sockets = [each for process in (me, *started) for each in process.net_connections()]
            hosts.update(each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN)

    after_each_picture(monkeypatch, look)
    assert darknet(*LINE, "set", "-cluster", "local", "-out", "found.json").status == 0
    assert len(json.loads(Path("found.json").read_text())) == 100
    assert hosts == {"127.0.0.1"}
    assert started
    assert not [each for each in started if each.is_running() and "spawn_main" in " ".join(each.cmdline())]


def test_a_local_cluster_keeps_workers_that_are_slow_to_come_back():
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"})
    with impatient, cluster._connect("local") as client:
        victims = client.run(os.getpid).values()
        for victim in victims:
            psutil.Process(victim).kill()
        assert client.submit(os.getpid, pure=False).result(timeout=60) not in victims
        assert len(client.cluster.workers) == len(victims)


@needs_posix("signals")
def test_ctrl_c_ends_a_local_cluster_quietly():
    line = [
        sys.executable,
        "-m",
        "darknet_py",
        *LINE,
        *["set"] * 100,
        "-cluster",
        "local",
        "-out",
        "found.json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, start_new_session=True, **pipes) as child:
        child.stdout.readline()
        os.killpg(child.pid, signal.SIGINT)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == 130
    assert 0 < len(json.loads(Path("found.json").read_text())) < 10_000


@needs_posix("signals")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("method", ["__init__", "release"])
def test_ctrl_c_while_dask_makes_or_releases_a_future(client, monkeypatch, method):
    original, signals = getattr(distributed.Future, method), [signal.SIGINT]

    def interrupted(future, *arguments, **keywords):
        if signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
        original(future, *arguments, **keywords)

    gc.collect()  # so that no earlier test leaves a future to be released
    monkeypatch.setattr(distributed.Future, method, interrupted)
    assert darknet(*LINE, "set", "-cluster", client.scheduler.address).status == 130
    gc.collect()


@needs_posix("named pipes")
def test_a_chunk_that_dask_gives_up_on_is_reported(client):
    def allow(failures, dask_scheduler):
        dask_scheduler.allowed_failures = failures

    client.wait_for_workers(2)
    os.mkfifo("stuck.png")  # a worker that opens it waits, and dies waiting
    victims = client.run(os.getpid).values()

    def kill_the_reader():
        with open("stuck.png", "wb"):
            for victim in victims:
                psutil.Process(victim).kill()

    client.run_on_scheduler(allow, 0)
    threading.Thread(target=kill_the_reader, daemon=True).start()
    run = darknet(*LINE, "stuck.png", "set", "-cluster", client.scheduler.address)
    client.run_on_scheduler(allow, 3)
    assert run.status == 1
    assert "error: stuck.png: every worker" in run.err
    assert run.err.count("error:") + run.out.count("Predicted") == 101
    assert "set/099.png: Predicted" in run.out


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        run = darknet(*LINE, "set", "-cluster", f"127.0.0.1:{unused.getsockname()[1]}")
    assert run.status == 1
    assert "cannot reach a Dask scheduler" in run.err


def test_a_scheduler_and_workers_without_the_package_are_named(client, monkeypatch):
    client.wait_for_workers(2)
    monkeypatch.setattr(cluster, "_PACKAGE", "absent_package")
    run = darknet(*LINE, "set", "-cluster", client.scheduler.address)
    assert run.status == 1
    assert "absent_package is missing on the scheduler, worker tcp://127.0.0.1" in run.err
