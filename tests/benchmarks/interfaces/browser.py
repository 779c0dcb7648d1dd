"""The user of a served chat, who speaks the AI SDK's protocol and posts only the latest turn."""

import json

import aiohttp

from tests.benchmarks.interfaces.tools import page_text
from tests.benchmarks.workloads import expect


async def _post(session, body, reply, calls):
    """Add the response to `reply` and its `calls`, and decide the calls that wait. Return the text and their number."""
    async with session.post("/ai-sdk", json={"id": "chat", **body}) as response:
        data = await response.read()
    expect(f"status of {data[:200]!r}", response.status, 200)
    said, decided = [], 0
    for event in (json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")):
        kind, key = event["type"], event.get("toolCallId")
        if kind in ("error", "tool-output-error"):
            raise AssertionError(event["errorText"])
        if kind == "start":
            reply["id"] = event["messageId"]
        elif kind == "text-delta":
            said.append(event["delta"])
        elif kind == "tool-input-available":
            calls[key] = {"type": f"tool-{event['toolName']}", "toolCallId": key, "state": "input-available"}
            calls[key] |= {"input": event["input"], "providerExecuted": event.get("providerExecuted", False)}
            if not calls[key]["providerExecuted"]:
                calls[key] |= {"state": "output-available", "output": page_text(**event["input"])}
                decided += 1
        elif kind == "tool-approval-request":
            calls[key] |= {"state": "approval-responded", "approval": {"id": event["approvalId"], "approved": True}}
            decided += 1
        elif kind == "tool-output-available":
            calls[key] |= {"state": "output-available", "output": event["output"], "providerExecuted": True}
    reply["parts"] = list(calls.values())
    return "".join(said), decided


async def chat(url, turns, waits):
    """Send each turn, and return the answers."""
    answers = []
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as session:
        for number, turn in enumerate(turns):
            key = f"prompt-{number - turn.is_edit}"
            prompt = {"id": key, "role": "user", "parts": [{"type": "text", "text": turn.prompt}]}
            reply, calls = {"role": "assistant"}, {}
            body = {"messages": [prompt], "messageId": key if turn.is_edit else None}
            said, decided = await _post(session, body, reply, calls)
            while decided:
                expect("calls that wait", 0 if waits else decided, 0)
                said, decided = await _post(session, {"messages": [prompt, reply]}, reply, calls)
            answers.append(said)
    return answers
