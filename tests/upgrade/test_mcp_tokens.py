"""A user who signed in to an MCP server under release 0.3 is still signed in.

The file's format is the MCP SDK's. The kit chooses its folder, the user's name and the lack of encryption.
"""

import shutil

import httpx2

from adk_plugins.mcp.oauth import LOCAL_USER, Authorizer, OAuth
from tests.upgrade.kettle import SAMPLES

# The sample's keys are digests of this address, so a mock transport stands in for the server.
URL = "http://127.0.0.1:41045/mcp"
TOKEN = "15b155b43e2956f03be4b4db1b1fe8fd0cffd39763cac5a98face1530a390b28"


async def test_the_stored_token_is_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (folder := tmp_path / "adk-core" / "mcp").mkdir(mode=0o700, parents=True)
    shutil.copy(SAMPLES / "mcp-tokens-0.3.sqlite", folder / "oauth.sqlite3")
    auth = Authorizer(OAuth(), URL, has_users=False).auth(LOCAL_USER)
    async with httpx2.AsyncClient(auth=auth, transport=httpx2.MockTransport(lambda _: httpx2.Response(200))) as client:
        response = await client.post(URL)
    assert response.request.headers["authorization"] == f"Bearer {TOKEN}"
