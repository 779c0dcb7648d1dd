import json

from adk_ollama import battery

from adk_core.testing import BatteryConformance, ServerReply


class TestOllama(BatteryConformance):
    model = "ollama:smol"
    battery = battery

    def reply(self, text, calls, *, stream):
        tool_calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4}
        if not stream:
            return ServerReply({"message": {"content": text, "tool_calls": tool_calls}, **end})
        pieces = [{"content": letter} for letter in text] + [{"tool_calls": [call]} for call in tool_calls]
        lines = [{"message": piece, "done": False} for piece in pieces] + [end]
        return ServerReply("".join(json.dumps(line) + "\n" for line in lines), content_type="application/x-ndjson")
