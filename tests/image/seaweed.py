"""SeaweedFS as an S3 store on loopback, with one bucket that only the given keys can reach."""

import json
import subprocess

from obstore.exceptions import BaseError
from obstore.store import S3Store

from seckill_cli.stack.folder import LOOPBACK, write_private
from seckill_cli.stack.program import Program, flags, http_ok
from seckill_cli.stack.tools import tool
from tests.support.waiting import eventually

BUCKET = "images"


class SeaweedFS(Program):
    tool_set = "seaweedfs"

    @property
    def variables(self):
        return {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "seckill",
            "AWS_SECRET_ACCESS_KEY": self.password,
        }

    def defaults(self):
        ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        return {
            **{name: self.other_port(name) for name in (*ports, "s3.port.grpc")},
            "ip": LOOPBACK,
            "dir": ".",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 30,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
        }

    def prepare(self):
        keys = [{"accessKey": "seckill", "secretKey": self.password}]
        identity = {"name": "seckill", "credentials": keys, "actions": ["Read", "Write", "List"]}
        write_private(self.home / "s3.json", json.dumps({"identities": [identity]}))

    def command(self):
        return [tool("weed"), "server", *flags(self.options)]

    def is_ready(self):
        return http_ok(f"http://{self.address}/healthz")

    def create_bucket(self):
        """Returns once the bucket takes writes, which can be later than the health check passes."""
        master = f"{LOOPBACK}:{self.options['master.port']}.{self.options['master.port.grpc']}"
        shell, order = [tool("weed"), "shell", f"-master={master}"], f"s3.bucket.create -name {BUCKET}\n".encode()
        config = {name.lower(): value for name, value in self.variables.items()}
        store = S3Store(BUCKET, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0})

        def takes_writes():
            subprocess.run(shell, input=order, cwd=self.home, timeout=60)
            return store.put("probe", b"probe" * 1000)

        eventually(takes_writes, timeout_s=120, interval_s=1, retry=(BaseError, OSError))
