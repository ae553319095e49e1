"""A scripted model that speaks the four hosts' model APIs, and keeps what each host shows it."""

import json

from fastapi import FastAPI, Request, Response

DONE = "The script has ended."


def events(*messages):
    names = (f"event: {message['type']}\n" if "type" in message else "" for message in messages)
    text = "".join(f"{name}data: {json.dumps(message)}\n\n" for name, message in zip(names, messages, strict=True))
    return Response(text, media_type="text/event-stream")


def text_of(content):
    """What a model perceives of a tool's output. An image becomes `<image>`."""
    if isinstance(content, str):
        return content
    return "\n".join("<image>" if "image" in part["type"] else part.get("text", "") for part in content or ())


class Anthropic:
    def outputs(self, body):
        blocks = (b for turn in body["messages"] if isinstance(turn["content"], list) for b in turn["content"])
        return [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"]

    def call(self, id_, server, tool, arguments):
        block = {"type": "tool_use", "id": id_, "name": f"mcp__{server}__{tool}", "input": {}}
        return self._reply(id_, block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use")

    def say(self, text):
        return self._reply("last", {"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn")

    def _reply(self, id_, block, delta, reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{id_}", "type": "message", "role": "assistant", "model": "m", "content": []}
        return events(
            {"type": "message_start", "message": {**message, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        )


class Responses:
    def outputs(self, body):
        return [text_of(item["output"]) for item in body["input"] if item.get("type", "").endswith("call_output")]

    def call(self, id_, server, tool, arguments):
        item = {"type": "function_call", "call_id": id_, "namespace": f"mcp__{server}", "name": tool}
        return self._reply({**item, "arguments": json.dumps(arguments)})

    def say(self, text):
        return self._reply({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})

    def _reply(self, item):
        return events(
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r"}},
        )


class ResponsesWithCode(Responses):
    """Codex's default model calls tools from JavaScript."""

    def call(self, id_, server, tool, arguments):
        code = f"""
            const result = await tools.mcp__{server}__{tool}({json.dumps(arguments)});
            for (const block of result.content) if (block.type === "image") image(block);
            text(result);"""
        if tool is None:  # No request has the definitions. The model looks them up.
            code = f"text(ALL_TOOLS.filter((tool) => tool.name.startsWith('mcp__{server}__')))"
        return self._reply({"type": "custom_tool_call", "call_id": id_, "name": "exec", "input": code})


class Gemini:
    def outputs(self, body):
        turns = (turn["parts"] for turn in body["contents"] if "functionResponse" in turn["parts"][0])
        return ["\n".join(map(self._text, parts)) for parts in turns]

    def _text(self, part):
        if "functionResponse" in part:
            return "\n".join(map(str, part["functionResponse"]["response"].values()))
        return "<image>" if "inlineData" in part else part.get("text", "")

    def call(self, id_, server, tool, arguments):
        return self._reply({"functionCall": {"id": id_, "name": f"mcp_{server}_{tool}", "args": arguments}})

    def say(self, text):
        return self._reply({"text": text})

    def _reply(self, part):
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return events({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1}})


class ChatCompletions:
    def outputs(self, body):
        outputs = []
        for message in body["messages"]:
            if message["role"] == "tool":
                outputs.append(text_of(message["content"]))
            elif message["role"] == "user" and outputs:  # A tool's images follow it, as a message of the user's.
                outputs[-1] += "\n" + text_of(message["content"])
        return outputs

    def call(self, id_, server, tool, arguments):
        function = {"name": f"{server}_{tool}", "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": id_, "type": "function", "function": function}
        return self._reply({"tool_calls": [call]}, "tool_calls")

    def say(self, text):
        return self._reply({"content": text}, "stop")

    def _reply(self, delta, reason):
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
        return events({"id": "c", "choices": [choice]})


class Model:
    """Makes the calls of a script, one a turn.

    A script maps a label to `(server, tool, arguments)`. The arguments can be a function of what was seen so far.
    """

    def __init__(self, api, script):
        self.api, self.script = api, script
        self.seen = {}
        """By label, what the host showed of the call's result."""
        self.requests = []
        self.app = FastAPI()
        self.app.post("/{path:path}")(self._respond)

    async def _respond(self, request: Request, path: str):
        body = await request.json()
        if "count" in path:
            return {"input_tokens": 1, "totalTokens": 1}
        if "format" in (body.get("text") or {}):
            return self.api.say('{"title": "A script"}')
        if not body.get("tools") and '"additional_tools"' not in json.dumps(body):  # A title or a summary.
            return self.api.say("A script")
        self.requests.append(body)
        outputs, labels = self.api.outputs(body), list(self.script)
        if outputs:
            self.seen[labels[len(outputs) - 1]] = outputs[-1]
        if len(outputs) == len(labels):
            return self.api.say(DONE)
        server, tool, arguments = self.script[labels[len(outputs)]]
        arguments = arguments(self.seen) if callable(arguments) else arguments
        return self.api.call(f"call_{len(outputs)}", server, tool, arguments)
