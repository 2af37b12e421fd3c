"""Drives a run with the client that openapi-python-client made."""

import os

import httpx
from pinfold_client import Client
from pinfold_client.api.default import create_run, exec_, list_events, stop_run
from pinfold_client.models import ExecRequest, RunRequest

client = Client(base_url="http://pinfold", httpx_args={"transport": httpx.HTTPTransport(uds=os.environ["PINFOLD_SOCKET"])})
run = create_run.sync(client=client, body=RunRequest(cwd=os.getcwd(), idle=True))
done = exec_.sync(run.id, client=client, body=ExecRequest(command=["echo", "hello"]))
assert stop_run.sync(run.id, client=client).state == "stopped"
types = [event.to_dict()["type"] for event in list_events.sync(run.id, client=client).events]
assert types == ["started", "exec_started", "exec_stdout", "exec_ended", "ended"], types
print(done.stdout)
