"""A real S3 server on loopback: moto's, with dummy credentials."""

import logging
import os
import uuid
from contextlib import contextmanager

import pytest


@contextmanager
def s3_server():
    """Yield the variables that lead to the server. They are set in this process meanwhile."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables
    server.stop()


class Bucket:
    def __init__(self):
        from s3fs import S3FileSystem

        self.files, self.name = S3FileSystem(use_listings_cache=False), uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self.files.mkdir(self.name)
