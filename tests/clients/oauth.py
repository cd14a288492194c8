"""The official Python SDK, given nothing but the URL. See tests/gateway/oauth.rs."""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


def say(fields):
    print(json.dumps(fields), flush=True)


async def open_url(url):
    say({"open": url})


async def main(generation):
    http = httpx2.AsyncClient(auth=BrowserAuth("Python", open_url=open_url), timeout=300, trust_env=False)
    transport = streamable_http_client(f"{os.environ['SSHLEDGER_URL']}/mcp", http_client=http)
    async with Client(transport, mode="legacy" if generation == "initialize" else "auto") as client:
        say({"connected": True})
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            say((await client.call_tool(**json.loads(line))).structured_content)


anyio.run(main, sys.argv[1])
