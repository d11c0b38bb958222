"""A real NameNode and DataNode on loopback, and Hadoop's own client as the reference.

All three run in one JVM, which py4j drives. `scripts/test` installs Hadoop in the virtual environment.
"""

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path

import psutil
import pytest

JARS = Path(sys.prefix, "hadoop")
BLOCK_SIZE = 1 << 20
ANY_PORT = "127.0.0.1:0"

SETTINGS = {
    "fs.defaultFS": f"hdfs://{ANY_PORT}",
    "dfs.namenode.http-address": ANY_PORT,
    "dfs.datanode.address": ANY_PORT,
    "dfs.datanode.ipc.address": ANY_PORT,
    "dfs.datanode.http.address": ANY_PORT,
    "dfs.datanode.hostname": "127.0.0.1",
    # The archive lacks the libraries of WebHDFS.
    "dfs.webhdfs.enabled": "false",
    "dfs.replication": 1,
    "dfs.blocksize": BLOCK_SIZE,
    # Short pages, so that listings take several.
    "dfs.ls.limit": 3,
}

JAVA_OPTIONS = [
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Djava.net.preferIPv4Stack=true",
    "-DHADOOP_USER_NAME=hdfs",
    # These start the JVM sooner, and keep it small.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xmx512m",
]


class Cluster:
    """Its paths may be URLs, or start with a slash. Its superuser is `hdfs`."""

    def __init__(self, gateway, folder):
        hadoop = gateway.jvm.org.apache.hadoop
        self._gateway = gateway
        self._folder = folder
        self._path = hadoop.fs.Path
        log4j = gateway.jvm.org.apache.log4j
        log4j.Logger.getRootLogger().addAppender(log4j.FileAppender(log4j.SimpleLayout(), str(folder / "log")))
        log4j.Logger.getRootLogger().setLevel(log4j.Level.WARN)
        self._safe_mode = hadoop.hdfs.protocol.HdfsConstants.SafeModeAction
        config = hadoop.hdfs.HdfsConfiguration()
        for name, value in {**SETTINGS, "hadoop.tmp.dir": folder}.items():
            config.set(name, str(value))
        # Both servers would register their metrics under one name.
        hadoop.metrics2.lib.DefaultMetricsSystem.setMiniClusterMode(True)
        server = hadoop.hdfs.server
        server.namenode.NameNode.format(config)
        self._port = server.namenode.NameNode(config).getNameNodeAddress().getPort()
        self.address = f"127.0.0.1:{self._port}"
        self.url = f"hdfs://{self.address}"
        config.set("fs.defaultFS", self.url)
        server.datanode.DataNode.createDataNode(None, config)
        self.fs = hadoop.fs.FileSystem.get(config)
        self._shell = hadoop.fs.FsShell(config)
        deadline = time.monotonic() + 120
        while self.fs.getStatus().getCapacity() == 0:
            assert time.monotonic() < deadline, f"the DataNode did not start; see {folder}/log"
            time.sleep(0.05)

    def shell(self, *arguments):
        """Runs `hadoop fs` with these arguments."""
        words = self._gateway.new_array(self._gateway.jvm.String, len(arguments))
        for nth, word in enumerate(arguments):
            words[nth] = str(word)
        assert self._shell.run(words) == 0, arguments

    def put(self, local, path):
        """Copies a file or a folder in, and gives `path`."""
        self.fs.copyFromLocalFile(False, True, self._path(str(local)), self._path(path))
        return path

    def get(self, path, local):
        """Copies a file or a folder out, with its hidden files, and gives `local`."""
        self.fs.copyToLocalFile(False, self._path(path), self._path(str(local)), True)
        return local

    def names(self, folder):
        return [status.getPath().getName() for status in self.fs.listStatus(self._path(folder))]

    def block_files(self, path):
        """The local files in which the DataNode keeps a file's blocks."""
        blocks = self.fs.getClient().getLocatedBlocks(path.removeprefix(self.url), 0, 1 << 40).getLocatedBlocks()
        # An iterator would end in a Java exception, which py4j mishandles once a test has run Spark in this process.
        names = [blocks.get(nth).getBlock().getBlockName() for nth in range(blocks.size())]
        return [next(self._folder.rglob(name)) for name in names]

    def connections(self):
        """How many this process has to the NameNode."""
        return sum(own.raddr == ("127.0.0.1", self._port) for own in psutil.Process().net_connections())

    def set_safe_mode(self, is_on):
        """In safe mode, as after a restart, the NameNode refuses all changes."""
        self.fs.setSafeMode(self._safe_mode.SAFEMODE_ENTER if is_on else self._safe_mode.SAFEMODE_LEAVE)

    def set_space_quota(self, folder, size):
        self.fs.setQuota(self._path(folder), (1 << 63) - 1, size)


@contextlib.contextmanager
def cluster(folder):
    if not (JARS / "pins").exists() or not shutil.which("java"):
        pytest.skip("needs Java, and the Hadoop that scripts/test installs")
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    # The servers do not start without the folders of their web pages.
    for name in ("hdfs", "datanode", "static"):
        (folder / "classes" / "webapps" / name).mkdir(parents=True)
    with open(folder / "log", "a") as log:
        port, token, process = launch_gateway(
            classpath=os.pathsep.join([str(folder / "classes"), str(JARS / "*")]),
            javaopts=[*JAVA_OPTIONS, f"-Djava.io.tmpdir={folder}"],
            java_path="java",
            redirect_stderr=log,
            die_on_exit=True,
            enable_auth=True,
            return_proc=True,
        )
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))
        try:
            yield Cluster(gateway, folder)
        finally:
            gateway.close()
            process.kill()
            process.wait()
