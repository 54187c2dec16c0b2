import json
from contextlib import closing

import pytest

from rigflow_protocol.client import Client, Ticket
from tests.support.backend import run_server


@pytest.fixture(scope="session")
def ticket():
    with run_server() as (_, line):
        yield Ticket(**json.loads(line))


@pytest.fixture
def client(ticket):
    with closing(Client(ticket)) as client:
        yield client
