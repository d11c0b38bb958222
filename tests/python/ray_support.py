"""A real Ray cluster of several nodes on this machine, which sends nothing to any address but loopback."""

import contextlib
import os
import secrets
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

MIB = 2**20

# Ray's processes inherit these from the one that starts them.
ENVIRONMENT = {
    # Despite its name it holds on Linux too. Without it, a process finds its address by connecting a socket to a
    # public DNS server, and listens on all interfaces.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_gpu_metrics_collection": "0",
    # Ray Train's workers ask Google's metadata server for these, unless they are set, even where there is no TPU.
    "TPU_NAME": "none",
    "TPU_WORKER_ID": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # By default, any other busy program starves the workers.
    "RAY_worker_niceness": "0",
}

SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    # A dead node refuses connections at once, so it is missed within two seconds; a busy one still has ten to answer.
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 400,
    "health_check_failure_threshold": 4,
    # Other programs' use of memory and disk must not fail a task.
    "memory_monitor_refresh_ms": 0,
    "local_fs_capacity_threshold": 1.0,
}


class Cluster:
    """The nodes that `cluster` started. By default the head has no CPUs, so all tasks run away from the driver."""

    def __init__(self, cache, cpus, store_bytes):
        from ray import cluster_utils

        #: The `ARROWFEED_CACHE` of the nodes.
        self.cache = cache
        #: The living nodes other than the head, oldest first. Each has a `node_id`.
        self.workers = []
        self._cpus, self._store_bytes = cpus, store_bytes
        self._ray = cluster_utils.Cluster()

    @property
    def address(self):
        """What `ray.init` takes. Child processes find it in `RAY_ADDRESS`."""
        return self._ray.address

    def add_node(self, cpus=None, *, resources=None, environment=None):
        """Starts a node and waits for it to join. `environment` can give it a cache of its own, for example."""
        with mock.patch.dict(os.environ, {"ARROWFEED_CACHE": str(self.cache), **(environment or {})}):
            node = self._start(self._cpus if cpus is None else cpus, resources or {})
        self.workers.append(node)
        return node

    def kill_node(self, node=None, *, wait=False):
        """Kills all processes of a node (or of the one with this id, or of the newest), as a power cut would.

        With `wait`, it returns only when Ray has noticed.
        """
        import ray

        node = self.workers[-1] if node is None else {n.node_id: n for n in self.workers}.get(node, node)
        self.workers.remove(node)
        self._kill(node)
        deadline = time.monotonic() + 60
        while wait and any(n["Alive"] and n["NodeID"] == node.node_id for n in ray.nodes()):
            assert time.monotonic() < deadline, "Ray still takes the killed node for alive"
            time.sleep(0.1)

    def resize(self, nodes):
        """Kills or adds nodes until there are so many besides the head."""
        while len(self.workers) > nodes:
            self.kill_node(wait=True)
        while len(self.workers) < nodes:
            self.add_node()

    def _start_head(self, cpus):
        from ray._private.node import Node

        # With the dashboard and usage statistics off, its process still starts, only to ask three clouds' metadata
        # servers where it runs. No option stops that, and nothing here needs the process.
        with mock.patch.object(Node, "start_api_server"):
            self._start(cpus, {}, no_monitor=True, _system_config=dict(SYSTEM_CONFIG))

    def _start(self, cpus, resources, **options):
        from ray._private.accelerators import get_all_accelerator_resource_names

        # Ray looks only for the kinds of accelerator whose count it is not told.
        no_accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
        return self._ray.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=cpus,
            num_gpus=0,
            resources=no_accelerators | resources,
            object_store_memory=self._store_bytes,
            include_dashboard=False,
            dashboard_agent_listen_port=0,
            **options,
        )

    def _kill(self, node):
        import psutil

        # Ray would leave the workers to find out by themselves that their node is gone.
        descendants = []
        for started in node.all_processes.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                descendants += psutil.Process(started[0].process.pid).children(recursive=True)
        self._ray.remove_node(node, allow_graceful=False)
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _stop(self):
        import ray

        ray.shutdown()
        for node in reversed(self._ray.list_all_nodes()):
            self._kill(node)
        self._ray.shutdown()


@contextlib.contextmanager
def cluster(nodes=2, cpus=1, *, head_cpus=0, store_bytes=150 * MIB, cache=None):
    """Starts a head and `nodes` more of `cpus` each, and connects this process as the driver.

    The nodes inherit this process's environment, and can import the modules beside this one. Their cache, and the
    driver's, is `cache`, else `ARROWFEED_CACHE`, else a temporary folder.
    """
    # Not pytest's folder: the paths of Ray's sockets may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cache = Path(cache or os.environ.get("ARROWFEED_CACHE") or Path(folder, "cache"))
        paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), Path(__file__).parent]
        own = {
            "ARROWFEED_CACHE": str(cache),
            "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in paths if path),
            # These two keep it apart from the user's own clusters, and out of their home folder.
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        with mock.patch.dict(os.environ, ENVIRONMENT | own):
            import ray

            # Ray reads the variable when it is imported, which may have been earlier.
            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
            started = Cluster(cache, cpus, store_bytes)
            try:
                started._start_head(head_cpus)
                os.environ["RAY_ADDRESS"] = started.address
                # The driver joins while the head is the only node, so that no test can kill the driver's.
                ray.init(address=started.address, logging_level="warning")
                started.resize(nodes)
                yield started
            finally:
                started._stop()


@contextlib.contextmanager
def killing_the_node_in(file, started):
    """Kills the node whose id appears in `file`, and fails at the end if none did."""
    is_over, killed = threading.Event(), []

    def watch():
        while not is_over.wait(0.05):
            if file.exists():
                started.kill_node(file.read_text())
                return killed.append(True)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert killed, "no node was killed"
